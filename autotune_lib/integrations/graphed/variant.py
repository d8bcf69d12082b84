"""One way in which a step has been seen to run, such as training or evaluating, and the slots that replay it."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import ref

import torch
from torch.nn.parameter import is_lazy

from autotune_lib.integrations.graphed.arguments import Arguments
from autotune_lib.integrations.graphed.buffers import Buffers, capacities_for, links_of
from autotune_lib.integrations.graphed.effects import Effects
from autotune_lib.integrations.graphed.lines import Refusal
from autotune_lib.integrations.graphed.masking import Masking, Selection, form_of
from autotune_lib.integrations.graphed.observation import UNKNOWN_SIZE, Observation
from autotune_lib.integrations.graphed.padding import Proof, Trial, proof_of
from autotune_lib.integrations.graphed.python_state import PythonState
from autotune_lib.integrations.graphed.replay import gradient_of
from autotune_lib.integrations.graphed.slot import Slot
from autotune_lib.integrations.torch.functions import storage_of
from autotune_lib.integrations.torch.tensors import version_of

_MOST_FORMS, _MOST_TIGHT = 64, 3
_SMALL = 2**14  # padding of up to this many rows costs next to nothing


class Unwatched(Refusal):
    """Sizes or masks have come again that are not those of the watched call, and so could take another path."""


class Before(NamedTuple):
    """What a step is about to change."""

    without_gradient: set[int]  # the ids of those tensors
    versions: list[int | None]
    modes: list[bool]

    @staticmethod
    def of(state: PythonState) -> "Before":
        absent = {id(each) for each in state.tensors if each.is_leaf and each.grad is None}
        return Before(absent, list(map(version_of, state.tensors)), [each.training for each in state.modules])


def effects_of(seen: Observation, state: PythonState, before: Before) -> Effects:
    """`state` and `before` are from just before the step that `seen` has watched."""
    leaves = ({id(each): each for each in state.tensors if each.is_leaf} | seen.leaves).values()
    return Effects(
        seen.place,
        state.tensors,
        [each for each, version in zip(state.tensors, before.versions, strict=True) if version_of(each) != version],
        [each for each in leaves if not is_lazy(each) and each.requires_grad and each.device == seen.place],
        list(seen.steppers.values()),
        state.modules,
        [(each, not old) for each, old in zip(state.modules, before.modes, strict=True) if each.training != old],
    )


def _identities(arguments: Arguments) -> list[tuple[Any, int | None]]:
    return [(ref(each), version_of(each)) for each in arguments.tensors]


class Variant:
    is_pinned = False  # whether it takes only the sizes and masks of its watched call

    def __init__(
        self, seen: Observation, arguments: Arguments, state: PythonState, effects: Effects, before: Before
    ) -> None:
        self.signature, self.state, self.effects, self.why_not = arguments.signature, state, effects, seen.why_not
        self.has_backward, self._lengths, self._counts_graphs = seen.has_backward, seen.lengths, seen.counts_graphs
        self._objects = arguments.objects  # so that the ids in the signature stay theirs
        self._absent = [id(each) in before.without_gradient for each in effects.leaves]
        self.slots: list[Slot] = []
        self._why_unpadded = seen.why_unpadded
        self._note_masks(seen, arguments)
        self._form, self._other_forms = self._form_of(arguments), deque[Hashable](maxlen=_MOST_FORMS)
        self._last, self._paddings = _identities(arguments), 0
        self._proof: Proof | None = None
        if any(each.requires_grad or each.layout is not torch.strided for each in arguments.tensors):
            self.why_not = self.why_not or "one of the step's arguments is sparse, or requires a gradient"

    def _note_masks(self, seen: Observation, arguments: Arguments) -> None:
        """A boolean index has a known size as long as its tensor does not change."""
        lasting, given = (set(map(storage_of, each)) for each in (self.state.tensors, arguments.tensors))
        self._masks, self._selections = [], dict[Any, Selection]()
        self._mask_places: list[int] = []  # among the arguments' tensors
        for mask, line in seen.masks:
            if mask.is_inference() or storage_of(mask) not in lasting | given:
                self.why_not = self.why_not or f"{line} {UNKNOWN_SIZE}"
            elif not self.why_not:
                self._masks.append((mask, mask._version))
                with torch.inference_mode(False):
                    self._selections[form_of(mask)] = Selection(mask.clone(), mask.nonzero().squeeze(1))
                if places := [at for at, each in enumerate(arguments.tensors) if storage_of(each) == storage_of(mask)]:
                    self._mask_places += places
                    self._why_unpadded = f"{line} selects by a mask that is not the same in each call"

    def _form_of(self, arguments: Arguments) -> Hashable:
        return *arguments.sizes, *(form_of(arguments.tensors[place]) for place in self._mask_places)

    def takes(self, arguments: Arguments) -> bool:
        """Whether the arguments, the gradients and the masks are as they were. The Python state is tested apart."""
        if arguments.signature != self.signature or (self.is_pinned and self._form_of(arguments) != self._form):
            return False
        has_same_gradients = [each is None for each in map(gradient_of, self.effects.leaves)] == self._absent
        return has_same_gradients and all(mask._version == version for mask, version in self._masks)

    def slot_for(self, arguments: Arguments) -> Slot | None:
        graphs = arguments.graphs() if self._counts_graphs else []
        for slot in self.slots:
            if slot.graphs == graphs and slot.buffers.takes(arguments) and self._suits(slot.buffers, arguments.sizes):
                return slot
        return None

    def _suits(self, buffers: Buffers, sizes: list[int]) -> bool:
        if not buffers.is_padded:
            return True
        assert self._proof
        trios = list(zip(sizes, self._proof.least, buffers.capacities, strict=True))
        is_tight = self._paddings >= _MOST_TIGHT or all(most <= 2 * size + _SMALL for size, _, most in trios)
        return is_tight and all(size >= least for size, least, _ in trios)

    def new_slot(self, step: Callable[..., Any], arguments: Arguments) -> Slot:
        """Raises a `Refusal` if these arguments are to run plainly."""
        last, self._last, form = self._last, _identities(arguments), self._form_of(arguments)
        pairs = enumerate(zip(arguments.tensors, last, strict=True))
        same = {place for place, (each, (old, version)) in pairs if old() is each and version_of(each) == version}
        may_pad = (form != self._form or self._proof) and not self._why_unpadded
        if may_pad and (slot := self._padded(step, arguments, {at for at in same if arguments.roles[at] is None})):
            return slot
        if form != self._form:
            has_come_before = form in self._other_forms
            self._other_forms.append(form)
            reason = self._why_unpadded or "this batch is too small"
            raise (Unwatched if has_come_before else Refusal)(f"the step cannot be padded, since {reason}")
        for slot in [each for each in self.slots if not each.buffers.is_padded]:  # one of its kept tensors has changed
            same &= slot.buffers.kept.keys()
            self.slots.remove(slot)
        return self._added(Buffers(arguments, self.effects.place, None, same.union(self._mask_places)), arguments)

    def _masking(self, buffers: Buffers, arguments: Arguments) -> Masking:
        vectors = [buffers.tensors[place] for place in arguments.members]
        members = list(zip(vectors, arguments.graphs(), strict=True)) if self._counts_graphs else []
        return Masking(buffers.axes, members, self._selections)

    def _added(self, buffers: Buffers, arguments: Arguments) -> Slot:
        has_masked_forms = bool(buffers.is_padded and self._proof and self._proof.has_masked_forms)
        self.slots.append(slot := Slot(buffers, self._masking(buffers, arguments), has_masked_forms))
        self.slots.sort(key=lambda each: sum(each.buffers.capacities))
        return slot

    def _padded(self, step: Callable[..., Any], arguments: Arguments, kept: set[int]) -> Slot | None:
        if self._proof and any(size < least for size, least in zip(arguments.sizes, self._proof.least, strict=True)):
            return None
        capacities = capacities_for(arguments.sizes, links_of(arguments.roles), self._paddings, self._lengths)
        buffers = Buffers(arguments, self.effects.place, capacities, kept)
        if not self._proof:
            try:
                trial = Trial(self.effects)
                self._proof = proof_of(step, arguments, buffers, self._masking(buffers, arguments), trial)
            except Refusal as refusal:
                self._why_unpadded = str(refusal)
                return None
        buffers.has_masks, self._paddings = self._proof.has_masks, self._paddings + 1
        return self._added(buffers, arguments) if self._suits(buffers, arguments.sizes) else None
