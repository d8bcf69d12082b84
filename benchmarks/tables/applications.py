"""The tables of solves and PageRank."""

from benchmarks.tables.markdown import Line, Lines, gain, grouped, matrix_title, mean, over_peer, pair, rounded, table

_SOLVERS = {"cg": "CG", "minres": "MINRES", "bicgstab": "BiCGSTAB", "gmres": "GMRES"}
SMALL_SYSTEM = 2_000_000  # entries


def pagerank(lines: Lines) -> str:
    rows = (
        [
            matrix_title(line["matrix"]),
            line["steps"],
            rounded(line["peer_ms"]),
            *(f"{rounded(line[name])}, {gain(line['peer_ms'] / line[name])}" for name in ("time_ms", "solve_ms")),
        ]
        for line in lines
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
                [title, systems, len(group), gain(mean(map(over_peer, group))), gain(mean(rivals)) if rivals else ""]
            )
    return table(["solver", "systems", "number", "gain", "over a graph"], rows)


def solves(lines: Lines) -> str:
    rows = []
    for line in sorted(lines, key=lambda line: list(_SOLVERS).index(line["solver"])):
        coefficients = "" if line["coefficients"] == "its own" else f", {line['coefficients'].partition(',')[0]}"
        rows.append(
            [
                *(_SOLVERS[line["solver"]], matrix_title(line["matrix"]) + coefficients, f"{line['steps']:,}"),
                *(pair(line["time_ms"], line["peer_ms"]), gain(over_peer(line))),
                gain(line["peer_short_ms"] / line["short_ms"]),
                gain(line["graph_peer_ms"] / line["time_ms"]) if "graph_peer_ms" in line else "",
                pair(line["energy_j"], line["peer_energy_j"]),
            ]
        )
    return table(["solver", "matrix", "steps", "milliseconds", "gain", "20 steps", "over a graph", "joules"], rows)
