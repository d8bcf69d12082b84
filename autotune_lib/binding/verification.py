"""Checks one of cuSPARSE's algorithms on a matrix's structure before it may serve calls.

Which algorithms are exact depends on cuSPARSE's version and on the structure. Some round their partial sums to a half
type, and those that add with atomics flush subnormal float32 sums to zero.
"""

import dataclasses
from collections import deque
from collections.abc import Hashable

import numpy as np

from autotune_lib.binding.bound import Bound
from autotune_lib.binding.candidate import Candidate
from autotune_lib.binding.problem import Problem
from autotune_lib.binding.resident import Resident
from autotune_lib.gpu.cusparse import Unsupported
from autotune_lib.matrix.csr import Array
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.matrix.hashing import random_integers
from autotune_lib.ops.sample import launch_values

_passed = deque[Hashable](maxlen=256)  # so that a series of `with_values` is checked once


def bind_verified(problem: Problem, candidate: Candidate) -> Bound:
    """Raises Unsuitable for a candidate that is not exact here. Call it inside `device.setup`."""
    if candidate.is_vendors and problem.has_matrix:
        key = (problem.device, problem.fingerprint, problem.case, repr(candidate))
        if key not in _passed:
            if not is_exact(problem, candidate):
                raise Unsuitable(f"{candidate.kernel} gives wrong results on this matrix")
            _passed.append(key)
    return problem.bind(candidate)


def is_exact(problem: Problem, candidate: Candidate) -> bool:
    """Our own kernels are. Call it inside `device.setup`."""
    if candidate.is_composite:
        return all(is_exact(problem.steps[name], step) for name, step in candidate.steps().items())
    try:
        return not candidate.is_vendors or _passes(_with_signs(problem), candidate)
    except (Unsuitable, Unsupported, MemoryError):
        return False


def _with_signs(problem: Problem) -> Problem:
    """With values of 1 and -1, since the user's may be of any size, or not finite."""
    matrix = problem.matrix.moved(problem.device.xp)
    if matrix.values is not None:
        signs = 2 * random_integers(matrix.xp, matrix.nnz, 2, "signs") - 1
        matrix = dataclasses.replace(matrix, values=signs.astype("float32"))
    return problem.on(Resident(problem.device, matrix))


def _passes(problem: Problem, candidate: Candidate) -> bool:
    device, bound, sample = problem.device, problem.bind(candidate), problem.sample()
    output = sample.results["out"].array

    def result() -> Array:
        sample.spoil()
        bound(device.stream, *launch_values(device, sample.operands))
        return output

    result()
    if sample.mistake():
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
