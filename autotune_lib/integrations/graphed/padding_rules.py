"""Follows the padded axes through a step, and allows only the operations for which padding is exact.

Each rule keeps three things true. No real row depends on a padding row. Padding rows stay finite. And their gradients
are zero, so that they add nothing to a parameter's. An axis is known by its capacity, which no other axis has as its
length.
"""

import math
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from autotune_lib.integrations.graphed.lines import Refusal, callers, is_library, module_of, present_line
from autotune_lib.integrations.graphed.masking import LOSSES, Masking
from autotune_lib.integrations.graphed.signs import POSITIVE, Signs
from autotune_lib.integrations.graphed.surroundings import Surroundings, surroundings
from autotune_lib.integrations.torch.functions import name_of, storage_of, tensors_in
from autotune_lib.integrations.torch.overrides import as_called


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVING = _words("""
    view reshape view_as reshape_as flatten unflatten squeeze unsqueeze expand expand_as contiguous clone detach data
    to type type_as float double half bfloat16 long int bool cuda t T mT transpose permute movedim repeat
""")
# These treat the rows apart, given that their results still have the padded axis.
_ROW_WISE = _MOVING | _words("""
    add sub rsub mul neg abs addcmul lerp square clamp clamp_min clamp_max clip where masked_fill maximum minimum eq
    ne lt le gt ge and or xor invert logical_and logical_or logical_not isnan isinf isfinite sign round floor ceil sin
    cos tanh sigmoid relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign hardtanh hardsigmoid
    hardswish logsigmoid log_sigmoid prelu glu dropout nan_to_num copy fill zero requires_grad zeros_like ones_like
    empty_like full_like rand_like randn_like linear bilinear embedding one_hot matmul mm bmm cat concat stack chunk
    split unbind select sum mean max min amax amin argmax argmin any all norm linalg_norm linalg_vector_norm logsumexp
    cosine_similarity
""")
_ALONG = {"softmax": 1, "log_softmax": 1, "normalize": 2, "cumsum": 1, "sort": 1, "topk": 2}  # where `dim` is given
_LAST_AXES = _words("layer_norm rms_norm")
_MAKING = _words("new_zeros new_ones new_full new_empty")
_UNWRITTEN = _words("new_empty empty_like")
_COUNTING_OPTIONS = ("max_norm", "scale_grad_by_freq", "sparse")
_DIVIDING = {"div": 1, "truediv": 1, "true_divide": 1, "rdiv": 0, "rtruediv": 0, "reciprocal": 0}
_SINGULAR = _DIVIDING | dict.fromkeys(_words("log log2 log10 sqrt rsqrt pow"), 0)  # the operand that must be > 0
_SCATTERING = _words("scatter_add scatter_reduce index_add")
_READING_IDS = _words("getitem index_select gather embedding one_hot")
_DESCRIBING = _words("""
    dim ndim dtype device layout is_cuda is_cpu is_sparse is_nested is_floating_point is_contiguous is_inference
    is_leaf is_complex is_neg is_meta requires_grad grad_fn element_size get_device __hash__
""")
_SIZES = _words("size shape len numel nelement")
# These use a size only to make a tensor or to check one.
_MAY_READ_SIZES = (
    *("torch.nn.", "autotune_lib.", "torch_geometric.utils._scatter", "torch_geometric.utils._softmax"),
    *(f"torch_geometric.nn.{name}" for name in ("conv.message_passing", "aggr.base", "norm.batch_norm", "pool.glob")),
)


class _Shape:
    """Stands in for a padded tensor's shape in the user's code, which may read only its other lengths."""

    def __init__(self, shape: Sequence[int], rules: "PaddingRules") -> None:
        self._shape, self._rules = shape, rules

    def __len__(self) -> int:
        return len(self._shape)

    def __getitem__(self, index: Any) -> Any:
        found = self._shape[index]
        return self._rules.readable(found)

    def __eq__(self, other: object) -> bool:
        return self._rules.readable(self._shape)

    __hash__ = None  # type: ignore[assignment]


