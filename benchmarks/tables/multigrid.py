"""The tables of multigrid."""

from benchmarks.tables.markdown import Line, Lines, gain, mean, pair, rounded, table


def _of_auto(line: Line) -> float:
    return line["auto_ms"] / min(line["amg_ms"], line["jacobi_ms"])


def times(lines: Lines) -> str:
    rows = (
        [
            *(line["matrix"], line["steps"], pair(line["amg_ms"], line["jacobi_ms"])),
            *(gain(line["jacobi_ms"] / line["amg_ms"]), pair(line["solve_ms"], line["further_jacobi_ms"])),
            *(gain(line["further_jacobi_ms"] / line["solve_ms"]), rounded(line["setup_ms"])),
        ]
        for line in lines
    )
    return table(["system", "steps", "with set-up", "gain", "a further solve", "gain", "set-up alone"], rows)


def costs(lines: Lines) -> str:
    def joules(line: Line) -> str:
        return " / ".join(f"{line[f'{each}_energy_j']:.3g}" for each in ("amg", "solve", "jacobi"))

    def ratios(line: Line) -> list[float]:
        return [line["peak_mb"] / line["matrix_mb"], _of_auto(line), line["diagonal_ms"] / line["jacobi_ms"]]

    rows = [[line["matrix"], joules(line), *map(rounded, ratios(line))] for line in lines]
    rows.append(["geometric mean", "", *(rounded(mean(each)) for each in zip(*map(ratios, lines), strict=True))])
    names = "joules: with set-up / further / Jacobi", "peak memory over the matrix's", "`auto` over the better"
    return table(["system", *names, "a diagonal `M` over `jacobi`"], rows)


def steps(lines: Lines) -> str:
    rows = (
        [each["matrix"], each["steps"], each["pyamg_steps"], rounded(each["steps"] / each["pyamg_steps"])]
        for each in lines
    )
    return table(["system", "our steps", f"PyAMG {lines[0]['pyamg']}'s", "ratio"], rows)
