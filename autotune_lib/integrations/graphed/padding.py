"""Decides whether a step may be padded, by two trial runs that leave no trace: one padded, and one as it is."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from autotune_lib.integrations.graphed.arguments import Arguments
from autotune_lib.integrations.graphed.buffers import Buffers
from autotune_lib.integrations.graphed.effects import Effects
from autotune_lib.integrations.graphed.lines import Refusal, failure
from autotune_lib.integrations.graphed.masking import Masking, pooling_by
from autotune_lib.integrations.graphed.padding_rules import PaddingRules
from autotune_lib.integrations.graphed.steppers import intercepted
from autotune_lib.integrations.graphed.surroundings import surroundings
from autotune_lib.integrations.torch.capturing import rehearsing
from autotune_lib.integrations.torch.functions import name_of, storage_of, written_by
from autotune_lib.integrations.torch.overrides import as_called

_SMALL, _DRAWING = 4096, ("dropout", "rand_like", "randn_like")
_TOLERANCE = 0.02  # it allows for half types. Counting the padding would change a mean by more


class Proof(NamedTuple):
    least: list[int]  # the fewest real rows of each axis
    has_masked_forms: bool
    has_masks: bool


class _Undoing(TorchFunctionMode):
    """Saves the memory that a run overwrites, and leaves out the random draws that depend on the padding."""

    def __init__(self, lasting: Sequence[Tensor], written: Sequence[Tensor]) -> None:
        """It sees no backward pass, so it also saves the tensors that are known to be `written`, and small ones."""
        super().__init__()
        self._lasting, self._saved = set(map(storage_of, lasting)) - {0}, dict[int, tuple[Any, Any]]()
        for each in (*written, *(each for each in lasting if each.numel() <= _SMALL and not each.requires_grad)):
            self._save(each)

    def _save(self, tensor: Tensor) -> None:
        if (key := storage_of(tensor)) in self._lasting and key not in self._saved:
            self._saved[key] = tensor.untyped_storage(), tensor.untyped_storage().clone()

    def undo(self) -> None:
        for storage, saved in self._saved.values():
            storage.copy_(saved)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        function, kwargs = as_called(function, args, kwargs)
        name = name_of(function)
        for each in written_by(function, args, kwargs):
            self._save(each)
        if name not in _DRAWING or surroundings(()).is_recomputed:
            return function(*args, **kwargs)
        return args[0] if name == "dropout" else torch.full_like(args[0], 0.5, **kwargs)


class Trial:
    """Runs a step without its optimizers, and then puts all tensors, gradients and random numbers back."""

    def __init__(self, effects: Effects) -> None:
        self._effects, self._place, self._leaves = effects, effects.place, effects.leaves
        self._undoing = _Undoing([*effects.tensors, *effects.leaves], effects.written)
        self.was_random = False  # whether a run has drawn random numbers all the same

    def _draws(self) -> Tensor:
        return torch.cuda.get_rng_state(self._place) if self._place.type == "cuda" else torch.get_rng_state()

    def _gradients(self) -> list[Tensor]:
        return [each.grad.to_dense().clone() for each in self._leaves if each.grad is not None]

    @contextmanager
    def running(self) -> Iterator[list[Any]]:
        """The list gets the gradients at each optimizer's step and at the end."""
        found, gradients, draws = list[Any](), [each.grad for each in self._leaves], self._draws()
        rates = {each: each.dropout for each in self._effects.modules if getattr(each, "drops_in_its_kernels", False)}

        def note(*_: Any) -> None:
            with torch._C.DisableTorchFunction():
                found.extend(self._gradients())

        try:
            for layer in rates:
                vars(layer)["dropout"] = 0.0
            for leaf, gradient in zip(self._leaves, gradients, strict=True):
                leaf.grad = None if gradient is None else gradient.clone()
            with (
                torch.compiler.set_stance("force_eager"),
                rehearsing(),
                intercepted(self._effects.steppers, note),
                self._undoing,
            ):
                yield found
            note()
            self.was_random |= not self._draws().equal(draws)
        finally:
            self._undoing.undo()
            for layer, rate in rates.items():
                vars(layer)["dropout"] = rate
            self._effects.set_modes(is_done=False)
            for leaf, gradient in zip(self._leaves, gradients, strict=True):
                leaf.grad = gradient
            torch.cuda.set_rng_state(draws, self._place) if self._place.type == "cuda" else torch.set_rng_state(draws)


def _is_close(ours: Sequence[Any], plain: Sequence[Any]) -> bool:
    """Compares the tensors' joint norm, since a gradient that should be zero holds only rounding errors."""
    pairs = list(zip(ours, plain, strict=False))
    if len(ours) != len(plain) or any(a.shape != b.shape if isinstance(a, Tensor) else a != b for a, b in pairs):
        return False
    floats = [(a, b) for a, b in pairs if isinstance(a, Tensor) and a.is_floating_point()]
    if not floats:
        return True
    found, expected = (torch.cat([each[side].detach().flatten().float() for each in floats]) for side in (0, 1))
    is_finite = expected.isfinite()
    return bool((found - expected)[is_finite].norm() <= _TOLERANCE * expected[is_finite].norm())


def proof_of(step: Callable[..., Any], arguments: Arguments, buffers: Buffers, masking: Masking, trial: Trial) -> Proof:
    """Raises a `Refusal` unless the rules allow the padded step, and it gives what the plain one does."""
    pairs = zip(buffers.tensors, arguments.roles, strict=True)
    links = [(ids, *(buffers.capacities[end] for end in role[1:])) for ids, role in pairs if isinstance(role, tuple)]
    rules, (args, kwargs) = PaddingRules(masking, links, buffers.tensors), arguments.with_tensors(buffers.tensors)
    buffers.fill(arguments)
    try:
        with trial.running() as padded, pooling_by(rules.pooled), rules:
            result = step(*args, **kwargs)
        result = tree_map(lambda each: buffers.copy_of(each, arguments.sizes), result)
        args, kwargs = arguments.with_tensors(arguments.tensors)
        with trial.running() as plain:
            expected = step(*args, **kwargs)
    except Exception as error:
        raise Refusal(rules.why_not or failure(error, "on a padded batch")) from None
    if rules.why_not:
        raise Refusal(rules.why_not)
    proof = Proof([rules.least[each] for each in buffers.capacities], rules.has_masked_forms, rules.has_masks)
    results = list(zip(tree_leaves(result), tree_leaves(expected), strict=False))
    is_covered = all(size >= least for size, least in zip(arguments.sizes, proof.least, strict=True))
    if (
        is_covered
        and not trial.was_random
        and not (_is_close(padded, plain) and all(_is_close([a], [b]) for a, b in results))
    ):
        raise Refusal("the step gives other results or gradients on a padded batch")
    return proof
