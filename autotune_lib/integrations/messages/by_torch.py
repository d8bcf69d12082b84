"""A job in torch's own operations, for a transform, a tracer or the compiler."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotune_lib.generators.messages.kernels import NUMBER
from autotune_lib.generators.messages.terms import ROUNDINGS, Term, used_by
from autotune_lib.integrations.messages.launches import Job

_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "?:": "where", "fabs": "abs"}
_NAMES |= {">": "gt", "<": "lt", "<=": "le", "==": "eq"}
_ROUNDED = {name: getattr(torch, dtype) for dtype, name in ROUNDINGS.items()}


def run(job: Job, operands: Sequence[Any]) -> list[Tensor]:
    sides, known = job.sides, dict[Term, Tensor]()
    tensors = [operands[each] for each in used_by(job.terms) if job.places[each] != NUMBER]
    real = torch.float64 if torch.float64 in (*job.dtypes, *(each.dtype for each in tensors)) else torch.float32

    def value(term: Term) -> Tensor:
        if type(term) is int and job.places[term] == NUMBER:
            term = repr(operands[term])
        if type(term) is str:
            return sides.listed[0].ids.new_full((), float(term), dtype=real)
        if type(term) is int:
            tensor, place = operands[term].to(real), job.places[term]
            return tensor.index_select(0, sides.listed[place].ids) if place >= 0 else tensor
        if term not in known:
            name, given = term[0], map(value, term[1:])
            function = getattr(torch.nn.functional if name == "softplus" else torch, _NAMES.get(name, name), None)
            known[term] = function(*given) if function else next(given).to(_ROUNDED[name]).to(real)
        return known[term]

    def output(term: Term) -> Tensor:
        whole = value(term).expand(sides.edges, *job.features)
        if not job.reduce:
            return whole.sum_to_size(job.shape)
        return whole.new_zeros(job.shape).index_add(0, sides.listed[job.target].ids, whole)

    return [
        output(term).to(dtype, copy=True, memory_format=torch.contiguous_format)
        for term, dtype in zip(job.terms, job.dtypes, strict=True)
    ]
