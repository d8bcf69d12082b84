"""Checks a vendor's algorithm or a user's kernel on a matrix's structure, before it may serve calls.

Which of cuSPARSE's algorithms are exact depends on its version and on the structure. Some round their partial sums to a
half type, and those that add with atomics flush subnormal float32 sums to zero. A user's kernel was tuned on packed
operands in the stored order, and a call may bring others.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from autotune_lib.gpu.cusparse import Unsupported
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.matrix.hashing import random_integers, random_values
from autotune_lib.ops import OPERATIONS
from autotune_lib.ops.sample import Sample, launch_values
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.problem import Problem

_passed = deque[Hashable](maxlen=256)  # so that a series of `with_values` is checked once


class WrongResult(Unsuitable):
    """A user's kernel has failed its check."""


def bind_verified(problem: Problem, candidate: Candidate) -> Bound:
    """Raises Unsuitable for a candidate that is not right here. Call it inside `device.setup`."""
    if problem.has_matrix and (candidate.is_vendors or problem.is_users(candidate)):
        subject = (problem.device, problem.fingerprint, problem.case, problem.variables["permuted"])
        key = (*subject, repr(candidate), problem.source_hash(candidate))
        if key not in _passed.copy():  # another thread may append to it meanwhile
            if not is_exact(problem, candidate):
                raise Unsuitable(f"{candidate.kernel} gives wrong results on this matrix")
            if problem.is_users(candidate) and (mistake := own_mistake(problem, candidate)):
                raise WrongResult(
                    f"{candidate.kernel} is not used, as it gives a wrong result for this call: {mistake}"
                )
            _passed.append(key)
    return problem.bind(candidate)


def mistake_on(sample: Sample, device: Device, bound: Bound) -> str | None:
    """Launches once on the sample. Returns what is wrong with the results, or None."""
    sample.poison_outputs()
    bound(device.stream, *launch_values(device, sample.operands))
    return sample.mistake()


def own_mistake(problem: Problem, candidate: Candidate) -> str | None:
    """Returns what a user's sparse kernel gets wrong, or None. It tries an ordinary sample, then an awkward one."""
    device = problem.device
    problem = _with_values(problem, lambda nnz: random_values(device.xp, nnz, "values"))
    bound, operation = problem.bind(candidate), OPERATIONS[problem.case.op]
    awkward = partial(operation.awkward_sample, problem.matrix, problem.case, device.xp)
    for make, where in ((problem.sample, ""), (awkward, "with other strides and scalars, ")):
        if mistake := mistake_on(make().banded(operation.slots), device, bound):
            return where + mistake
    return None


def is_exact(problem: Problem, candidate: Candidate) -> bool:
    """Whether the vendor's algorithms in the candidate give exact results. Call it inside `device.setup`."""
    if candidate.is_composite:
        return all(is_exact(problem.steps[name], step) for name, step in candidate.steps().items())
    try:
        return not candidate.is_vendors or _passes(_with_signs(problem), candidate)
    except (Unsuitable, Unsupported, MemoryError):
        return False


def _with_values(problem: Problem, make: Callable[[int], Array]) -> Problem:
    """Replaces the matrix's values with test values, since the user's may be of any magnitude, or not finite."""
    matrix = problem.matrix.moved(problem.device.xp)
    if matrix.values is not None:
        matrix = dataclasses.replace(matrix, values=make(matrix.nnz))
    return problem.on(DeviceMatrix(problem.device, matrix))


def _with_signs(problem: Problem) -> Problem:
    xp = problem.device.xp
    return _with_values(problem, lambda nnz: (2 * random_integers(xp, nnz, 2, "signs") - 1).astype("float32"))


def _passes(problem: Problem, candidate: Candidate) -> bool:
    device, bound, sample = problem.device, problem.bind(candidate), problem.sample()
    output = sample.results["out"].array

    def result() -> Array:
        sample.poison_outputs()
        bound(device.stream, *launch_values(device, sample.operands))
        return output

    if mistake_on(sample, device, bound):
        return False
    if problem.case.dtype != "float32":
        return True
    # Sums of ones are exact, and so are sums of the least subnormal number, whose bits then are those same sums.
    inputs = [each for each in sample.operands if not isinstance(each, np.generic) and each is not output]
    for each in inputs:
        each.fill(1)
    sums = abs(result()).astype("int32")
    inputs[0].view("int32").fill(1)
    return bool((result().view("int32") & 0x7FFFFFFF == sums).all())
