"""The values that torch's functions give for values. A rule raises Unfit for arguments that it cannot take."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor

from autotune_lib.generators.messages.kernels import EDGE, NUMBER
from autotune_lib.generators.messages.terms import ROUNDINGS, Term
from autotune_lib.integrations.messages import evaluation
from autotune_lib.integrations.messages.evaluation import Copies
from autotune_lib.integrations.messages.launches import DTYPES
from autotune_lib.integrations.messages.values import (
    Bypassed,
    Leaf,
    Piece,
    Unfit,
    Value,
    fixed,
    of_tensor,
    rearranged,
    reshaped,
    without,
)
from autotune_lib.integrations.torch.operator import PLAIN_TENSORS

_PLAIN = (*PLAIN_TENSORS, Bypassed, FunctionalTensor)  # the last is a plain one in the compiler's trace
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MOST_PARTS = 150  # of a term
_FEW = 8  # so many slices are added one by one, and a product with so many columns is a sum over features


def is_plain(tensor: Any) -> bool:
    return type(tensor) in _PLAIN and tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_neg())


def _first_value(given: Sequence[Any]) -> Value:
    return next(each for each in given if type(each) is Value)


def _with_rank(value: Value, rank: int) -> Value:
    added = rank - len(value.shape)
    return reshaped(value, (1,) * added + value.shape) if added else value


def _beside(given: Any, like: Value, rank: int, dtype: torch.dtype) -> Value:
    """An operand with this rank, whose edges are along the same axis from the end as those of `like`."""
    axis = like.axis + rank - len(like.shape)
    if type(given) is Value:
        value = _with_rank(given, rank)
        if value.axis != axis or value.sides is not like.sides:
            raise Unfit
        return value
    if not is_plain(given) or given.is_complex() or given.device != like.sides.listed[0].ids.device:
        raise Unfit
    tensor = given if given.dtype in DTYPES else given.to(dtype)
    tensor = tensor if tensor.dim() == rank else tensor[(None,) * (rank - tensor.dim())]
    if tensor.shape[axis] not in (1, like.sides.edges):
        raise Unfit
    return of_tensor(tensor, axis, like.sides)


def stand_in(given: Any) -> Any:
    """An empty tensor that takes the same part in torch's choice of a dtype."""
    if type(given) is Value:
        return given.sides.listed[0].ids.new_empty(0, dtype=given.dtype)
    return given.new_empty(0) if isinstance(given, Tensor) and given.dim() else given


