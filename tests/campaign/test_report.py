"""The HTML page."""

import dataclasses
from html.parser import HTMLParser

import pytest

from autotune_lib import paths
from autotune_lib.campaign.jobs import JobResult
from autotune_lib.campaign.outcome import list_jobs
from autotune_lib.campaign.report import sections
from autotune_lib.campaign.report.charts import Point
from autotune_lib.campaign.summary import summarise
from autotune_lib.gpu.reading import Reading
from autotune_lib.tuning.results import CaseResult, Trial
from tests.records import example_record

ODD = """<script>alert("it's")</script> & </svg> é"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def job(name, times, **fields):
    record = example_record().model_copy(update=fields)
    trials = [
        Trial(kernel="k", parameters={"n": n}, time_us=t, failure=None if t else ODD) for n, t in enumerate(times)
    ]
    effort = {"skipped": [], "new_trials": 0, "compile_s": 0, "tuning_s": 0, "floor_us": 0.5}
    case = CaseResult(case=record.case, fingerprint="", trials=trials, records=[record], **effort)
    return JobResult(matrix=name, cases=[case])


def test_names_stay_text_and_the_worst_case_and_failures_show(autotune, tmp_path):
    jobs = [job(ODD, [None, 8, 4], time_us=4.0, other_processes=1), job("good", [2], energy_uj=7.0)]
    for number, each in enumerate([*jobs, JobResult(matrix="bad", error="it is <cut>")]):
        each.write(tmp_path / f"{number}.json.gz")
    list_jobs(tmp_path, [f"{number}.json.gz" for number in range(3)])
    autotune("report", tmp_path)
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags and not {"src", "href"} & page.attributes
    for words in (f"Worst case: 0.75x on {ODD}, spmv", "1.06x (0.75x)", "8.00x", "bad: it is <cut>", "(shared GPU)"):
        assert words in page.text
    assert "another process was on the GPU during 1 cases" in summarise(jobs)


def test_curves_and_fronts():
    assert sections._progress(job("", [None, 8, None, 9, 4]).cases[0]) == [2, 2, 2, 1]
    assert sections._front([Point(2, 1), Point(3, 2), Point(1, 3)]) == [Point(1, 3), Point(2, 1)]


def test_a_long_summary_keeps_the_greatest_and_least_gains():
    lines = summarise([job(f"m{n}", [1], time_us=1.0 + n) for n in range(5)], most_rows=2).splitlines()
    assert [line.split()[0] for line in lines[1:3]] == ["m0", "m4"] and "geometric mean of 5" in lines[4]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_summary_says_when_its_baseline_leaves_out_inexact_algorithms(dtype):
    result = job("m", [1])
    result.cases[0].case = dataclasses.replace(result.cases[0].case, dtype=dtype)
    assert ("are left out" in summarise([result])) == (dtype == "float16")


def test_the_published_report_is_that_of_the_published_recordings(autotune, tmp_path):
    autotune("report", paths.PUBLISHED, "--output", "new.html")
    assert (tmp_path / "new.html").read_bytes() == (paths.PUBLISHED / "report.html").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"), [([], "holds no campaign"), (["--output", "a.sqlite"], "end in .html")]
)
def test_mistakes(autotune, arguments, cause):
    assert cause in autotune("report", *arguments, fails=True)


def test_a_user_s_kernel_has_its_gain_and_conditions_and_no_plot_of_one_point(autotune, tmp_path):
    own = {
        "op": "blur",
        "kernel": "blur",
        "variant": "own",
        "vendor_us": None,
        "default_us": 3.0,
        "parameters": {"n": 1},
    }
    reading = Reading(watts=300, sustained_us=2, sensor="counter", window_s=1, core_mhz=1980)
    result = job(
        "own blur",
        [2],
        **own,
        slowdowns={"n": {1: 1, 0: 4.5}},
        versions={"driver": "580"},
        reading=reading,
        energy_uj=6.0,
    )
    result.cases[0].floor_us = None
    result.write(tmp_path / "0.json.gz")
    list_jobs(tmp_path, ["0.json.gz"])
    autotune("report", tmp_path)
    page = Page(tmp_path / "report.html")
    for words in ("date2026-01-01driver580core clock1,980 MHz", "1.50x the default", "n14.50x0: 4.50, 1: 1.00"):
        assert words in page.text
    assert "svg" not in page.tags and "vendor" not in page.text and "floor" not in page.text
