"""The forms of torch's functions that leave padding out, or need no wait for the GPU. torch.compile traces this file.

An axis is known to be padded by its length, which no other axis in the step has.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from autotune_lib.integrations.torch.overrides import as_called, never_compiled_alone

_CLASSIFYING = (functional.cross_entropy, functional.nll_loss)
_DISTANCES = (functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss)
LOSSES = (*_CLASSIFYING, *_DISTANCES, functional.binary_cross_entropy_with_logits)
# torch.compile passes a call of these on as it was written, with any argument by its place or by its name.
_PARAMETERS = {each: [*signature(each).parameters] for each in (*LOSSES, functional.batch_norm, functional.embedding)}
_GATHERING = (torch.index_select, Tensor.index_select, torch.gather, Tensor.gather)
_EXPONENTIALS = (torch.exp, Tensor.exp)
_MEANS, _SUMS = (torch.mean, Tensor.mean), (torch.sum, Tensor.sum)


class Axis(NamedTuple):
    is_real: Tensor  # for each row
    count: Tensor  # of the real rows

    def zeroed(self, tensor: Tensor) -> Tensor:
        return tensor.masked_fill(~self.is_real.view(-1, *[1] * (tensor.dim() - 1)), 0)


class Selection(NamedTuple):
    """A boolean mask that does not change, with the places that it selects."""

    mask: Tensor
    places: Tensor


def form_of(mask: Tensor) -> tuple[Any, ...]:
    return mask.data_ptr(), mask.shape, mask.stride()


def mask_in(index: Any) -> Tensor | None:
    """The mask, if an index only selects rows by one, as `[mask]` and `[mask, :]` do."""
    first, *others = index if isinstance(index, tuple) and index else (index,)
    is_mask = isinstance(first, Tensor) and first.dtype is torch.bool and first.dim() == 1
    return first if is_mask and all(isinstance(each, slice) and each == slice(None) for each in others) else None


@contextmanager
def pooling_by(function: Callable[..., Tensor]) -> Iterator[None]:
    """Makes PyG's global pooling call `function` in place of `scatter`, unless the user has patched that."""
    module: Any = sys.modules.get("torch_geometric.nn.pool.glob")
    if module is None or module.scatter is not sys.modules["torch_geometric.utils"].scatter:
        yield
        return
    usual, module.scatter = module.scatter, function
    try:
        yield
    finally:
        module.scatter = usual


def scatter(*args: Any) -> Tensor:
    import torch_geometric

    return torch_geometric.utils.scatter(*args)


