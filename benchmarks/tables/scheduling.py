"""The tables of how kernels are chosen and searched."""

import statistics

from benchmarks.tables.markdown import OPERATIONS, Line, Lines, grouped, mean, rounded, table

_TENTHS = (0, 2, 4, 9)  # of 1,000 calls
_FIXED = {"spmv_dia": "fixed DIA", "spmv_ell": "fixed ELL", "spmv_ellr": "fixed ELL-R"}
_GROUPS = ("spmv", "spmm", "sddmm", "attention", "public", "held")
_SIZES = {"raw": "raw size", "collapsed": "collapsed", "searched": "recorded, which every strategy searches"}
_OURS = {
    "flat": "ours, flat",
    "hierarchy": "with the tree",
    "pruning": "and pruning by the cost model",
    "cold": "and the specs' defaults: **cold start**",
    "warm": "and the nearest records: **warm start**",
}
_NAMED_RIVALS = {"opentuner": "OpenTuner", "genetic_algorithm": "`genetic_algorithm`", "random_sample": "random search"}


def first_call(lines: Lines) -> str:
    rows = []
    for op, group in grouped(lines, lambda line: line["op"]).items():
        times = [line["setup_ms"] for line in group]
        figures = (statistics.median(times), max(times), group[0]["new_process_ms"])
        rows.append([OPERATIONS.get(op, op), *map(rounded, figures)])
    return table(["", "median", "worst", "the first of a process"], rows)


def cold(lines: Lines) -> str:
    names = {"spmm": "`A @ X`, width 128", "solve": "a CG solve", "gat_step": "a GAT's training step"}
    fields = ("first_ms", "longest_later_ms", "usual_ms")
    rows = ([names[line["job"]], *(rounded(line[each]) for each in fields)] for line in lines)
    return table(["", "the first call", "the longest later one", "the median"], rows)


def online(lines: Lines) -> str:
    rows = []
    for searched, group in grouped(lines, lambda line: line["searched"]).items():
        ratios = [[line["online_ms"][tenth] / line["rival_ms"][tenth] for line in group] for tenth in _TENTHS]
        ahead = f"{sum(each < 1 for each in ratios[-1])} of {len(group)}"
        rival = _FIXED.get(searched, "cuSPARSE's best SpMM, width 128")
        rows.append([rival, *(f"{mean(each):.2f}" for each in ratios), ahead, f"{max(ratios[-1]):.2f}"])
    return table(["against", "after 100 calls", "300", "500", "1,000", "ahead at the end", "worst"], rows)


def search(lines: Lines) -> str:
    def title(line: Line) -> str:
        op = line["group"].partition(" ")[0]
        return OPERATIONS.get(op, op) if "raw" in line else line["group"]

    groups = grouped(sorted(lines, key=lambda line: _GROUPS.index(line["group"].partition(" ")[0])), title).values()
    trials = [
        {
            name: mean(line["median_evaluations"] for line in own)
            for name, own in grouped(each, lambda line: line["strategy"]).items()
        }
        for each in groups
    ]
    spaces = [{line["space"]: line for line in each}.values() for each in groups]
    rows = [
        [name, *(f"{mean(sizes):,.0f}" if (sizes := [s[field] for s in each if field in s]) else "" for each in spaces)]
        for field, name in _SIZES.items()
    ]
    for strategy, name in (_OURS | _NAMED_RIVALS).items():
        rows.append([name, *(f"{each[strategy]:.1f}" if strategy in each else "" for each in trials)])
    theirs = ([(count, name) for name, count in each.items() if name not in (*_OURS, "opentuner")] for each in trials)
    rows.append(["Kernel Tuner's best", *("{:.1f}, `{}`".format(*min(each)) if each else "" for each in theirs)])
    return table(["", *(title(each[0]) for each in groups)], rows)
