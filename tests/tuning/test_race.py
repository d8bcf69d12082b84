"""What the probes, the online mode and the finals share."""

import errno
import gc
import weakref

import numpy as np
import pytest

from autotune_lib.database import decisions
from autotune_lib.gpu.compiler import CompileError
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.case import Case
from autotune_lib.programs.candidate import Candidate
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.problem import Problem
from autotune_lib.selection.race import Race
from tests.records import ELL
from tests.tuning.conftest import MATRIX

OURS, VENDORS = Candidate(ELL.name, ELL.file.fixed), Candidate("cusparse_csr_alg1")
FULL_DISK = CompileError(str(OSError(errno.ENOSPC, "No space left on device")))


@pytest.fixture
def problem(emulated):
    return Problem.with_features(DeviceMatrix(emulated, MATRIX), Case("spmv", "float64", "weighted"))


@pytest.mark.parametrize(("method", "stored"), [("probe", [None, 2]), ("energy", [2])])
def test_a_candidate_that_cannot_run_is_noted_and_the_others_decide(problem, method, stored):
    race = Race(problem)
    with race.trying(VENDORS):
        raise Unsuitable("too wide")
    race.record(OURS, 2)
    assert (race.skipped, race.has_failed(VENDORS), race.has_failed(OURS)) == (["cusparse_csr_alg1: too wide"], 1, 0)
    assert (race.fastest().candidate, race.timed(is_vendors=True)) == (OURS, [])
    decision = race.store(method)
    assert [each.time_us for each in decision.timings] == stored
    assert decisions.read(decisions.path_of(decision.gpu, problem.case, problem.fingerprint, method)) == decision


@pytest.mark.parametrize("error", [MemoryError(), FULL_DISK])
def test_only_a_campaign_stops_for_want_of_memory_or_disk(problem, error):
    with (race := Race(problem)).trying(OURS):
        raise error
    assert race.has_failed(OURS)
    with pytest.raises(type(error)), Race(problem, is_offline=True).trying(OURS):
        raise error


def test_the_arrays_of_a_failed_candidate_are_freed_at_once(problem):
    arrays = []

    def build():
        arrays.append(weakref.ref(_held := np.zeros(1)))
        raise MemoryError

    gc.disable()
    try:
        with Race(problem).trying(OURS):
            build()
        assert arrays[0]() is None
    finally:
        gc.enable()
