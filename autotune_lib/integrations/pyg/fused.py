"""What every accelerated layer has: its `propagate` runs under a `Recording`, and it notes what ran."""

from functools import partial
from typing import Any, ClassVar
from uuid import uuid4
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch._dynamo import OptimizedModule
from torch._dynamo.utils import _disable_side_effect_safety_checks_for_current_subtracer as with_side_effects
from torch.nn.modules import module as torch_module
from torch.utils._device import DeviceContext
from torch_geometric.nn import MessagePassing, aggr

from autotune_lib.gpu.arrays import HOST
from autotune_lib.integrations.messages import compiled
from autotune_lib.integrations.messages.fusing import SQUARES
from autotune_lib.integrations.messages.lazy import Lazy
from autotune_lib.integrations.messages.recording import Recording
from autotune_lib.integrations.torch.capturing import is_for_a_graph
from autotune_lib.integrations.torch.checkpoints import as_in_the_first_pass
from autotune_lib.integrations.torch.operator import is_traced, is_transformed
from autotune_lib.integrations.torch.tensors import gpu_of

SMALL_NUMBERS = 2**27  # with fewer in all the rows that it gathers, recording costs an eager call more than it saves
_SPARSE_SHARE = 8  # torch's product with a sparse tensor is slow for Python too, so such a graph may be so much smaller
NOTES = ("last_obstacle", "last_work", "last_trace", "is_forward_wrapped")  # the attributes that calls set on a layer
TRACED = "the call is traced or transformed"
_LEFT_TO_TORCH = "torch.compile runs PyG's code, after a graph break or with a backend that does not trace autograd"
_REDUCTIONS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((aggr.SumAggregation, aggr.MeanAggregation), ("sum",)),
    aggr.MaxAggregation: ("amax",),
    aggr.MinAggregation: ("amin",),
    **dict.fromkeys((aggr.VarAggregation, aggr.StdAggregation), ("sum", SQUARES)),
}
_STEPS = ("propagate", "message", "aggregate", "edge_update")
MESSAGE_HOOKS = tuple(f"_{step}_forward_{when}hooks" for step in _STEPS for when in ("", "pre_"))
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_classes = WeakValueDictionary[type, type]()


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """Runs outside the trace, since torch 2.11's `is_exporting` returns True inside any torch.compile trace."""
    return torch.compiler.is_exporting()


@torch.compiler.assume_constant_result
def _new_name() -> str:
    return uuid4().hex


def _least_numbers(layer: Any, edge_index: Any) -> int:
    """The numbers that one gather must give for an eager call to gain."""
    if getattr(edge_index, "layout", torch.strided) is not torch.strided and layer.fuse:
        return SMALL_NUMBERS // _SPARSE_SHARE
    return SMALL_NUMBERS // max(1, len([each for each in layer._user_args if each.endswith(("_i", "_j"))]))


def _announced(layer: Any) -> tuple[str, ...]:
    """The reductions that its aggregation is likely to take of one message, if those are several."""
    parts = () if layer.aggr_module is None else layer.aggr_module.modules()
    found = sorted({each for part in parts for each in _REDUCTIONS.get(type(part), ())})
    return tuple(found) if found[1:] else ()


