"""The tables of docs/applications.md."""

from benchmarks.tables.markdown import Line, Lines, gain, grouped, matrix_title, mean, pair, rounded, table

_MODELS = {
    **{"gcn": "GCN", "sage": "GraphSAGE, mean", "sage_max": "GraphSAGE, max"},
    **{"gat": "GAT", "gatv2": "GATv2", "transformer": "transformer"},
}
_SOLVERS = {"cg": "CG", "minres": "MINRES", "bicgstab": "BiCGSTAB", "gmres": "GMRES"}
SMALL_SYSTEM = 2_000_000  # entries


def _gain(line: Line) -> float:
    return line["peer_ms"] / line["time_ms"]


def training_means(lines: Lines) -> str:
    rows = []
    for model, title in _MODELS.items():
        if both := [line for line in lines if line["model"] == model and line["peer"] and line["mode"]]:
            pairs = ([(line[name], line[f"peer_{name}"]) for line in both] for name in ("peak_mb", "energy_j"))
            shares = ([ours / theirs for ours, theirs in each if ours and theirs] for each in pairs)
            gains = list(map(_gain, both))
            costs = (f"{mean(each):.2f}" if each else "" for each in shares)
            rows.append([title, len(both), gain(mean(gains)), gain(min(gains)), *costs])
    return table(["model", "graphs", "gain", "worst", "peak memory", "joules"], rows)


def training_steps(lines: Lines) -> str:
    rows = []
    for graph, group in grouped(sorted(lines, key=lambda line: line["nnz"]), lambda line: line["graph"]).items():
        cells = {line["model"]: pair(line["time_ms"], line["peer_ms"]) for line in group if line["mode"]}
        rows.append([graph, *(cells.get(model, "") for model in _MODELS)])
    return table(["graph", *_MODELS.values()], rows)


def passes(lines: Lines) -> str:
    cases = grouped(lines, lambda line: (line["op"], f"{line['heads']} x {line['width']}", line["dtype"]))
    graphs = dict.fromkeys(line["graph"] for line in lines)
    rows = (
        [*key, *(f"{line['time_us'] / 1e3:.2f} ({rounded(line['time_us'] / line['spmm_us'])})" for line in group)]
        for key, group in cases.items()
    )
    return table(["operation", "heads x width", "type", *graphs], rows)


def minibatches(lines: Lines) -> str:
    rows = []
    for line in sorted((line for line in lines if "batches" in line), key=lambda line: (line["nnz"], line["app"])):
        kind, _, model = line["app"].rpartition("_")
        batches = f"sampled: {matrix_title(line['matrix'])}" if kind == "minibatch" else "small graphs"
        code, times = "our kernels" if line["on_our_kernels"] else "torch's", pair(line["time_ms"], line["peer_ms"])
        rows.append([batches, f"{line['nnz']:,}", _MODELS[model], code, times, gain(_gain(line))])
    return table(["batches", "edges in each", "model", "runs on", "our milliseconds / PyG's", "gain"], rows)


def pagerank(lines: Lines) -> str:
    rows = (
        [
            matrix_title(line["matrix"]),
            line["steps"],
            rounded(line["peer_ms"]),
            *(f"{rounded(line[name])}, {gain(line['peer_ms'] / line[name])}" for name in ("time_ms", "solve_ms")),
        ]
        for line in lines
        if line["app"] == "pagerank"
    )
    return table(["matrix", "steps", "CuPy", "ours, with set-up", "on a reused matrix"], rows)


def solve_means(lines: Lines) -> str:
    def kind(line: Line) -> str:
        return "small" if line["nnz"] <= SMALL_SYSTEM else f"large, {line['coefficients'].partition(',')[0]}"

    rows = []
    for solver, title in _SOLVERS.items():
        for systems, group in grouped((line for line in lines if line["solver"] == solver), kind).items():
            rivals = [line["graph_peer_ms"] / line["time_ms"] for line in group if "graph_peer_ms" in line]
            rows.append(
                [title, systems, len(group), gain(mean(map(_gain, group))), gain(mean(rivals)) if rivals else ""]
            )
    return table(["solver", "systems", "number", "gain", "over a graph"], rows)


def solves(lines: Lines) -> str:
    rows = []
    for line in sorted(lines, key=lambda line: list(_SOLVERS).index(line["solver"])):
        coefficients = "" if line["coefficients"] == "its own" else f", {line['coefficients'].partition(',')[0]}"
        rows.append(
            [
                *(_SOLVERS[line["solver"]], matrix_title(line["matrix"]) + coefficients, f"{line['steps']:,}"),
                *(pair(line["time_ms"], line["peer_ms"]), gain(_gain(line))),
                gain(line["peer_short_ms"] / line["short_ms"]),
                gain(line["graph_peer_ms"] / line["time_ms"]) if "graph_peer_ms" in line else "",
                pair(line["energy_j"], line["peer_energy_j"]),
            ]
        )
    return table(["solver", "matrix", "steps", "milliseconds", "gain", "20 steps", "over a graph", "joules"], rows)
