"""A job as one of torch's custom operators, which a compiled program calls."""

from ast import literal_eval
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from autotune_lib.generators.messages.kernels import NUMBER
from autotune_lib.generators.messages.terms import used_by
from autotune_lib.integrations.messages import launches
from autotune_lib.integrations.messages.launches import DTYPES, Job
from autotune_lib.integrations.messages.sides import Grouped, Side, Sides
from autotune_lib.integrations.torch.operator import shorten

_parsed = lru_cache(maxsize=1024)(literal_eval)


def run(job: Job, operands: Sequence[Any]) -> list[Tensor]:
    """The operator takes the job's fields, its numbers and which grouping it has as text, and the rest as it is."""
    sides, used = job.sides, used_by(job.terms)
    memory, *grouping = sides.grouped(job.target, job.places) if job.reduce else [None]
    numbers = {each: repr(operands[each]) for each in used if job.places[each] == NUMBER}
    fields = job._replace(dtypes=tuple(map(DTYPES.get, job.dtypes)), sides=None)._asdict()  # type: ignore[arg-type]
    ids, rows = zip(*sides.listed, strict=True)
    tensors = [operands[each] for each in used if each not in numbers]
    return _operator(repr((fields, numbers, grouping)), tensors, list(ids), list(rows), memory)


def _job(text: str, ids: list[Tensor], rows: list[int]) -> Job:
    fields, sides = _parsed(text)[0], Sides(ids[0])
    sides.listed = list(map(Side, ids, rows))
    return Job(**fields | {"dtypes": tuple([getattr(torch, each) for each in fields["dtypes"]]), "sides": sides})


def _run(text: str, tensors: list[Tensor], ids: list[Tensor], rows: list[int], memory: Tensor | None) -> list[Tensor]:
    job, (_, numbers, grouping), given = _job(text, ids, rows), _parsed(text), iter(tensors)
    operands: list[Any] = [None] * len(job.places)
    for each in used_by(job.terms):
        operands[each] = float(numbers[each]) if each in numbers else next(given)
    if memory is not None:
        job.sides.groups[job.target, grouping[0]] = Grouped(memory, *grouping)
    return launches.run(job, operands)


def _like(text: str, tensors: list[Tensor], ids: list[Tensor], rows: list[int], memory: Tensor | None) -> list[Tensor]:
    job = _job(text, ids, rows)
    return [ids[0].new_empty(job.shape, dtype=each) for each in job.dtypes]


_operator = torch.library.custom_op("autotune::messages", _run, mutates_args=())
_operator.register_fake(_like)
shorten("messages", _run)
