"""The README's chart."""

import statistics
from collections import defaultdict
from xml.etree.ElementTree import tostring

from autotune_lib import paths
from autotune_lib.campaign.report.charts import strips
from autotune_lib.files import resume_lines

_NAMES = {"spmv": "SpMV", "spmm": "SpMM", "sddmm": "SDDMM", "attention": "attention"}


def headline() -> bytes:
    """What a user gets on the suite's matrices with values, once the default mode has settled."""
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    lines = [each for each in resume_lines(paths.PUBLISHED / "bench.jsonl") if each["has_values"]]
    gpu = statistics.mode(line["gpu"] for line in lines)
    for op, name in _NAMES.items():
        own = (line for line in lines if (line["gpu"], line["op"]) == (gpu, op))
        for line in sorted(own, key=lambda line: (line["dtype"] == "float16", line["dtype"], line["width"])):
            width = f", width {line['width']}" * (op != "spmv")
            groups[f"{name}, {line['dtype']}{width}"][line["matrix"]] = line["vendor_us"] / line["settled_us"]
    chart = strips(groups, f"Speed-up over cuSPARSE's best algorithm on a new matrix, measured on an {gpu}")
    chart.set("xmlns", "http://www.w3.org/2000/svg")
    return tostring(chart) + b"\n"
