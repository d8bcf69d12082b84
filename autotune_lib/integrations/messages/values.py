"""A tensor with a row for each edge that has not been worked out: terms over operands, and how to rearrange those."""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune_lib.generators.messages.kernels import EDGE, NUMBER, SHARED
from autotune_lib.generators.messages.terms import Term, leaves_of, with_leaves
from autotune_lib.integrations.messages.sides import Sides
from autotune_lib.integrations.torch.functions import storage_of
from autotune_lib.integrations.torch.overrides import as_called, never_compiled_alone

_BYPASSED = "this message was fused, and has no gradient: call its requires_grad_() before you use it"
_WATCHES = (Tensor.register_hook, Tensor.retain_grad)


class Unfit(Exception):
    """An operation cannot be recorded, and so needs the real tensors."""


@dataclass(eq=False, slots=True)
class Leaf:
    """An operand of a `Job`, with its place."""

    operand: Any
    place: int
    is_private: bool = False  # no one else has its memory, so no one can edit it
    version: int = field(init=False)

    def __post_init__(self) -> None:
        self.version = self._edits()

    def _edits(self) -> int:
        return 0 if self.place == NUMBER or self.operand.is_inference() else self.operand._version

    def checked(self) -> Any:
        if self.version != self._edits():
            raise RuntimeError("a tensor that a message reads has been edited in place: give the message a clone")
        return self.operand


class Bypassed(Tensor):
    """A message that became real only after fused operations had used it. Their gradients do not pass through it."""

    @classmethod
    def mark(cls, tensor: Tensor) -> None:
        held = weakref.ref(tensor)

        def check(_: Tensor) -> None:
            if getattr(held(), "retains_grad", False):  # as `backward(inputs=...)` sets it, unseen
                raise RuntimeError(_BYPASSED)

        tensor.register_hook(check)
        tensor.__class__ = cls

    @classmethod
    @never_compiled_alone
    def __torch_function__(cls, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        given, (function, named) = function, as_called(function, arguments, named)
        asked = arguments[1] if given is torch.autograd.grad else arguments[:1] * (function in _WATCHES)
        if cls in map(type, asked):
            raise RuntimeError(_BYPASSED)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **named)


class Piece(NamedTuple):
    term: Term  # over `Leaf` objects
    features: tuple[int, ...]
    size: int = 1  # about the number of the term's parts

    def mapped(self, change: Callable[[Tensor], Tensor], features: Sequence[int]) -> "Piece":
        """Applies a view to each tensor among the operands."""

        @cache
        def replaced(leaf: Leaf) -> Leaf:
            return leaf if leaf.place == NUMBER else Leaf(change(leaf.checked()), leaf.place, leaf.is_private)

        return Piece(with_leaves(self.term, replaced), tuple(features), self.size)

    def narrowed(self, axis: int, start: int, length: int) -> "Piece":
        if length == self.features[axis]:
            return self
        features = (*self.features[:axis], length, *self.features[axis + 1 :])
        return self.mapped(
            lambda each: each.narrow(axis + 1, start, length) if each.shape[axis + 1] > 1 else each, features
        )


class Value(NamedTuple):
    """Its features are its axes without that of the edges. It is its pieces, side by side along the axis `cut`.

    A single piece may have other features with the same product, which a reshape that it cannot follow has left.
    """

    pieces: tuple[Piece, ...]
    shape: tuple[int, ...]
    axis: int  # of the edges
    dtype: torch.dtype
    sides: Sides
    cut: int = 0

    @property
    def features(self) -> tuple[int, ...]:
        return fixed(without(self.shape, self.axis))

    @property
    def width(self) -> int:
        return math.prod(self.features)

    def leaves(self) -> Iterator[Leaf]:
        return (leaf for each in self.pieces for leaf in leaves_of(each.term) if leaf.place != NUMBER)

    def reads(self, storage: int) -> bool:
        return any(storage_of(each.operand) == storage for each in self.leaves())

    def aligned(self) -> tuple[Piece, ...]:
        """The pieces, whose features must be the value's own."""
        if not self.pieces[1:] and self.pieces[0].features != self.features:
            raise Unfit
        return self.pieces

    def single(self) -> Piece:
        if self.pieces[1:]:
            raise Unfit
        return self.aligned()[0]

    def spans(self) -> Iterator[tuple[int, Piece]]:
        """Each piece, after where it starts along `cut`."""
        start = 0
        for each in self.aligned():
            yield start, each
            start += each.features[self.cut] if each.features else 0

    def between(self, axis: int, start: int, length: int) -> list[Piece]:
        """The pieces of a slice along an axis of the features."""
        if axis != self.cut or not self.pieces[1:]:
            return [each.narrowed(axis, start, length) for each in self.aligned()]
        overlaps = (
            (each, max(0, start - at), min(each.features[axis], start + length - at)) for at, each in self.spans()
        )
        return [each.narrowed(axis, low, high - low) for each, low, high in overlaps if low < high]


