"""Works a value out: for each edge, summed over features, or reduced over each node's edges."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from autotune_lib.generators.messages.kernels import EDGE, NUMBER
from autotune_lib.generators.messages.terms import with_leaves
from autotune_lib.integrations.messages import gradients, tuned
from autotune_lib.integrations.messages.launches import Job
from autotune_lib.integrations.messages.sides import Sides
from autotune_lib.integrations.messages.values import Leaf, Piece, Value
from autotune_lib.integrations.torch.functions import storage_of

_FEW_FEATURES = 16  # an operand with a row for each edge is copied only if it has no more


@dataclass
class Copies:
    """Copies of the operands that our backward pass reads. PyG's reads gathered rows, so callers may edit those."""

    of_all: bool = False  # also of wide operands with a row for each edge
    _made: dict[Hashable, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def of(self, leaf: Leaf) -> Any:
        tensor = leaf.checked()
        if leaf.place == NUMBER or leaf.is_private:
            return tensor
        if leaf.place == EDGE and math.prod(tensor.shape[1:]) > _FEW_FEATURES and not self.of_all:
            return tensor
        if (key := (id(tensor), leaf.version)) not in self._made:
            self._made[key] = tensor, tensor.clone()
        return self._made[key][1]

    def of_gathered(self, leaf: Leaf, sides: Sides) -> Tensor:
        """Rows that no edge gathers are 0, or else a NaN in one would reach a weight's gradient."""
        if (key := (id(tensor := leaf.checked()), leaf.version, sides, leaf.place)) not in self._made:
            is_used = sides.used_rows(leaf.place).view(-1, *[1] * (tensor.dim() - 1))
            self._made[key] = tensor, torch.where(is_used, tensor, 0)
        return self._made[key][1]

    def forget(self, storage: int) -> None:
        self._made = {key: pair for key, pair in self._made.items() if storage_of(pair[0]) != storage}


def _run(value: Value, pieces: Sequence[Piece], copies: Copies, **fields: Any) -> Sequence[Tensor]:
    """One launch for pieces with the same features."""
    numbers: dict[Leaf, int] = {}
    terms = tuple([with_leaves(each.term, lambda leaf: numbers.setdefault(leaf, len(numbers))) for each in pieces])
    places = tuple([each.place for each in numbers])
    job = Job(terms, (value.dtype,) * len(terms), places, pieces[0].features, value.sides, **fields)
    operands = [each.checked() for each in numbers]
    if torch.is_grad_enabled() and any(wanted := tuple([getattr(each, "requires_grad", False) for each in operands])):
        read = gradients.read_backwards(job.terms, job.extremes, wanted)
        # A tuned product keeps its weights whether or not it reads them.
        operands = [
            copies.of(leaf) if at in read or leaf.place == EDGE else leaf.operand for leaf, at in numbers.items()
        ]
    return tuned.run(job, operands) or gradients.run(job, operands)


def _joined(value: Value, parts: Sequence[Tensor]) -> Tensor:
    whole = torch.cat(parts, value.cut + 1) if parts[1:] else parts[0]
    return whole if whole.shape[1:] == value.features else whole.view(whole.shape[0], *value.features)


def for_each_edge(value: Value, copies: Copies) -> Tensor:
    """A new, packed tensor."""
    rows = _joined(value, [_run(value, [each], copies)[0] for each in value.pieces])
    return rows.movedim(0, value.axis).contiguous() if value.axis else rows


def summed(value: Value, axes: int, copies: Copies) -> Tensor:
    """The sums over the last so many axes of the features, with the edges first."""
    return _run(value, [value.single()], copies, summed_axes=axes)[0]


def reduced(wanted: Sequence[tuple[Value, str]], side: int, copies: Copies) -> list[Tensor]:
    """Reduces values that differ only in their terms. A result has the side's rows, and is 0 in one without edges."""
    (values, reduce), first = zip(*wanted, strict=True), wanted[0][0]
    pieces = zip(*(each.pieces for each in values), strict=True)
    parts = zip(*(_run(first, each, copies, reduce=reduce, target=side) for each in pieces), strict=True)
    return [_joined(first, each).movedim(0, first.axis) if first.axis else _joined(first, each) for each in parts]