class Masking(TorchFunctionMode):
    def __init__(self, axes: list[Axis], members: list[tuple[Tensor, int]], selections: dict[Any, Selection]) -> None:
        """`members` are the `batch` vectors, each with its number of graphs."""
        super().__init__()
        self.axes, self.members, self.selections = axes, members, selections
        self.may_miss_messages = not axes  # on padding, it changes gathers that a recording would keep from it

    @contextmanager
    def applied(self, has_masked_forms: bool) -> Iterator[None]:
        with pooling_by(self.pooled), self if has_masked_forms or self.selections else nullcontext():
            yield

    def _axis(self, length: int) -> Axis | None:
        for axis in self.axes:
            if length == axis.is_real.shape[0]:
                return axis
        return None

    def axis_of(self, tensor: Any) -> Axis | None:
        """The axis of the tensor's rows, if it is padded."""
        return self._axis(tensor.shape[0]) if isinstance(tensor, Tensor) and tensor.dim() else None

    def graphs_of(self, index: Tensor) -> int | None:
        for members, graphs in self.members:
            if index is members:
                return graphs
        return None

    def pooled(self, x: Tensor, index: Tensor, dim: int = 0, dim_size: Any = None, reduce: str = "sum") -> Tensor:
        """Padding goes to one more graph, which is then cut off."""
        graphs = self.graphs_of(index) if dim_size is None else dim_size
        if graphs is None or (axis := self.axis_of(index)) is None:
            return scatter(x, index, dim, graphs, reduce)
        return scatter(x, torch.where(axis.is_real, index, graphs), dim, graphs + 1, reduce).narrow(dim, 0, graphs)

    @never_compiled_alone
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        function, kwargs = as_called(function, args, kwargs)
        result = self.masked(function, args, kwargs)
        return function(*args, **kwargs) if result is None else result

    def masked(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """Returns None if the call needs no other form, or has none."""
        if function in _PARAMETERS:
            kwargs = dict(zip(_PARAMETERS[function], args, strict=False)) | kwargs
            args = (kwargs.pop("input"),)
        if not args:
            return None
        if function is Tensor.__getitem__:
            return self._indexed(*args)
        if (function is functional.embedding or function is functional.one_hot) and (axis := self.axis_of(args[0])):
            return function(axis.zeroed(args[0]), *args[1:], **kwargs)
        if function in _EXPONENTIALS and not kwargs and (axis := self.axis_of(args[0])):
            return function(axis.zeroed(args[0]))  # the padding's could overflow, and its gradient then be NaN
        if function in _GATHERING and len(args) == 3 and isinstance(args[1], int):
            ids = self._ids(args[0].shape[args[1]], args[2], may_be_negative=False)
            return None if ids is None else function(args[0], args[1], ids)
        if function is functional.batch_norm:
            axis = self.axis_of(args[0])
            return _batch_norm(axis, *args, **kwargs) if axis and args[0].dim() == 2 else None
        if function in LOSSES and (axis := self.axis_of(args[0])):
            return _loss(axis, function, *args, **kwargs)
        if (function in _MEANS or function in _SUMS) and (axis := self.axis_of(args[0])):
            return _reduced(axis, function in _MEANS, *args, **kwargs)
        return None

    def _indexed(self, tensor: Tensor, index: Any) -> Tensor | None:
        if (mask := mask_in(index)) is not None:
            if torch.compiler.is_compiling() or not (known := self.selections.get(form_of(mask))):
                return None
            torch._assert_async((mask == known.mask).all(), "autotune_lib: a mask was overwritten behind torch's back")
            return tensor.index_select(0, known.places) if tensor.shape[0] == mask.shape[0] else None
        ids = self._ids(tensor.shape[0], index, may_be_negative=True) if tensor.dim() else None
        return None if ids is None else tensor[ids]

    def _ids(self, length: int, index: Any, may_be_negative: bool) -> Tensor | None:
        """Returns the ids that take the place of `index` for an axis of this length, or None if it can stay."""
        if not isinstance(index, Tensor) or index.dtype not in (torch.int32, torch.int64):
            return None
        if (axis := self._axis(length)) is None:  # whatever ids the padding has, it reads a table's first row
            return own.zeroed(index) if (own := self.axis_of(index)) else None
        for each in index.shape:
            if self._axis(each):
                return None
        # A negative id counts from the last real row, and one that is out of range must stay so.
        index = torch.where(index < 0, index + axis.count, index) if may_be_negative else index
        return torch.where((index < 0) | (index >= axis.count), length, index)


def _reduced(axis: Axis, is_mean: bool, x: Tensor, /, dim: Any = None, keepdim: bool = False, **others: Any) -> Any:
    dim, keepdim = others.pop("axis", dim), others.pop("keepdims", keepdim)
    dims = list(range(x.dim())) if dim is None else [dim] if isinstance(dim, int) else list(dim)
    if others or not (0 in dims or -x.dim() in dims):
        return None
    if not is_mean:
        return axis.zeroed(x).sum(dims, keepdim)
    sums = axis.zeroed(x).sum(dims, keepdim, dtype=torch.promote_types(x.dtype, torch.float32))
    return (sums / (axis.count * (x.numel() // x.shape[0] // sums.numel()))).to(x.dtype)


def _loss(axis: Axis, function: Any, x: Tensor, target: Tensor, **kwargs: Any) -> Tensor | None:
    reduction = kwargs.get("reduction", "mean")
    if kwargs.get("size_average") is not None or kwargs.get("reduce") is not None:
        return None
    if function in _CLASSIFYING and not target.is_floating_point():
        is_real = axis.is_real.view(-1, *[1] * (target.dim() - 1))
        return function(x, torch.where(is_real, target, kwargs.get("ignore_index", -100)), **kwargs)
    divides_by_weights = function in _DISTANCES and kwargs.get("weight") is not None
    if reduction == "none" or x.shape != target.shape or divides_by_weights:
        return None
    return _reduced(axis, reduction == "mean", function(x, target, **{**kwargs, "reduction": "none"}))


def _batch_norm(
    axis: Axis,
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    if not training:
        return None
    wide = axis.zeroed(x).to(torch.promote_types(x.dtype, torch.float32))
    own_mean = wide.sum(0) / axis.count
    centred = axis.zeroed(wide - own_mean)
    squares = (centred * centred).sum(0)
    if running_mean is not None:
        running_mean.lerp_(own_mean.detach().to(running_mean.dtype), momentum)
        running_var.lerp_((squares.detach() / (axis.count - 1)).to(running_var.dtype), momentum)
    factor = (squares / axis.count + eps).rsqrt()
    y = centred * (factor if weight is None else factor * weight)
    return (y if bias is None else y + bias).to(x.dtype)