def without(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], *shape[axis + 1 :])


def fixed(features: Sequence[Any]) -> tuple[int, ...]:
    """A kernel is written for one size of the features, so the compiler must not take them for symbolic."""
    if not all(type(each) is int or each.node.expr.is_number for each in features):
        raise Unfit
    return tuple(map(int, features))


def of_tensor(tensor: Tensor, axis: int, sides: Sides, place: int = EDGE) -> Value:
    """The tensor's rows along `axis`: one for each edge, one for all, or those that a side gathers."""
    place = SHARED if place == EDGE and tensor.shape[axis] == 1 else place
    # An inference tensor has no version, so only a view of our own is safe from `set_`, which no mode sees.
    rows = tensor.movedim(axis, 0) if axis or type(tensor) is Bypassed or tensor.is_inference() else tensor
    leaf = Leaf(rows.clone(), place, True) if place == SHARED else Leaf(rows, place)  # a batch norm edits those unseen
    features = fixed(without(tensor.shape, axis))
    return Value((Piece(leaf, features),), (*features[:axis], sides.edges, *features[axis:]), axis, tensor.dtype, sides)


def rearranged(value: Value, shape: Sequence[int], origins: Sequence[int | None], starts: Sequence[int]) -> Value:
    """A view. Each of its axes runs along an old one from that one's start, or is new. Other old axes are at theirs."""
    old, axis = [each for each in range(len(value.shape)) if each != value.axis], origins.index(value.axis)
    lengths, features = dict(zip(origins, shape, strict=True)), fixed(without(shape, axis))
    for place, each in enumerate(old):
        if (length := lengths.get(each, 1)) < value.shape[each]:
            narrower = (*value.shape[:each], length, *value.shape[each + 1 :])
            value = value._replace(pieces=tuple(value.between(place, starts[each], length)), shape=narrower)
    sources = [None if each is None else old.index(each) for each in without(origins, axis)]  # type: ignore[arg-type]
    order = [each for each in sources if each is not None]
    order += [each for each in range(len(old)) if each not in order]

    def moved(tensor: Tensor) -> Tensor:
        wanted = [tensor.shape[0], *(1 if each is None else tensor.shape[each + 1] for each in sources)]
        return tensor.permute(0, *(each + 1 for each in order)).view(wanted)

    pieces = (
        piece.mapped(
            moved, [n if each is None else piece.features[each] for n, each in zip(features, sources, strict=True)]
        )
        for piece in value.aligned()
    )
    cut = sources.index(value.cut) if value.pieces[1:] else 0
    return Value(tuple(pieces), tuple(shape), axis, value.dtype, value.sides, cut)


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    before = math.prod(value.shape[: value.axis])
    axes = (at for at, each in enumerate(shape) if each == value.sides.edges and math.prod(shape[:at]) == before)
    if (axis := next(axes, None)) is None:
        raise Unfit
    long = [at for at, each in enumerate(value.shape) if each > 1]
    is_aligned = bool(value.pieces[1:]) or value.pieces[0].features == value.features
    if is_aligned and [value.shape[at] for at in long] == [each for each in shape if each > 1]:
        return rearranged(value, shape, [long.pop(0) if each > 1 else None for each in shape], [0] * len(value.shape))
    (piece, *others), features = value.pieces, fixed(without(shape, axis))
    if others:
        raise Unfit

    def follows(leaf: Leaf) -> bool:
        """Spreading an operand that has a row for each edge would take the memory that is to be saved."""
        return leaf.place != EDGE or math.prod(leaf.operand.shape[1:]) in (1, value.width)

    def moved(tensor: Tensor) -> Tensor:
        if math.prod(tensor.shape[1:]) == 1:
            return tensor.reshape(-1, *[1] * len(features))
        return tensor.expand(-1, *piece.features).reshape(-1, *features)

    pieces = (piece.mapped(moved, features) if all(map(follows, value.leaves())) else piece,)
    return Value(pieces, tuple(shape), axis, value.dtype, value.sides)
