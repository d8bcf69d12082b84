"""The tables of training steps and mini-batches."""

from benchmarks.tables.markdown import Line, Lines, gain, grouped, mean, pair, rounded, table

_MODELS = {"gcn": "GCN", "sage": "GraphSAGE", "gat": "GAT", "transformer": "transformer", "gin": "GIN"}
_FASTEST = "fastest"


def gains(lines: Lines, peer: str = "peer_ms") -> list[float]:
    return [line[peer] / line["time_ms"] for line in lines if line[peer] and line["time_ms"]]


def _times(line: Line) -> str:
    return pair(line["time_ms"], line["peer_ms"]) if line["time_ms"] else ""


def _joules(line: Line) -> str:
    return pair(line["energy_j"], line.get("peer_energy_j")) if line.get("energy_j") else ""


def step_means(lines: Lines) -> str:
    rows = []
    for mode, group in grouped((line for line in lines if line["mode"] != _FASTEST), lambda line: line["mode"]).items():
        if found := gains(group):
            of_models = (gains([line for line in group if line["model"] == model]) for model in list(_MODELS)[:4])
            means = (gain(mean(each)) if each else "" for each in of_models)
            rows.append([mode, len(found), gain(mean(found)), gain(min(found)), *means])
    return table(["mode", "cases", "gain", "worst", *list(_MODELS.values())[:4]], rows)


def steps(lines: Lines) -> str:
    small = sorted((line for line in lines if line["mode"] != _FASTEST), key=lambda line: line["nnz"])
    cases = grouped(small, lambda line: (line["graph"], _MODELS[line["model"]]))
    rows = ([*case, *map(_times, group), _joules(group[-1])] for case, group in cases.items())
    return table(["graph", "model", *dict.fromkeys(line["mode"] for line in small), "joules, captured"], rows)


def large_steps(lines: Lines) -> str:
    rows = (
        [line["graph"], _MODELS[line["model"]], _times(line), "".join(map(gain, gains([line]))), _joules(line)]
        for line in lines
        if line["mode"] == _FASTEST
    )
    return table(["graph", "model", "milliseconds", "gain", "joules"], rows)


def messages(lines: Lines) -> str:
    cases = grouped(lines, lambda line: (line["graph"], line["model"]))
    modes = list(grouped(lines, lambda line: line["mode"]).values())
    rows = [[*case, *map(_times, both), pair(*_gigabytes(both[0]))] for case, both in cases.items()]
    savings = [theirs / ours for ours, theirs in map(_gigabytes, modes[0]) if ours and theirs]
    for name, summary in (("mean gain", mean), ("worst", min)):
        rows.append([name, "", *(gain(summary(each)) for each in (*map(gains, modes), savings))])
    return table(["graph", "layer", "eager", "captured", "peak GB, eager"], rows)


def _gigabytes(line: Line) -> list[float]:
    return [line.get(each, 0) / 1e3 for each in ("peak_mb", "peer_peak_mb")]


def batches(lines: Lines) -> str:
    rows = []
    for (kind, model), group in grouped(lines, lambda line: (line["batches"], _MODELS[line["model"]])).items():
        peer, padded = group[0]["peer_ms"], group[0]["padded_peer_ms"]
        ours = (f"{rounded(line['time_ms'])}, {gain(peer / line['time_ms'])}" for line in group)
        rows.append([kind, f"{group[0]['nnz']:,}", model, rounded(peer), *ours, rounded(padded)])
    modes = ["accelerated", "and graphed", "and compiled"]
    return table(["batches", "edges", "model", "PyG", *modes, "PyG, compiled and padded by hand"], rows)
