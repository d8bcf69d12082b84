"""What `autotune tune` says of each case, below its table."""

from autotune_lib.campaign.jobs import JobResult
from autotune_lib.cli.own_kernels import _details
from autotune_lib.specs.hashes import OWN
from autotune_lib.tuning.results import CaseResult, Trial
from tests.records import example_record


def details(changes, trials=(), **goal):
    records = [example_record().model_copy(update=each) for each in changes]
    counts = {"new_trials": 0, "compile_s": 0, "tuning_s": 0}
    case = CaseResult(case=records[0].case, fingerprint="", trials=trials, skipped=[], records=records, **counts)
    return list(_details([JobResult(matrix="m", cases=[case], **goal)], ["mine"]))


def test_the_winner_is_shown_and_not_a_cooler_configuration_that_is_too_slow():
    mine = {"kernel": "mine", "source_hash": OWN}
    fast = mine | {"parameters": {"lanes": 8}, "time_us": 2.0, "energy_uj": 9.0}
    cool = mine | {"parameters": {"lanes": 1}, "time_us": 5.0, "energy_uj": 4.0}
    (line,) = details([fast, cool], objective="energy", max_slowdown=1.05)
    assert "8, in 2.0 us; it wins" in line


def test_failures_are_shown_when_only_the_vendor_is_left():
    failed = Trial(kernel="spmv_ell", parameters={}, failure="does not compile")
    assert details([{"kernel": "cusparse_csr_alg1", "parameters": {}}], [failed]) == ["  1 failed: does not compile"]
