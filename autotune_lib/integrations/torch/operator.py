"""A torch custom operator whose eager calls skip the dispatcher, which costs the host more than the rest of a call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from autotune_lib.api.stored_matrix import MatrixRef, find
from autotune_lib.gpu.arrays import NO_FORWARD_MODE
from autotune_lib.integrations.torch.handles import FIELDS, SCHEMA_AFTER_KEY, Handle, Matrix, handle_of, referred_to
from autotune_lib.selection.options import current_options, using

if torch.__version__ < (2, 10):  # older torch never frees a graph's matrix, and cannot compile a call as one graph
    raise ImportError(f"this is torch {torch.__version__}, and autotune_lib needs 2.10 or newer: upgrade torch")

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_BEFORE_DISPATCH = torch._C.DispatchKey.PreDispatch

Gradients = tuple[Tensor | None, ...]
Wanted = Sequence[bool]  # for each operand, whether it needs its gradient


def is_transformed() -> bool:
    """Whether a call is inside torch.func, vmap or forward mode."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether a tracer, or another dispatch mode, must see every operator."""
    return (
        torch.compiler.is_compiling()
        or bool(torch._C._len_torch_dispatch_stack())
        or torch._C._get_tracing_state() is not None
        or torch._C._dispatch_tls_is_dispatch_key_included(_BEFORE_DISPATCH)
    )


def are_plain(*inputs: Any) -> bool:
    """Whether each tensor among the inputs is no custom subclass, and has storage that holds its actual numbers."""
    for each in inputs:
        if isinstance(each, Tensor) and (
            type(each) not in PLAIN_TENSORS or not torch._C._has_storage(each) or each.is_neg()
        ):
            return False
    return True


def _needs_dispatcher(inputs: Sequence[Any]) -> bool:
    return is_traced() or not are_plain(*inputs)


_shortcuts = torch.library.Library("autotune", "FRAGMENT")


def shorten(name: str, function: Callable[..., Any]) -> None:
    """Lets a compiled program, which has its own backward pass, reach a custom operator's function in one dispatch."""

    def run(usual: Any, keys: Any, *inputs: Any) -> Any:
        if torch.is_grad_enabled() or _needs_dispatcher(inputs):
            return usual.call_boxed(keys, *inputs)
        return function(*inputs)

    for key in ("AutogradCPU", "AutogradCUDA"):
        _shortcuts.impl(name, partial(run, torch.library.get_kernel(f"autotune::{name}", key)), key, with_keyset=True)


def all_operands(_results: Any, *operands: Any) -> Sequence[Any]:
    """The `keeps` of a backward pass that needs every operand and no result."""
    return operands


def _refuse_forward_mode(*_: Any) -> None:
    raise NotImplementedError(NO_FORWARD_MODE)


def _saved(ctx: Any) -> list[Any]:
    kept = list(ctx.saved_tensors)
    for place, each in ctx.others.items():
        kept.insert(place, each)
    return kept


def _strict(matrix: MatrixRef) -> MatrixRef:
    return matrix._replace(options=matrix.options._replace(deterministic=True))


