"""The tables of joules."""

import statistics
from collections.abc import Iterable

from benchmarks.tables.markdown import Line, Lines, gain, grouped, rounded, table

_SELECTORS = ("default", "eatss", "fastest", "search")


def _by_selector(lines: Iterable[Line]) -> dict[str, Line]:
    return {line["selector"]: line for line in lines}


def _kernels(lines: Lines) -> dict[str, dict[str, Line]]:
    picks = (line for line in lines if line["selector"] != "repeat")
    groups = grouped(picks, lambda line: f"{line['kernel'].replace('_', '-')}, `{line['sizes']}`")
    return {name: _by_selector(group) for name, group in groups.items()}


def selectors(lines: Lines) -> str:
    rows, gains, excesses = [], [], []
    for name, by in _kernels(lines).items():
        energy = {selector: by[selector]["energy_uj"] / 1e3 for selector in _SELECTORS}
        gains.append(energy["default"] / energy["eatss"])
        excesses.append(energy["eatss"] / energy["search"])
        rows.append([name, *map(rounded, energy.values()), gain(gains[-1]), f"{excesses[-1]:.3f}"])
    if gains:
        rows.append(["median", *[""] * 4, gain(statistics.median(gains)), f"{statistics.median(excesses):.3f}"])
    return table(
        ["kernel", *(f"`{each}`" for each in _SELECTORS), "gain of `eatss` per watt", "`eatss` over `search`"], rows
    )


def speeds(lines: Lines) -> str:
    rows = []
    for by in _kernels(lines).values():
        fastest, vendor = by["fastest"], next((line for name, line in by.items() if name.startswith("cublas")), None)
        copy_us = fastest["operand_bytes"] / fastest["copy_gb_s"] / 1e3
        peer, peer_us = ("cuBLAS", vendor["time_us"]) if vendor else ("a copy", copy_us)
        stock_uj = by["cross_check"].get("stock_energy_uj")
        rows.append(
            [
                *(fastest["kernel"].replace("_", "-"), rounded(fastest["time_us"])),
                f"{peer_us / fastest['time_us']:.0%} of {peer}",
                *(gain(by[selector]["time_us"] / fastest["time_us"]) for selector in ("default", "untuned")),
                f"{stock_uj / by['cross_check']['energy_uj']:.2f}" if stock_uj else "",
            ]
        )
    return table(
        ["`fastest`", "us", "speed", "over tiles of 32", "over the spec's default", "stock observer over ours"], rows
    )


def repeatability(lines: Lines) -> str:
    rows = []
    if gaps := sorted({abs(line["energy_uj"] / line["earlier_uj"] - 1) for line in lines if "earlier_uj" in line}):
        rows += [["two of one pick, in the median", f"{statistics.median(gaps):.1%}"], ["at most", f"{gaps[-1]:.1%}"]]
    if short := [line for line in lines if line["selector"] == "repeat"]:
        energies = [line["energy_uj"] for line in short]
        rows.append(
            [f"{len(short)} of a kernel of {short[0]['time_us']:.1f} us", f"{max(energies) / min(energies) - 1:.1%}"]
        )
    return table(["readings", "differ by"], rows)
