"""The tables of the loop nests."""

import statistics

from benchmarks.tables.markdown import Lines, gain, mean, table

_SAVINGS = (("shortlist", "default"), ("search", "shortlist"))


def gains(lines: Lines, ours: str = "time_ms", theirs: str = "ppcg_ms") -> list[float]:
    return [line[theirs] / line[ours] for line in lines if line[theirs] and line[ours]]


def nest_means(lines: Lines) -> str:
    pairs = {
        "time, against PPCG": ("time_ms", "ppcg_ms"),
        "joules, against PPCG": ("energy_j", "ppcg_energy_j"),
    }
    found = {name: gains(lines, *pair) for name, pair in pairs.items()}
    rows = (
        [name, len(each), *map(gain, (mean(each), statistics.median(each), min(each)))]
        for name, each in found.items()
        if each
    )
    return table(["gain in", "kernels", "geometric mean", "median", "worst"], rows)


def nests(lines: Lines) -> str:
    def both(ours: float | None, theirs: float | None) -> str:
        return " / ".join(f"{each:,.0f}" if each >= 100 else f"{each:.3g}" for each in (ours, theirs) if each)

    rows = (
        [
            *(line["kernel"], line["size"], both(line["time_ms"], line["ppcg_ms"])),
            *("".join(map(gain, gains([line]))), both(line["energy_j"], line["ppcg_energy_j"])),
        ]
        for line in lines
    )
    return table(["kernel", "sizes", "milliseconds", "gain", "joules"], rows)


def shortlists(lines: Lines) -> str:
    saved, excess = (gains(lines, *(f"{each}_energy_j" for each in pair)) for pair in _SAVINGS)
    rows = [
        [
            line["kernel"],
            *(f"{line[f'{each}_energy_j']:.3g}" for each in ("default", "shortlist", "search")),
            f"{line['shortlist_trials']} / {line['search_trials']}",
            gain(own),
            f"{over:.3f}",
        ]
        for line, own, over in zip(lines, saved, excess, strict=True)
    ]
    rows.append(["median", *[""] * 4, gain(statistics.median(saved)), f"{statistics.median(excess):.3f}"])
    return table(
        [
            "kernel",
            "tiles of 32",
            "shortlist",
            "search",
            "trials of those two",
            "the shortlist's gain per watt",
            "shortlist over search",
        ],
        rows,
    )
