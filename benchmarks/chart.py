"""The README's chart."""

import statistics
from collections import defaultdict
from typing import Any
from xml.etree.ElementTree import tostring

from autotune_lib import paths
from autotune_lib.campaign.report.charts import strips
from autotune_lib.files import resume_lines

_NAMES = {"spmv": "SpMV", "spmm": "SpMM", "sddmm": "SDDMM", "attention": "attention"}


def _run_of(line: dict[str, Any]) -> tuple[str, str]:
    return line["gpu"], line["versions"]["cusparse"]


def headline() -> bytes:
    """What a user gets on the small tier's matrices with values, once the default mode has settled."""
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    published = resume_lines(paths.PUBLISHED / "bench.jsonl")
    lines = [each for each in published if each["tier"] == "small" and each["has_values"]]
    gpu, version = statistics.mode(map(_run_of, lines))
    for op, name in _NAMES.items():
        own = (line for line in lines if line["op"] == op and _run_of(line) == (gpu, version))
        for line in sorted(own, key=lambda line: (line["dtype"] == "float16", line["dtype"], line["width"])):
            width = f", width {line['width']}" * (op != "spmv")
            groups[f"{name}, {line['dtype']}{width}"][line["matrix"]] = line["vendor_us"] / line["settled_us"]
    chart = strips(
        groups, f"Speed-up over the best algorithm of cuSPARSE {version} on a new matrix, measured on an {gpu}"
    )
    chart.set("xmlns", "http://www.w3.org/2000/svg")
    return tostring(chart) + b"\n"
