"""Results as other programs take them: Kernel Tuner's caches and T4 files, and a C header."""

import json
import math
import subprocess
import sys
from pathlib import Path

import jsonschema
import kernel_tuner
import pytest
from kernel_tuner.file_utils import output_file_schema

from autotune_lib import paths
from autotune_lib.campaign.jobs import JobResult
from autotune_lib.campaign.outcome import list_jobs
from autotune_lib.database import store
from autotune_lib.tuning.results import CaseResult, Trial
from tests.records import example_record

SPARSE = example_record().model_copy(update={"energy_uj": 500.0, "features": {"rows": 3, "cols": 3, "nnz": 4}})
ODD_GPU = 'a "GPU" \\ */ ??/ é\n#error'


def tuned(gpu, rows, tile, time_us=1.0, **changes):
    fields = {"gpu": gpu, "op": "blur", "kernel": "blur", "variant": "own", "fingerprint": f"rows={rows} int=64"}
    fields |= {"parameters": {"tile": tile}, "time_us": time_us, "legal_when": "1"}
    return SPARSE.model_copy(update=fields | changes)


def database(*records):
    store.merge_into(path := Path("tuned.sqlite"), records)
    return path


def test_t4_is_valid(autotune):
    written = json.loads(autotune("db", "export", database(SPARSE, tuned("b", 8, 2, energy_uj=None)), "--format", "t4"))
    jsonschema.validate(written, output_file_schema("results")[1])
    found = {each["context"]["kernel"]: each for each in written["results"]}
    assert found["spmv_ell"]["configuration"] == SPARSE.parameters
    assert [[each["value"] for each in found[name]["measurements"]] for name in ("spmv_ell", "blur")] == [
        [0.002, 0.0005],
        [0.001],
    ]


@pytest.mark.parametrize(
    ("compiler", "objective", "nearest"), [("gcc -std=c99", "time", 2), ("g++ -x c++", "energy", 3)]
)
def test_a_header_picks_by_device_and_then_by_size(autotune, compiler, objective, nearest):
    records = [
        tuned("a", 100, 2),
        tuned("a", 100, 3, 2.0, energy_uj=1.0),
        tuned("a", 10_000, 4),
        tuned(ODD_GPU, 1000, 5),
    ]
    autotune("db", "export", database(SPARSE, *records), "-o", "tuned.h", "--objective", objective)
    Path("main.c").write_text(
        '#define tile 9\n#include <stdio.h>\n#include <stdlib.h>\n#include "tuned.h"\n'
        "int main(int n, char** words) { const blur_float64_parameters* p = "
        'blur_float64_pick(n > 2 ? words[2] : NULL, atoi(words[1]), 64); printf("%d %s", p->param_tile, p->options); }'
    )
    subprocess.check_call(
        [*compiler.split(), "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "main.c", "-o", "main"]
    )
    wanted = {
        ("900", "a"): nearest,
        ("0", "a"): nearest,
        ("1100", "a"): 4,
        ("100", ODD_GPU): 5,
        ("900", "new"): 5,
        ("9000",): 4,
    }
    for arguments, tile in wanted.items():
        options = f"-Dvalue_t=double -Dkernel_tuner=1 -Dtile={tile}"
        assert subprocess.check_output(["./main", *arguments], text=True) == f"{tile} {options}"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "rows % 3 == 1 or 2 < rows // -2 + 9 <= 7",
        "not ceil(rows / 4) - floor(rows / 4) and (rows or 5) > 4",
        "max(rows, 3, 2) ** 2 < 1 << min(rows, 6) if rows & 1 else abs(3 - rows) >> 1",
        "12 % (rows - 2) == 0 or -rows % 5 == 2",
    ],
)
def test_a_header_reads_restrictions_as_python_does(autotune, text):
    """A record that does not hold them, as those of 0.2.0, serves only its own sizes."""

    def is_legal(rows):
        try:
            return bool(eval(text or "rows == 6", {"ceil": math.ceil, "floor": math.floor, "rows": rows}))
        except ZeroDivisionError:
            return False

    autotune("db", "export", database(tuned("a", 6, 2, legal_when=text)), "-o", "tuned.h")
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "tuned.h"\n'
        'int main(void) { for (int n = 0; n < 14; n++) printf("%d ", blur_float64_pick(NULL, n, 64) != NULL); }'
    )
    subprocess.check_call(["gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "main.c", "-o", "main"])
    assert list(map(int, subprocess.check_output("./main").split())) == list(map(is_legal, range(14)))


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([SPARSE], [], "no kernel on plain arrays"),
        ([tuned("a", 1, 2), tuned("a", 9, 2, source_hash="edited")], [], "of several sources"),
        ([tuned("a", 1, 2, parameters={"x; abort()": 1})], [], "is not a name in C"),
        ([tuned("a", 1, 2), tuned("a", 9, 2, energy_uj=None)], ["--objective", "energy"], "blur has no energy for"),
        ([tuned("a", 1, 2)], ["--objective", "speed"], "choose from time, energy, edp"),
    ],
)
def test_a_header_that_cannot_be_right_leaves_the_old_one(autotune, records, options, message):
    Path("tuned.h").write_text("old")
    assert message in autotune("db", "export", database(*records), "-o", "tuned.h", *options, fails=True)
    assert Path("tuned.h").read_text() == "old"


def test_the_example_builds_a_c_program():
    makefile = paths.ROOT / "examples" / "c_program" / "Makefile"
    Path("examples").symlink_to(makefile.parents[1])  # make takes no path with a space
    command = [
        "make",
        "-f",
        "examples/c_program/Makefile",
        f"AUTOTUNE='{sys.executable}' -m autotune_lib",
        "ROWS=90",
        "COLS=70",
    ]
    subprocess.check_call(command)
    best = min(store.read_all(Path("results/tuned.sqlite")), key=lambda record: record.time_us).parameters
    assert subprocess.check_output("./transposing", text=True) == "transposed in tiles of {tile_i} x {tile_j}\n".format(
        **best
    )


@pytest.mark.filterwarnings("ignore:None of the tunable")
def test_caches_open_in_kernel_tuner_and_in_replay(autotune):
    outcomes = [
        {"time_us": 7.0},
        {"failure": "wrong result: x"},
        {"time_us": 5.0, "energy_uj": 2.0},
        {"failure": "does not compile: y"},
    ]
    trials = [Trial(kernel="one", parameters={"a": n, "b": n % 2}, **each) for n, each in enumerate(outcomes)]
    trials += [
        Trial(kernel="two", parameters={"c": 1}, time_us=1.0),
        Trial(kernel="three", parameters={"c": 1}, failure="hangs"),
    ]
    costs = {"new_trials": 0, "compile_s": 0, "tuning_s": 0}
    result = CaseResult(case=SPARSE.case, fingerprint="", trials=trials, skipped=[], records=[SPARSE], **costs)
    JobResult(matrix=SPARSE.matrix, cases=[result]).write(Path("results/local/job.json.gz"))
    list_jobs(Path("results/local"), ["job.json.gz"])
    one, two = map(Path, autotune("caches").splitlines())
    assert (one.name, two.name) == ("one-float64-weighted-width1.json", "two-float64-weighted-width1.json")
    assert one.read_text().endswith("}\n}") and Path("results/local/caches") in one.parents
    simulated, environment = kernel_tuner.tune_cache(str(one), quiet=True)
    assert {each["a"]: each["time"] for each in simulated} == {0: 0.007, 2: 0.005}
    assert environment["best_config"]["energy"] == 2e-6
    assert "on 4 configurations, of which 2 failed" in autotune("replay", one, "--seeds", 2)
