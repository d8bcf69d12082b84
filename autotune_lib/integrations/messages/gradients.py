"""Runs a job with its gradients. Those are jobs too, so there are derivatives of any order."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from autotune_lib.generators.messages.kernels import EDGE, SHARED
from autotune_lib.generators.messages.terms import ROUNDINGS, Term, gradients_of, has_ties, used_by
from autotune_lib.integrations.messages import by_torch, launches, operators
from autotune_lib.integrations.messages.launches import DTYPES, Job
from autotune_lib.integrations.torch.operator import are_plain, is_traced, is_transformed

_MOST_OUTPUTS = 4  # of one launch


def run(job: Job, operands: Sequence[Any]) -> Sequence[Tensor]:
    sides = job.sides
    if job.reduce and not job.extremes and sides.is_crowded(job.target):
        wide = tuple(torch.promote_types(each, torch.float32) for each in job.dtypes)
        pieces = run(job._replace(target=sides.in_pieces(job.target), dtypes=wide), operands)
        return [each.view(-1, *job.shape).sum(0).to(dtype) for each, dtype in zip(pieces, job.dtypes, strict=True)]
    if torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in operands):
        return _Run.apply(job, *operands)
    return _launch(job, operands)


def _launch(job: Job, operands: Sequence[Any]) -> Sequence[Tensor]:
    """The compiler fuses what has a row for each edge with its neighbours, but a tie needs our kernels' own bits."""
    if not job.sides.is_compiled:
        return launches.run(job, operands)
    return (operators if job.reduce or any(map(has_ties, job.terms)) else by_torch).run(job, operands)


@lru_cache(maxsize=1024)
def read_backwards(terms: tuple[Term, ...], extremes: tuple[int, ...], wanted: tuple[bool, ...]) -> frozenset[int]:
    """The operands that the wanted gradients are worked out from."""
    found = gradients_of(terms, (len(wanted),) * len(terms))
    needed = tuple(term for number, term in found.items() if number < len(wanted) and wanted[number])
    return frozenset(used_by(needed + tuple(map(terms.__getitem__, extremes))))


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: Job, *operands: Any) -> tuple[Tensor, ...]:
        outputs, read = _launch(job, operands), read_backwards(job.terms, job.extremes, ctx.needs_input_grad[1:])
        ctx.job = job
        ctx.stand_ins = [(each.shape, each.dtype) if isinstance(each, Tensor) else each for each in operands]
        saved = [each if number in read and isinstance(each, Tensor) else None for number, each in enumerate(operands)]
        ids = (each.ids for each in job.sides.listed)  # so that an edit of those is noticed
        ctx.save_for_backward(*saved, *map(outputs.__getitem__, job.extremes), *ids)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        job, saved, count = ctx.job, ctx.saved_tensors, len(ctx.stand_ins)
        pairs = zip(saved, ctx.stand_ins, strict=False)
        operands = [each if not isinstance(stand_in, float) else stand_in for each, stand_in in pairs]
        seeds: list[Term | None] = [None if grad is None else count + place for place, grad in enumerate(grads)]
        results = {at: each.detach() for at, each in zip(job.extremes, saved[count:], strict=False) if seeds[at]}
        operands += [*grads, *results.values()]
        job = job._replace(places=(*job.places, *[job.target if job.reduce else EDGE] * (len(operands) - count)))
        with torch.autocast(job.sides.listed[0].ids.device.type, enabled=False):
            if results:
                _share_among_ties(job, operands, seeds, results)
            found = gradients_of(job.terms, tuple(seeds))
            wanted = {
                number: term for number, term in found.items() if number < count and ctx.needs_input_grad[number + 1]
            }
            gradients = _gradients(job, operands, wanted, ctx.stand_ins)
        return None, *map(gradients.get, range(count))


def _run_backwards(job: Job, operands: Sequence[Any]) -> Sequence[Tensor]:
    used = used_by(job.terms)
    operands = [each if number in used else None for number, each in enumerate(operands)]
    is_seen = not job.sides.is_compiled and (is_traced() or is_transformed() or not are_plain(*operands))
    return by_torch.run(job, operands) if is_seen else run(job, operands)


def _share_among_ties(job: Job, operands: list[Any], seeds: list[Term], results: dict[int, Tensor]) -> None:
    """Divides each gradient among the edges that reach its extreme. As in torch, a result of 0 counts one more.

    The `results` are by the places of their terms, and are the last operands.
    """
    tests = [
        ("==", (ROUNDINGS[DTYPES[result.dtype]], job.terms[at]), number)
        for number, (at, result) in enumerate(results.items(), len(operands) - len(results))
    ]
    dtypes = tuple(torch.promote_types(each.dtype, torch.float32) for each in results.values())
    terms = tuple(("?:", each, "1.0", "0.0") for each in tests)
    with torch.no_grad():
        counts = _run_backwards(job._replace(terms=terms, dtypes=dtypes, reduce=("sum",) * len(terms)), operands)
    for (at, result), is_tie, ties in zip(results.items(), tests, counts, strict=True):
        operands[seeds[at]] = operands[seeds[at]] / (ties + (result == 0)).clamp_(min=1)
        seeds[at] = ("?:", is_tie, seeds[at], "0.0")


def _gradients(job: Job, operands: Sequence[Any], terms: dict[int, Term], forms: Sequence[Any]) -> dict[int, Tensor]:
    """Operands whose gradients have the same rows share a launch. `forms` are their shapes and dtypes."""
    groups, found = defaultdict[tuple[int, int], list[int]](list), {}
    for number, term in terms.items():
        place, passed = job.places[number], operands[term] if type(term) is int else None
        if (
            place == EDGE
            and not job.reduce
            and passed is not None
            and forms[number][0][1:] == job.features == job.shape[1:]
        ):
            found[number] = passed.to(forms[number][1])
        elif place == EDGE:
            lengths = forms[number][0][1:]
            groups[-1, next((at for at, each in enumerate(reversed(lengths)) if each > 1), len(lengths))].append(number)
        else:
            # What all edges share is summed over any side's rows first.
            groups[max(job.target, 0) if place == SHARED else place, 0].append(number)
    for (target, summed_axes), numbers in groups.items():
        for first in range(0, len(numbers), _MOST_OUTPUTS):
            some = numbers[first : first + _MOST_OUTPUTS]
            own = job._replace(terms=tuple(map(terms.__getitem__, some)), target=target, summed_axes=summed_axes)
            own = own._replace(reduce=("sum",) * len(some) * (target >= 0))
            shapes, dtypes = zip(*map(forms.__getitem__, some), strict=True)
            # What is still to be summed keeps the precision of a sum.
            wide = (
                d if s == own.shape else torch.promote_types(d, torch.float32)
                for s, d in zip(shapes, dtypes, strict=True)
            )
            outputs = _run_backwards(own._replace(dtypes=tuple(wide)), operands)
            for number, output, shape, dtype in zip(some, outputs, shapes, dtypes, strict=True):
                found[number] = output if output.shape == shape else output.sum_to_size(shape).to(dtype)
    return found