def _widest(named: dict[str, Any]) -> int:
    """The most numbers that a node or an edge has in the arguments of `propagate`."""
    tensors = (each for given in named.values() for each in (given if isinstance(given, tuple | list) else [given]))
    return max((each.numel() // max([1, *each.shape]) for each in tensors if isinstance(each, Tensor)), default=0)


def _is_watched(layer: Any) -> bool:
    """A hook may keep a message for its gradient, as Grad-CAM does."""
    inner = (vars(each)[name] for each in layer.modules() if each is not layer for name in MODULE_HOOKS)
    return has_global_hooks() or any(map(vars(layer).get, MESSAGE_HOOKS)) or any(inner)


def has_global_hooks() -> bool:
    return bool(
        torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def _obstacle(layer: Any, edge_index: Any, named: dict[str, Any], least_numbers: int) -> str:
    if is_traced() or is_transformed():
        return TRACED
    if not isinstance(edge_index, Tensor):
        return "its graph is not a tensor of torch's"
    if not edge_index.is_cuda and gpu_of(edge_index.device) == HOST:
        return "its tensors are not on a GPU"
    edges = edge_index.numel() // 2 if edge_index.layout is torch.strided else edge_index._nnz()
    if edges * _widest(named) < least_numbers:
        return "the graph is small, so PyG's operations cost Python less"
    modes = torch.overrides._get_current_function_mode_stack()
    if not all(getattr(each, "may_miss_messages", isinstance(each, DeviceContext)) for each in modes):
        return "padding, or another mode of torch's functions, must see each of them"
    if any(each._compiled_call_impl or isinstance(each, OptimizedModule) for each in layer.children()):
        return "a part of it is compiled"
    return "hooks watch its messages" if _is_watched(layer) else ""


def _unpickled(plain: type) -> Any:
    return object.__new__(fused_class(plain))


class Fused(MessagePassing):
    """A mixin that precedes a layer's own class among the bases. The layer keeps all its code."""

    pyg_class: ClassVar[Any]
    last_obstacle = ""  # what kept the last call from our kernels
    last_work = ""  # what the last call ran on generated kernels
    last_trace = ""  # for a compiled call, the name under which autograd's trace tells both
    is_forward_wrapped = False  # whether a `forward` of the instance has been seen to call ours

    def propagate(self, /, *arguments: Any, **named: Any) -> Any:
        return self._recorded(self.pyg_class.propagate, True, *arguments, **named)

    def edge_updater(self, /, *arguments: Any, **named: Any) -> Any:
        return self._recorded(self.pyg_class.edge_updater, False, *arguments, **named)

    _jinja_propagate = propagate  # PyG assigns this to an instance's `propagate` when an explainer ends

    def _recorded(self, method: Any, is_noted: bool, /, *arguments: Any, **named: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self._marked(method, is_noted, *arguments, **named)
        call = partial(method, self, *arguments, **named)
        if Recording.active.recording:
            return call()
        edge_index = arguments[0] if arguments else named.get("edge_index")
        least_numbers = 0 if is_for_a_graph() else _least_numbers(self, edge_index)
        if obstacle := as_in_the_first_pass(_obstacle(self, edge_index, named, least_numbers)):
            self.note_general(obstacle)
            return call()
        result = (recording := Recording(least_numbers, _announced(self))).run(call)
        if is_noted:
            self.note_general(*recording.summary())
        return result

    def _marked(self, method: Any, is_noted: bool, /, *arguments: Any, **named: Any) -> Any:
        """Dynamo never breaks a graph inside `try`, but leaves this whole frame to Python. So no mark stays alone."""
        # With `trace_autograd_ops`, the program may ask for a message's gradient.
        if is_exporting() or is_transformed() or torch._dynamo.config.trace_autograd_ops:
            self.note_general(TRACED)
            return method(self, *arguments, **named)
        name = _new_name()
        if is_noted:
            self.note_general(_LEFT_TO_TORCH, trace=name)
        compiled.begin(name, _least_numbers(self, None), _announced(self))
        try:
            return method(self, *arguments, **named)
        finally:
            compiled.end(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """A message that the layer keeps becomes real at once, so that it gets its gradient."""
        if torch.compiler.is_dynamo_compiling():
            if isinstance(value, Tensor) and not is_exporting():
                compiled.keep(value)
        elif type(value) is Lazy and (recording := Recording.active.recording):
            recording.make_real(value.state, "the layer keeps or returns it")
        super().__setattr__(name, value)

    def note_general(self, obstacle: str, work: str = "", trace: str = "") -> None:
        """Records why no kernel was generated, or else what those did."""
        self.note_obstacle(obstacle, work, trace)

    def note_obstacle(self, obstacle: str, work: str = "", trace: str = "") -> None:
        """Records the obstacle for `at.layers`. A compiled program records it again in each of its calls."""
        if not torch.compiler.is_dynamo_compiling():
            self._note(obstacle, work, trace)
        elif not is_exporting():
            with_side_effects(Fused._note, self, obstacle, work, trace)  # a compiled checkpoint refuses plain ones

    def _note(self, obstacle: str, work: str, trace: str) -> None:
        self.__dict__["last_obstacle"] = obstacle
        self.__dict__["last_work"] = work
        self.__dict__["last_trace"] = trace
        if "forward" in self.__dict__:
            self.__dict__["is_forward_wrapped"] = True

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Lets PyG generate code for its own class on unpickling. Generated for this class, it would overwrite ours."""
        if self.inspector._cls is _classes.get(self.pyg_class):  # made by `type(layer)(...)`, and not to be pickled so
            self.inspector._cls = self.pyg_class
        plain: Any = object.__new__(self.pyg_class)
        plain.__dict__.update(inspector=self.inspector, fuse=self.fuse)
        plain._set_jittable_templates(raise_on_error)

    def __prepare_scriptable__(self) -> None:
        raise RuntimeError(
            f"TorchScript cannot compile an accelerated {type(self).__name__}: call at.restore(model) first"
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self) is not _classes.get(self.pyg_class):
            return super().__reduce_ex__(protocol)
        return _unpickled, (self.pyg_class,), self._state_to_store()

    def _state_to_store(self) -> dict[str, Any]:
        whole: Any = self.__getstate__()
        return {name: each for name, each in whole.items() if not is_class_method(self, name)}


def is_class_method(layer: Any, name: str) -> bool:
    """Whether an attribute of the instance is merely its class's method, as an explainer leaves `propagate`."""
    if getattr(method := layer.__dict__.get(name), "__self__", None) is not layer:
        return False
    return getattr(method, "__func__", 0) is getattr(type(layer), name, None)


def fused_class(plain: Any) -> type:
    """The subclass, of the same name, for a layer that has no kernels of its own."""
    if (found := _classes.get(plain)) is None:
        members = {name: getattr(plain, name) for name in ("__module__", "__qualname__", "__doc__")}
        found = _classes[plain] = type(plain)(plain.__name__, (Fused, plain), members | {"pyg_class": plain})
    return found