class PaddingRules(Masking):
    """Runs a padded step, and raises a `Refusal` at the first operation that no rule allows."""

    def __init__(self, masking: Masking, links: Sequence[tuple[Any, ...]], inputs: Sequence[Tensor]) -> None:
        """`links` are the `edge_index` buffers among `inputs`, each with its sources' and its targets' capacities."""
        super().__init__(masking.axes, masking.members, masking.selections)
        self._capacities = [len(axis.is_real) for axis in masking.axes]
        self._links = {storage_of(ids): (ids.shape[1], *ends) for ids, *ends in links}
        self._inputs = set(map(storage_of, inputs)) - self._links.keys()
        self.least = dict.fromkeys(self._capacities, 0)  # the fewest real rows for which the step is the same
        self.has_masked_forms = self.has_masks = False
        self.why_not, self._signs = "", Signs()

    def _refuse(self, what: str) -> Any:
        self.why_not = self.why_not or f"{present_line()} {what}"  # in case the step catches the error
        raise Refusal(self.why_not)

    def _padded(self, tensor: Tensor) -> list[int]:
        return [length for length in tensor.shape if length in self._capacities]

    def readable(self, size: Any) -> Any:
        if any(each in self._capacities for each in (size if isinstance(size, tuple) else (size,))):
            self._refuse("reads the number of nodes or edges")
        return size

    def pooled(self, x: Tensor, index: Tensor, dim: int = 0, dim_size: Any = None, reduce: str = "sum") -> Tensor:
        with torch._C.DisableTorchFunction():
            if self.axis_of(index):
                self._surroundings()
                if (dim_size is None and self.graphs_of(index) is None) or self._padded(x) != [x.shape[dim]]:
                    self._refuse("pools by another vector than the batch's own, and does not give the number of graphs")
                self.has_masks = True
                return super().pooled(x, index, dim, dim_size, reduce)
        return super().pooled(x, index, dim, dim_size, reduce)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given, (function, kwargs) = function, as_called(function, args, kwargs)
        name = name_of(function).strip("_")
        padded = [each for each in tensors_in(args, kwargs) if self._padded(each)]
        if padded and function is not given and name in _READING_IDS:
            self._refuse(f"calls `{name}`, which has been replaced")
        if not padded or name_of(function) in _DESCRIBING:
            return super().__torch_function__(function, types, args, kwargs)
        if name in _SIZES:
            return self._size(name, function(*args, **kwargs))
        name = name[1:] if name in ("iadd", "radd", "isub", "imul", "rmul", "idiv", "itruediv") else name
        around = self._surroundings()
        if name in _SINGULAR and (not around.layer or args[0].requires_grad):
            self._check_finite(
                name, args, "learns a GCN's edge weights, whose sums are zero for padding" * bool(around.layer)
            )
        if around.layer:
            return function(*args, **kwargs)
        if name == "embedding" and any(map(kwargs.get, _COUNTING_OPTIONS)):
            self._refuse("uses an embedding whose options count the padding's ids")
        if any(isinstance(each, float) and not math.isfinite(each) for each in (*args, *kwargs.values())):
            self._refuse(f"gives `{name}` an infinite number, which could turn the padding's gradient into NaN")
        sign = self._signs.of_result(name, args, kwargs)
        if not self._is_safe_lookup(name, args, padded) and (result := self.masked(function, args, kwargs)) is not None:
            self._note_masked(name, args, padded, around)
            self._signs.note(result, sign)
            return result
        if not self._has_valid_ids(name, args):  # which must be known before a kernel reads them
            self._refuse(f"gives `{name}` ids that could be out of range for padding")
        result = function(*args, **kwargs)
        if not self._allows(name, function, args, kwargs, result):
            self._refuse(f"uses `{name}` in a way that padding could change")
        for each in tensors_in(result):
            self._signs.note(each, sign)
            if name not in _UNWRITTEN and each.is_floating_point() and self._padded(each) and each.isinf().any():
                self._refuse(f"gets an infinite number from `{name}`, which could turn the padding's gradient into NaN")
        return result

    def _is_safe_lookup(self, name: str, args: Any, padded: Sequence[Tensor]) -> bool:
        """Whether it reads a table by ids that are straight from the batch, and so are valid for padding."""
        is_lookup = name in ("embedding", "one_hot") or (
            name in ("getitem", "index_select") and padded[0] is not args[0]
        )
        return is_lookup and storage_of(padded[0]) in self._inputs

    def _has_valid_ids(self, name: str, args: Any) -> bool:
        if name not in (*_SCATTERING, *_READING_IDS):
            return True
        given = args[:1] if name in ("embedding", "one_hot") else args[1:3]
        ids = [each for each in tensors_in(given) if self._padded(each) and each.dtype in (torch.int32, torch.int64)]
        is_padded = bool(self._padded(args[0])) and name not in ("embedding", "one_hot")
        return all(storage_of(each) in self._inputs or (is_padded and storage_of(each) in self._links) for each in ids)

    def _note_masked(self, name: str, args: Any, padded: Sequence[Tensor], around: Surroundings) -> None:
        self.has_masked_forms = self.has_masks = True
        self._need(args[0].shape[0], 2 if name == "batch_norm" else 1)
        if around.is_recomputed:
            self._refuse(f"runs `{name}` in a checkpoint, where its second run would count the padding")
        if any(len(self._padded(each)) > 1 for each in padded):
            self._refuse("mixes the rows of a batch with each other")

    def _need(self, capacity: int, rows: int) -> None:
        if capacity in self.least:
            self.least[capacity] = max(self.least[capacity], rows)

    def _size(self, name: str, size: Any) -> Any:
        module = module_of(caller := next(callers()))
        is_generated = module.endswith("_propagate") and is_library(caller.f_globals)
        if module.startswith(_MAY_READ_SIZES) or is_generated or self._surroundings().layer:
            return size
        if name in ("numel", "nelement"):
            self.readable(self._capacities[0])
        return _Shape(size, self) if isinstance(size, tuple) else self.readable(size)

    def _surroundings(self) -> Surroundings:
        if (around := surroundings(self._capacities)).obstacle:
            self._refuse(around.obstacle)
        if around.layer:
            self._check_layer(around.layer)
        return around

    def _check_layer(self, call: FrameType) -> None:
        """An accelerated layer treats padding rightly if it gets one of the batch's graphs."""
        layer, x, ids = (call.f_locals[name] for name in ("self", "x", "edge_index"))
        sources, targets = (x, x) if isinstance(x, Tensor) else (x[0], x[0] if x[1] is None else x[1])
        link = self._links.get(storage_of(ids)) if isinstance(ids, Tensor) and ids.is_contiguous() else None
        if link is None or link != (ids.shape[-1], sources.shape[0], targets.shape[0]):
            self._refuse("gives a layer other nodes or edges than the batch's own")
        if getattr(layer, "add_self_loops", False) and sources.shape[0] != targets.shape[0]:
            self._refuse("adds self loops between two kinds of node, which depends on their numbers")

    def _check_finite(self, name: str, args: Any, what: str) -> None:
        operand = args[_SINGULAR[name]]
        if name == "pow" and isinstance(args[1], int | float) and args[1] >= 1 and args[1] % 1 == 0:
            return
        if isinstance(operand, Tensor) and self._padded(operand) and self._signs.of(operand) != POSITIVE:
            self._refuse(what or f"takes `{name}` of numbers that may be zero for padding")

    def _allows(self, name: str, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> bool:
        if name in _MAKING:
            return True
        if name == "getitem":
            return self._allows_index(args[0], args[1], result)
        if name in _SCATTERING or name in ("index_select", "gather"):
            return len(args) > 2 and self._allows_gather(name, args[0], args[1], args[2], result)
        axes = {length for each in tensors_in(args, kwargs) for length in self._padded(each)}
        if len(axes) > 1 or {tuple(self._padded(each)) for each in tensors_in(result)} != {tuple(axes)}:
            return False
        x = next(tensors_in(args, kwargs))
        if name in ("view", "reshape", "view_as", "reshape_as", "flatten", "unflatten"):
            return self._padded(x) == [*axes] and _before(x, *axes) == _before(result, *axes)
        if name in _ALONG:
            usual = 1 if name == "normalize" else -1
            dim = args[_ALONG[name]] if len(args) > _ALONG[name] else kwargs.get("dim", kwargs.get("axis", usual))
            return isinstance(dim, int) and x.shape[dim] not in axes
        if name in _LAST_AXES:
            return axes.isdisjoint(args[1])
        if name == "embedding":
            return not self._padded(args[1])
        is_evaluating = name == "batch_norm" and not kwargs["training"]
        return name in _ROW_WISE or name in _SINGULAR or is_evaluating or function in LOSSES

    def _points_into(self, index: Tensor, capacity: int) -> bool:
        """Whether `index` is a part of an `edge_index` whose ids are all on this axis."""
        if (link := self._links.get(storage_of(index))) is None or self._padded(index) != [link[0]]:
            return False
        first = index.storage_offset()
        last = first + sum((length - 1) * stride for length, stride in zip(index.shape, index.stride(), strict=True))
        return all(link[1 + place // link[0]] == capacity for place in (first, last))

    def _allows_gather(self, name: str, x: Tensor, dim: int, index: Tensor, result: Tensor) -> bool:
        if x.shape[dim] in self._capacities:
            return self._points_into(index, x.shape[dim])
        # A table that is not padded may be read by any ids, and each row may be rearranged by itself.
        if name == "index_select" and not self._padded(x):
            return True
        return (
            self._padded(x) == self._padded(result)
            and index.shape[dim if index.dim() > 1 else 0] not in self._capacities
        )

    def _allows_index(self, x: Tensor, index: Any, result: Tensor) -> bool:
        parts = [each for each in (index if isinstance(index, tuple) else (index,)) if each is not None]
        if any(each.dtype is torch.bool for each in tensors_in(parts)) or len(self._padded(result)) > 1:
            return False
        if dots := [place for place, each in enumerate(parts) if each is Ellipsis]:
            parts[dots[0] : dots[0] + 1] = [slice(None)] * (x.dim() + 1 - len(parts))
        for length, part in zip(x.shape, parts, strict=False):
            if length not in self._capacities or (isinstance(part, slice) and part == slice(None)):
                continue
            if isinstance(part, Tensor):
                if not self._points_into(part, length):
                    return False
                continue
            start, stop = (part.start or 0, part.stop) if isinstance(part, slice) else (part, part)
            if not (type(start) is type(stop) is int and 0 <= start <= stop < length):
                return False
            self._need(length, stop + (not isinstance(part, slice)))
        return True


def _before(tensor: Tensor, capacity: int) -> int:
    return math.prod(tensor.shape[: tensor.shape.index(capacity)])
