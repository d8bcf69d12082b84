"""One way in which a step has been seen to run, such as training or evaluating, and the slots that replay it."""

from collections.abc import Callable
from typing import Any
from weakref import ref

import torch

from autotune_lib.integrations.graphed.arguments import Arguments
from autotune_lib.integrations.graphed.buffers import Buffers, capacities_for, links_of
from autotune_lib.integrations.graphed.functions import storage_of, version_of
from autotune_lib.integrations.graphed.lines import Refusal
from autotune_lib.integrations.graphed.masking import Masking, Selection, form_of
from autotune_lib.integrations.graphed.observation import UNKNOWN_SIZE, Observation
from autotune_lib.integrations.graphed.padding import Proof, Trial, proof_of
from autotune_lib.integrations.graphed.python_state import PythonState
from autotune_lib.integrations.graphed.replay import gradient_of
from autotune_lib.integrations.graphed.slot import Slot

_MOST_SIZES, _MOST_EXACT, _MOST_TIGHT = 64, 4, 3
_SMALL = 2**14  # padding of up to this many rows costs next to nothing


def _identities(arguments: Arguments) -> list[tuple[Any, int | None]]:
    return [(ref(each), version_of(each)) for each in arguments.tensors]


class Variant:
    def __init__(self, seen: Observation, arguments: Arguments, state: PythonState, absent: set[int]) -> None:
        """`absent` has the ids of the tensors that had no gradient before the observed step."""
        self.signature, self.state, self.why_not, self.place = arguments.signature, state, seen.why_not, seen.place
        self.has_backward, self.steppers = seen.has_backward, list(seen.steppers.values())
        self._objects, self._lengths, self._counts_graphs = arguments.objects, seen.lengths, seen.counts_graphs
        leaves = {id(each): each for each in state.tensors if each.is_leaf} | seen.leaves
        self.leaves = [each for each in leaves.values() if each.requires_grad and each.device == self.place]
        self._absent = [id(each) in absent for each in self.leaves]
        self.slots: list[Slot] = []
        self._last = {tuple(arguments.sizes): _identities(arguments)}  # the tensors that last had each of these sizes
        self._newest, self._paddings = tuple(arguments.sizes), 0
        self._proof: Proof | None = None
        self._why_unpadded = ""
        self._note_masks(seen, arguments)
        if any(each.requires_grad or each.layout is not torch.strided for each in arguments.tensors):
            self.why_not = self.why_not or "one of the step's arguments is sparse, or requires a gradient"

    def _note_masks(self, seen: Observation, arguments: Arguments) -> None:
        """A boolean index has a known size as long as its tensor does not change."""
        lasting, given = (set(map(storage_of, each)) for each in (self.state.tensors, arguments.tensors))
        self._masks, self._selections, self._given_masks = [], dict[Any, Selection](), dict[int, str]()
        for mask, line in seen.masks:
            if mask.is_inference() or storage_of(mask) not in lasting | given:
                self.why_not = self.why_not or f"{line} {UNKNOWN_SIZE}"
            elif not self.why_not:
                self._masks.append((mask, mask._version))
                with torch.inference_mode(False):
                    self._selections[form_of(mask)] = Selection(mask.clone(), mask.nonzero().squeeze(1))
                if storage_of(mask) not in lasting:
                    self._given_masks[storage_of(mask)] = line

    def takes(self, arguments: Arguments) -> bool:
        """Whether the arguments, the gradients and the masks are as they were. The Python state is tested apart."""
        if (
            arguments.signature != self.signature
            or [each is None for each in map(gradient_of, self.leaves)] != self._absent
        ):
            return False
        return all(mask._version == version for mask, version in self._masks)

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
        sizes, newest = tuple(arguments.sizes), self._newest
        before = self._last.get(sizes) or self._last.get(newest) or []
        has_come_before, self._newest = sizes in self._last, sizes
        self._last = dict([*self._last.items()][-_MOST_SIZES:]) | {sizes: _identities(arguments)}
        pairs = enumerate(zip(arguments.tensors, before, strict=False))
        same = {place for place, (each, (old, version)) in pairs if old() is each and version_of(each) == version}
        same.intersection_update(*(slot.buffers.kept for slot in self.slots if tuple(slot.buffers.capacities) == sizes))
        for storage, line in self._given_masks.items():
            if storage not in {storage_of(arguments.tensors[place]) for place in same}:
                raise Refusal(f"{line} {UNKNOWN_SIZE}")
        may_pad = (sizes != newest or self._proof) and not (self._why_unpadded or self._given_masks)
        if may_pad and (slot := self._padded(step, arguments, {at for at in same if arguments.roles[at] is None})):
            return slot
        self.slots = [slot for slot in self.slots if tuple(slot.buffers.capacities) != sizes]
        if not has_come_before or sum(not slot.buffers.is_padded for slot in self.slots) >= _MOST_EXACT:
            raise Refusal(
                f"the batches' sizes change, and {self._why_unpadded or 'this one is too small to be padded'}"
            )
        return self._added(Buffers(arguments, self.place, None, same), arguments)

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
        buffers = Buffers(arguments, self.place, capacities, kept)
        if not self._proof:
            try:
                trial = Trial(self.place, self.leaves, self.state.tensors, self.steppers)
                self._proof = proof_of(step, arguments, buffers, self._masking(buffers, arguments), trial)
            except Refusal as refusal:
                self._why_unpadded = str(refusal)
                return None
        buffers.has_masks, self._paddings = self._proof.has_masks, self._paddings + 1
        return self._added(buffers, arguments) if self._suits(buffers, arguments.sizes) else None
