"""The tables of docs/energy.md, from the energy study's lines. It needs no GPU."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from autotune_lib.campaign.summary import table
from autotune_lib.search.contenders import evaluations, hierarchical
from autotune_lib.search.recorded import Recorded
from autotune_lib.search.tree import Tree, guess_family
from benchmarks.left_out import Line
from benchmarks.search import SEEDS


def _grouped(lines: Sequence[Line], *fields: str) -> dict[str, dict[str, Line]]:
    groups: dict[str, dict[str, Line]] = defaultdict(dict)
    for line in lines:
        if all(field in line for field in fields) and line["selector"] != "repeat":
            groups[", ".join(line[field] for field in fields)][line["selector"]] = line
    return groups


def _trials(fastest: Line) -> float:
    """Those that the hierarchical search needs to come within 5% of the least time, replayed."""
    rows = fastest["all_times_us"]
    family = guess_family("all", [dict(zip(fastest["parameters"], row, strict=False)) for row in rows])
    recorded = Recorded(Tree([family]), [row[-1] or math.inf for row in rows])
    return statistics.median(evaluations(recorded, hierarchical(recorded), SEEDS))


def _kernels(lines: Sequence[Line]) -> list[str]:
    rows, speeds, gains, excesses = [], [], [], []
    for name, by in _grouped(lines, "kernel", "dtype").items():
        energy, fastest = {selector: line["energy_uj"] for selector, line in by.items()}, by["fastest"]
        gains.append(energy["default"] / energy["eatss"])
        excesses.append(energy["eatss"] / energy["search"])
        picks = (
            f"{energy[s] / 1e3:.1f} {[*by[s]['parameters'].values()]}"
            for s in ("default", "eatss", "fastest", "search")
        )
        rows.append([name, *picks, f"{gains[-1]:.2f}", f"{excesses[-1]:.3f}", f"{by['eatss']['solve_s']:.1f}"])
        vendor = next((line for selector, line in by.items() if selector.startswith("cublas")), None)
        copy_us = fastest["operand_bytes"] / fastest["copy_gb_s"] / 1e3
        peer, peer_us = ("cuBLAS", vendor["time_us"]) if vendor else ("a copy", copy_us)
        share = f"{peer_us / fastest['time_us']:.0%} of {peer}"
        over = [f"{by[selector]['time_us'] / fastest['time_us']:.2f}" for selector in ("default", "untuned")]
        stock = by["cross_check"].get("stock_energy_uj", math.nan) / energy["cross_check"]
        trials = f"{_trials(fastest):g} of {len(fastest['all_times_us'])}"
        speeds.append([name, f"{fastest['time_us']:.0f}", share, *over, trials, f"{stock:.3f}"])
    header = ("mJ, measured", "default", "eatss", "fastest", "search", "default/eatss", "eatss/search", "solve_s")
    medians = [f"medians: {statistics.median(gains):.2f} and {statistics.median(excesses):.3f}"] if gains else []
    second = ("fastest", "time_us", "speed", "over default", "over untuned", "trials, replayed", "stock/ours")
    return [*table(header, rows), *medians, "", *table(second, speeds)]


def _sparse(lines: Sequence[Line]) -> list[str]:
    rows, gains = [], defaultdict(list)
    for name, by in _grouped(lines, "matrix", "case").items():
        ours, vendor = by["search"]["energy_uj"], by["cusparse"]["energy_uj"]
        rows.append(
            [
                name,
                f"{by['fastest']['energy_uj'] / 1e3:.2f}",
                f"{ours / 1e3:.2f}",
                f"{vendor / 1e3:.2f}",
                f"{vendor / ours:.2f}",
            ]
        )
        gains[by["search"]["case"]].append(vendor / ours)
    means = [f"{case}: {statistics.geometric_mean(each):.2f}, worst {min(each):.2f}" for case, each in gains.items()]
    return [*table(("mJ, measured", "fastest", "search", "cuSPARSE", "cuSPARSE/search"), rows), *means]


def _repeats(lines: Sequence[Line]) -> list[str]:
    gaps = sorted({abs(line["energy_uj"] / line["earlier_uj"] - 1) for line in lines if "earlier_uj" in line})
    found = [f"two readings of a pick differ by {statistics.median(gaps):.1%}, at most {gaps[-1]:.1%}"] if gaps else []
    if short := [line for line in lines if line["selector"] == "repeat"]:
        energies = [line["energy_uj"] for line in short]
        found.append(
            f"{len(short)} readings at {short[0]['time_us']:.1f} us span {max(energies) / min(energies) - 1:.1%}"
        )
    return found


def summarise(lines: Sequence[Line]) -> str:
    return "\n".join([*_kernels(lines), "", *_sparse(lines), "", *_repeats(lines)])