class Operator:
    """A differentiable torch operator. Call it with a `MatrixRef` or a `Handle`, and then the operands."""

    def __init__(
        self, name: str, function: Callable[..., Any], operands: str, like: Callable[..., Any], results: int
    ) -> None:
        """See the function `operator` for the arguments."""
        self._function, self._name = function, name
        returns = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
        schema = f"{SCHEMA_AFTER_KEY}, {operands}) -> {returns}"
        define = partial(torch.library.custom_op, mutates_args=())

        def by_fields(*inputs: Any) -> Any:
            matrix = referred_to(inputs[0], inputs[1], inputs[FIELDS - 1])
            return function(_strict(matrix) if torch._C._get_deterministic_algorithms() else matrix, *inputs[FIELDS:])

        self._by_fields = by_fields
        self._by_key = define(f"autotune::{name}", by_fields, schema=f"(SymInt key, {schema}")
        self._by_ticket = define(f"autotune::{name}_on_ticket", by_fields, schema=f"(str key, {schema}")
        self._by_key.register_vmap(self._vmap)
        for each in (self._by_key, self._by_ticket):
            each.register_fake(lambda *inputs: like(Handle(*inputs[:FIELDS]), *inputs[FIELDS:]))
        # An optional vmap rule that takes the batch dimensions and then the inputs. If it returns None, the operator is
        # called once for each sample.
        self.batched: Callable[..., tuple[Tensor, int] | None] = lambda *_: None
        self._gradients: Callable[..., Gradients] = self._refuse_gradients
        self._keeps: Callable[..., Sequence[Any]] = lambda *_: ()
        self._last_is_constant = False
        self._record(name)

    def _refuse_gradients(self, *_: Any) -> Gradients:
        raise NotImplementedError(f"{self._name} has no derivative")

    def differentiate(
        self,
        gradients: Callable[..., Gradients],
        keeps: Callable[..., Sequence[Any]] = lambda *_: (),
        last_is_constant: bool = False,
    ) -> None:
        """Sets the backward pass. `keeps` takes the result and the operands, and returns what to save for it.

        `gradients` takes the matrix, which operands need a gradient, the results' gradients, and what was kept.
        """
        self._gradients, self._keeps, self._last_is_constant = gradients, keeps, last_is_constant

    def _record(self, name: str) -> None:
        """Makes autograd record its calls, whether they are eager, compiled or transformed."""
        function = self._function

        def save(ctx: Any, results: Any, kept: Sequence[Any]) -> None:
            if self._last_is_constant:
                ctx.mark_non_differentiable(results[-1])
                ctx.set_materialize_grads(False)
            tensors, ctx.others = [], {}
            for place, each in enumerate(kept):
                if isinstance(each, Tensor):
                    tensors.append(each)
                else:
                    ctx.others[place] = each
            ctx.save_for_backward(*tensors)

        def forward(ctx: Any, matrix: MatrixRef, *operands: Any) -> Any:
            ctx.matrix, results = matrix, function(matrix, *operands)
            save(ctx, results, self._keeps(results, *operands))
            return results

        def backward(ctx: Any, *grads: Tensor) -> Gradients:
            return None, *self._gradients(ctx.matrix, ctx.needs_input_grad[1:], *grads, *_saved(ctx))

        def set_up_by_fields(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            save(ctx, output, (*inputs[:FIELDS], *self._keeps(output, *inputs[FIELDS:])))
            # The backward pass may run on another thread, and after the caller has dropped the matrix.
            ctx.options, ctx.stored = current_options(), find(inputs[0]) if type(inputs[0]) is int else None

        def backward_by_fields(ctx: Any, *grads: Tensor) -> Gradients:
            kept = _saved(ctx)
            with using(ctx.options):
                found = self._gradients(Handle(*kept[:FIELDS]), ctx.needs_input_grad[FIELDS:], *grads, *kept[FIELDS:])
            return *[None] * FIELDS, *found

        def as_function(**methods: Any) -> Any:
            static = {key: staticmethod(method) for key, method in methods.items()}
            return type(name.title(), (torch.autograd.Function,), static | {"__module__": __name__})

        for each in (self._by_key, self._by_ticket):
            each.register_autograd(backward_by_fields, setup_context=set_up_by_fields)
        for each_name in (name, f"{name}_on_ticket"):
            shorten(each_name, self._by_fields)
        recorded = as_function(forward=forward, backward=backward)
        # The Python around this `apply` only serves torch.func, and is slow.
        self._recorded = super(torch.autograd.Function, recorded).apply  # type: ignore[misc]
        # torch.func takes only this form, which costs the host several times as much.
        transformable = as_function(
            forward=self._unrecorded,
            setup_context=set_up_by_fields,
            backward=backward_by_fields,
            vmap=self._vmap,
            jvp=_refuse_forward_mode,
        )
        self._transformed = lambda *inputs: transformable.apply(*inputs)

    def __call__(self, matrix: Matrix, *operands: Any) -> Any:
        if isinstance(matrix, Handle):
            return (self._transformed if is_transformed() else self._registered)(*matrix, *operands)
        if is_transformed() or is_traced() or not are_plain(*operands):
            with using(matrix.options):
                return self(handle_of(matrix), *operands)
        if torch._C._get_deterministic_algorithms():
            matrix = _strict(matrix)
        if torch.is_grad_enabled():
            for each in operands:
                if isinstance(each, Tensor) and each.requires_grad:
                    return self._recorded(matrix, *operands)
        return self._function(matrix, *operands)

    def _registered(self, *inputs: Any) -> Any:
        return (self._by_ticket if isinstance(inputs[0], str) else self._by_key)(*inputs)

    def _unrecorded(self, *inputs: Any) -> Any:
        return (self._registered if _needs_dispatcher(inputs) else self._by_fields)(*inputs)

    def _vmap(self, info: Any, dimensions: Sequence[int | None], *inputs: Any) -> tuple[Any, Any]:
        if found := self.batched(dimensions, *inputs):
            return found
        matrix, pairs = Handle(*inputs[:FIELDS]), list(zip(inputs, dimensions, strict=True))[FIELDS:]
        results = [
            self(matrix, *(each if dimension is None else each.select(dimension, sample) for each, dimension in pairs))
            for sample in range(info.batch_size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])


def operator(operands: str, like: Callable[..., Any], results: int = 1) -> Callable[[Any], Operator]:
    """Makes an operator of a function of a `MatrixRef` and these operands, which are written as in torch's schemas.

    `like` takes a `Handle` and the operands, and gives empty tensors in the shapes of the results.
    """
    return lambda function: Operator(function.__name__, function, operands, like, results)