def elementwise(rule: Callable[..., Term], function: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Value:
    """torch itself checks the arguments, and tells the dtype under autocast."""
    everything = [*arguments, *named.values()]
    like, tensors = _first_value(everything), [each for each in everything if isinstance(each, Tensor | Value)]
    if any(isinstance(each, _SYMBOLIC) for each in everything):
        raise Unfit
    with torch.no_grad():
        dtype = getattr(
            function(*map(stand_in, arguments), **{k: stand_in(v) for k, v in named.items()}), "dtype", None
        )
    if dtype not in DTYPES:
        raise Unfit
    rank = max(len(each.shape) for each in tensors)
    values = {id(each): _beside(each, like, rank, dtype) for each in tensors}
    shape = tuple(map(max, zip(*(each.shape for each in values.values()), strict=True)))
    if any(own not in (1, length) for each in values.values() for own, length in zip(each.shape, shape, strict=True)):
        raise Unfit
    axis, cuts = like.axis + rank - len(like.shape), {each.cut for each in values.values() if each.pieces[1:]}
    features, cut = fixed(without(shape, axis)), min(cuts, default=0)
    if len(cuts) > 1:
        raise Unfit

    def piece(span: tuple[int, int] | None) -> Piece:
        own = {
            key: each.between(cut, span[0], span[1] - span[0])[0] if span and each.features[cut] > 1 else each.single()
            for key, each in values.items()
        }

        def term(given: Any) -> Any:
            if isinstance(given, Tensor | Value):
                return own[id(given)].term
            return given if given is None or isinstance(given, str) else Leaf(float(given), NUMBER)

        try:
            found = rule(*map(term, arguments), **{name: term(each) for name, each in named.items()})
        except TypeError:
            raise Unfit from None
        if (size := _size_of(found)) > _MOST_PARTS:
            raise Unfit
        return Piece(found, (*features[:cut], span[1] - span[0], *features[cut + 1 :]) if span else features, size)

    starts = sorted({start for each in values.values() if each.pieces[1:] for start, _ in each.spans()})
    pieces = map(piece, pairwise([*starts, features[cut]])) if cuts else [piece(None)]
    return Value(tuple(pieces), shape, axis, dtype, like.sides, cut)


def _size_of(term: Term) -> int:
    return 1 + sum(map(_size_of, term[1:])) if type(term) is tuple else 1


def cast(value: Value, dtype: torch.dtype) -> Value:
    """Terms are worked out in float32 or more, so a cast rounds them."""
    rounding = ROUNDINGS[DTYPES[min(value.dtype, dtype, key=lambda each: each.itemsize)]]
    return value._replace(pieces=tuple(each._replace(term=(rounding, each.term)) for each in value.pieces), dtype=dtype)


def _like(value: Value, strides: Sequence[int] | None = None) -> Tensor:
    if strides is None:
        return torch.empty(value.shape, dtype=value.dtype, device="meta")
    return torch.empty_strided(value.shape, strides, dtype=value.dtype, device="meta")


def reshaping(value: Value, view: Callable[[Tensor], Any]) -> Value:
    if (found := view(_like(value))).dtype != value.dtype:
        raise Unfit
    return reshaped(value, tuple(found.shape))


def slicing(value: Value, view: Callable[[Tensor], Any]) -> Value | list[Value]:
    """Takes the view of a tensor with wide gaps between its rows, whose strides then tell where each axis has gone."""
    strides = [*accumulate((2 * each + 1 for each in reversed(value.shape[1:])), mul, initial=1)][::-1]

    def of_view(found: Tensor) -> Value:
        origins, starts, offset = list[int | None](), [], found.storage_offset()
        for length, stride in zip(found.shape, found.stride(), strict=True):
            if not length or (length > 1 and stride and stride not in strides):
                raise Unfit
            origins.append(strides.index(stride) if length > 1 and stride else None)
        if value.axis not in origins or found.shape[origins.index(value.axis)] != value.sides.edges:
            raise Unfit
        for stride in strides:
            starts.append(offset // stride)
            offset %= stride
        return rearranged(value, tuple(found.shape), origins, fixed(starts))

    found = view(_like(value, strides))
    return of_view(found) if isinstance(found, Tensor) else list(map(of_view, found))


def concatenation(tensors: Sequence[Any], dim: int, is_stacked: bool) -> Value:
    like = _first_value(tensors)
    rank, dtypes = len(like.shape), {each.dtype for each in tensors}
    if len(dtypes) > 1 or not -rank - is_stacked <= dim < rank + is_stacked:
        raise Unfit
    if any(len(each.shape) != rank or each.shape[like.axis] != like.sides.edges for each in tensors):
        raise Unfit
    values, dim = [_beside(each, like, rank, like.dtype) for each in tensors], dim % (rank + is_stacked)
    if is_stacked:
        values = [reshaped(each, (*each.shape[:dim], 1, *each.shape[dim:])) for each in values]
    first, cut = values[0], dim - (dim > values[0].axis)
    if dim == first.axis or any(without(each.shape, dim) != without(first.shape, dim) for each in values):
        raise Unfit
    if any(0 in each.shape or (each.pieces[1:] and each.cut != cut) for each in values):
        raise Unfit
    shape = (*first.shape[:dim], sum(each.shape[dim] for each in values), *first.shape[dim + 1 :])
    return first._replace(pieces=tuple(piece for each in values for piece in each.aligned()), shape=shape, cut=cut)


def _of_piece(value: Value, piece: Piece) -> Value:
    shape = (*piece.features[: value.axis], value.sides.edges, *piece.features[value.axis :])
    return value._replace(pieces=(piece,), shape=shape)


def _is_gathered(piece: Piece) -> bool:
    """A difference of gathered rows does not count, since that of their products would lose its digits."""
    return type(piece.term) is Leaf and piece.term.place >= 0


def linear(value: Value, weight: Any, bias: Any, copies: Copies) -> Value | Tensor:
    """Gathered rows are multiplied before they are gathered, once for each node."""
    last, pieces = len(value.features) - 1, value.aligned()
    if not (is_plain(weight) and weight.dim() == 2 and (bias is None or (is_plain(bias) and bias.dim() == 1))):
        raise Unfit
    if value.axis > last or weight.shape[1] != value.shape[-1] or (pieces[1:] and value.cut != last):
        raise Unfit
    if not any(map(_is_gathered, pieces)):
        return _narrow_product(value, weight, bias, copies)
    total: Term = None
    (outputs,) = fixed(weight.shape[:1])
    for start, piece in value.spans() if pieces[1:] else [(0, pieces[0])]:
        if type(leaf := piece.term) is not Leaf:
            leaf = Leaf(evaluation.for_each_edge(_of_piece(value, piece), copies).movedim(value.axis, 0), EDGE, True)
        rows = leaf.checked()
        if torch.is_grad_enabled() and weight.requires_grad:
            rows = copies.of_gathered(leaf, value.sides) if leaf.place >= 0 else copies.of(leaf)
        rows = rows.to(value.dtype).expand(*rows.shape[:-1], piece.features[-1])
        own = weight.narrow(1, start, piece.features[-1]) if pieces[1:] else weight
        product = Leaf(torch.nn.functional.linear(rows, own, bias if total is None else None), leaf.place, True)
        total = product if total is None else ("+", total, product)
    piece = Piece(total, (*value.features[:-1], outputs), _size_of(total))
    return Value((piece,), (*value.shape[:-1], outputs), value.axis, product.operand.dtype, value.sides)


def _narrow_product(value: Value, weight: Tensor, bias: Tensor | None, copies: Copies) -> Tensor:
    if fixed(weight.shape)[0] > _FEW or weight.dtype != value.dtype or torch.is_autocast_enabled(weight.device.type):
        raise Unfit
    piece = reshaped(value, (*value.shape[:-1], 1, value.shape[-1])).single()
    factors = of_tensor(weight[(None,) * (len(value.shape) - 1)], 0, value.sides).single().term
    piece = Piece(("*", piece.term, factors), (*piece.features[:-2], *fixed(weight.shape)))
    found = evaluation.summed(_of_piece(value, piece), 1, copies).squeeze(-1).movedim(0, value.axis).contiguous()
    return found if bias is None else found + bias


def sum_over(
    value: Value, dims: Any, keepdim: bool, is_mean: bool, dtype: torch.dtype, copies: Copies
) -> Value | Tensor:
    """A few slices along an outer axis stay lazy. Any other sum has few features, and is worked out."""
    rank, given = len(value.shape), [dims] if isinstance(dims, int) else list(dims or ())
    if not all(isinstance(each, int) and -rank <= each < rank for each in given):
        raise Unfit
    if not given or value.axis in (axes := sorted({each % rank for each in given})) or len(axes) < len(given):
        raise Unfit
    count, piece = math.prod(value.shape[each] for each in axes), value.single()
    kept = [1 if at in axes else each for at, each in enumerate(value.shape)]
    shape = kept if keepdim else [each for at, each in enumerate(kept) if at not in axes]
    piece = piece._replace(term=("/", piece.term, repr(float(count)))) if is_mean else piece
    value = value._replace(pieces=(piece,), dtype=dtype)
    if not axes[1:] and axes[0] < rank - 1 and count <= _FEW and count * piece.size <= _MOST_PARTS:
        first, *others = (piece.narrowed(axes[0] - (axes[0] > value.axis), each, 1) for each in range(count))
        for each in others:
            first = Piece(("+", first.term, each.term), first.features, first.size + each.size)
        return reshaped(value._replace(pieces=(first,), shape=tuple(kept)), shape)
    order = [value.axis, *(at for at in range(rank) if at not in (value.axis, *axes)), *axes]
    moved = rearranged(value, [value.shape[each] for each in order], order, [0] * rank)
    return evaluation.summed(moved, len(axes), copies).movedim(list(range(rank)), order).contiguous().view(shape)
