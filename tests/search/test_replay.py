"""`autotune replay` on Kernel Tuner's cache files."""

import gzip
import json

import pytest
from typer.testing import CliRunner

from autotune_lib.cli.main import app
from autotune_lib.search.strategies import evaluations
from benchmarks import search

# A triangle of a grid, so that some combinations are not in the file. One configuration failed.
ENTRIES = {
    f"{a},{b},{order}": {
        "a": a,
        "b": b,
        "order": order,
        "time": 1 + abs(a - 5) + abs(b - 2) + len(order),
        "energy": a + 1,
    }
    for a in range(8)
    for b in range(a + 1)
    for order in ("row", "column")
}
ENTRIES["0,0,row"]["time"] = "RuntimeFailedConfig"
TEXT = json.dumps({"tune_params_keys": ["a", "b", "order"], "objective": "time", "cache": ENTRIES})


def replay(tmp_path, *arguments, content=None, name="cache.json"):
    (tmp_path / name).write_bytes(TEXT.encode() if content is None else content)
    return json.loads(CliRunner().invoke(app, ["replay", name, "--json", *arguments], catch_exceptions=False).stdout)


@pytest.mark.parametrize("strategy", ["hierarchical", "opentuner", "random_sample", "genetic_algorithm", "greedy_ils"])
def test_a_strategy_finds_the_optimum_and_repeats_itself(tmp_path, strategy):
    if strategy == "opentuner":
        pytest.importorskip("opentuner")
    first, second = (replay(tmp_path, "--strategy", strategy, "--seeds", "3") for _ in range(2))
    assert first["median_evaluations"] == sorted(first["evaluations"])[1] <= first["configurations"] == 72
    assert first == second or strategy == "opentuner"


def test_trials_are_counted_from_one(tmp_path):
    found = replay(tmp_path, "--strategy", "brute_force", "--seeds", "1")
    assert found["median_evaluations"] == sorted(ENTRIES).index("5,2,row") + 1
    assert replay(tmp_path, "--strategy", "brute_force", "--objective", "energy")["median_evaluations"] == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cache.JSON.GZ", gzip.compress(TEXT.encode())),
        ("marked.json", TEXT.encode("utf-8-sig")),
        ("stopped.json", TEXT[:-2].encode() + b",\r\n"),
        ("open.json", TEXT[:-2].encode()),
    ],
    ids=["gzipped", "marked", "stopped", "open"],
)
def test_other_forms_give_the_same_result(tmp_path, name, content):
    assert replay(tmp_path, "--seeds", "2", name=name, content=content) == replay(tmp_path, "--seeds", "2")


@pytest.mark.parametrize(
    ("arguments", "fields", "cause"),
    [
        ([], {"content": b"{}"}, "lacks 'tune_params_keys'"),
        ([], {"content": b"[1"}, "not a Kernel Tuner cache"),
        ([], {"name": "plain.json.gz"}, "Not a gzipped file"),
        (["--objective", "speed"], {}, "a number for `speed`"),
        (["--strategy", "luck"], {}, "choose from .*hierarchical"),
    ],
)
def test_mistakes_name_their_cause(tmp_path, arguments, fields, cause):
    with pytest.raises(ValueError, match=cause):
        replay(tmp_path, *arguments, **fields)


@pytest.mark.parametrize("shift", [-7, -10, -100])
def test_scores_of_zero_and_below_are_scores(tmp_path, shift):
    entries = {key: {**each, "score": shift + len(key) + 3 * abs(each["a"] - 5)} for key, each in ENTRIES.items()}
    best = min(each["score"] for each in entries.values())
    content = json.dumps({"tune_params_keys": ["a", "b", "order"], "cache": entries}).encode()
    found = replay(tmp_path, "--strategy", "brute_force", "--objective", "score", content=content)
    near = (entries[key]["score"] <= best + 0.05 * abs(best) for key in sorted(entries))
    assert (found["median_evaluations"], found["without_score"]) == (list(near).index(True) + 1, 1)


def test_a_published_recording_is_a_space_for_every_variant():
    sizes, recorded, variants = next(search.own_spaces())
    assert sizes["raw"] > sizes["collapsed"] >= len(recorded.times) > 1
    assert all(evaluations(recorded, make(), 1)[0] <= len(recorded.times) for make in variants.values())
