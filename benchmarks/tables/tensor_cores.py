"""The tables of the tensor cores and of clustering."""

import math

from benchmarks.tables.markdown import Lines, case_title, gain, grouped, mean, rounded, table

_PATHS = {
    "tensor_cores": "all in tiles",
    "dual": "clustered, with a remainder",
    "dual_unordered": "as given, with a remainder",
    "strips": "strips",
}
_SIMILARITY = 0.3


def paths(lines: Lines) -> str:
    """A path that does not suit a matrix counts as 1."""

    def cell(case: Lines, *wanted: str) -> str:
        times = (
            {line["path"]: line["time_us"] for line in own} for own in grouped(case, lambda e: e["matrix"]).values()
        )
        best = ((each["cuda_cores"], min(each.get(path, math.inf) for path in wanted)) for each in times)
        return gain(mean(base / own if own < math.inf else 1 for base, own in best))

    def error(case: Lines) -> str:
        return f"{max(line['error'] for line in case):.1e}"

    real = sorted((line for line in lines if not line["generated"]), key=lambda e: (e["op"], e["dtype"], e["width"]))
    rows = (
        [case_title(name), cell(case, *_PATHS), *(cell(case, path) for path in _PATHS), error(case)]
        for name, case in grouped(real, lambda line: line["case"]).items()
    )
    return table(["case", "the best path", *_PATHS.values(), "largest error"], rows)


def shuffled(lines: Lines) -> str:
    rows = []
    for group in grouped((line for line in lines if line["generated"]), lambda e: (e["nnz"], e["case"])).values():
        best = min((line for line in group if line["path"] != "cuda_cores"), key=lambda line: line["time_us"])
        base_us = next(line["time_us"] for line in group if line["path"] == "cuda_cores")
        filled = f"{best['density_before']:.0%} / {best['density_after']:.0%}"
        figures = (filled, gain(base_us / best["time_us"]), rounded(best["setup_ms"]))
        rows.append([f"{best['nnz']:,}", case_title(best["case"]), *figures])
    return table(["entries", "case", "how full tiles are, before / after", "gain", "milliseconds of set-up"], rows)


def clustering(lines: Lines) -> str:
    usual = sorted((line for line in lines if line["similarity"] == _SIMILARITY), key=lambda line: line["shuffled"])
    rows = (
        [name, *(f"{line[f'{order}_share']:.0%}" for line in group for order in ("given", "greedy", "fast"))]
        for name, group in grouped(usual, lambda line: line["matrix"]).items()
    )
    return table(["matrix", "as given", "the paper's rule", "ours", "shuffled", "the paper's rule", "ours"], rows)
