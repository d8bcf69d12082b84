"""SVG charts. A point is labelled where there is room, and always when the pointer rests on it."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from autotune_lib.campaign.report.markup import tag

OURS, THEIRS, LOSS, _GRID, _INK = "#1f6fb2", "#7a7a7a", "#c8372d", "#e2e2e2", "#222"
_LETTER_WIDTH, _LINE_HEIGHT, _LONGEST_LABEL = 5.6, 11, 32  # of labels: two sizes in pixels, and one in letters


class Point(NamedTuple):
    x: float
    y: float
    label: str = ""
    colour: str = OURS


class _Axis:
    """A logarithmic axis from the pixel `start` to the pixel `end`."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        low, high = math.log(min(values)), math.log(max(values))
        margin = 0.06 * (high - low) + 0.02
        self._low, self._high, self._start, self._end = low - margin, high + margin, start, end

    def __call__(self, value: float) -> float:
        return self._start + (self._end - self._start) * (math.log(value) - self._low) / (self._high - self._low)

    def ticks(self) -> list[float]:
        low, high = math.exp(self._low), math.exp(self._high)
        if high / low < 4:
            step = next(
                s * 10**power for power in range(-6, 15) for s in (1, 2, 5) if (high - low) / (s * 10**power) < 5
            )
            return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
        steps = (1, 2, 5) if high / low < 300 else (1,)
        return [tick for power in range(-3, 12) for step in steps if low <= (tick := step * 10**power) <= high]


def _svg(width: int, height: int, title: str, parts: Sequence[Element]) -> Element:
    style = {"font_family": "sans-serif", "font_size": 12, "fill": _INK, "role": "img", "aria_label": title}
    size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
    return tag("svg", tag("rect", width=width, height=height, fill="#fff"), *parts, **size, **style)


def _dot(x: float, y: float, label: str, colour: str) -> Element:
    return tag("circle", tag("title", label), cx=x, cy=y, r=3.5, fill=colour, fill_opacity="0.6")


def _labels(points: Sequence[Point], left: float, right: float) -> Iterator[Element]:
    """Writes each label above its point, which is in pixels, unless it would cover that of a point further out."""
    middle = [statistics.median(each) for each in zip(*((point.x, point.y) for point in points), strict=True)]
    taken: list[tuple[float, float, float]] = []
    for point in sorted(points, key=lambda point: -math.dist(point[:2], middle)):
        text = point.label.partition(" (")[0]
        text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
        half = _LETTER_WIDTH * len(text) / 2 + 3
        x, y = min(max(point.x, left + half), right - half), point.y - 7
        if not any(abs(x - at) < half + other and abs(y - level) < _LINE_HEIGHT for at, level, other in taken):
            taken.append((x, y, half))
            yield tag("text", text, x=x, y=y, text_anchor="middle", font_size=10, fill="#555")


def strips(groups: Mapping[str, Mapping[str, float]], title: str) -> Element:
    """A row of speed-ups for each group, with their geometric mean and the least."""
    left, right, step = 20 + 7 * max(map(len, groups)), 130, 32
    width, bottom = left + 480 + right, 28 + step * len(groups)
    x = _Axis([1, 2, *(gain for gains in groups.values() for gain in gains.values())], left, width - right)
    parts = [tag("text", "mean (worst)", x=width - right + 14, y=18)]
    for tick in x.ticks():
        parts.append(tag("line", x1=x(tick), x2=x(tick), y1=24, y2=bottom, stroke=_INK if tick == 1 else _GRID))
        parts.append(tag("text", f"{tick:g}x", x=x(tick), y=bottom + 15, text_anchor="middle"))
    for row, (name, gains) in enumerate(groups.items()):
        y, mean, worst = 44 + step * row, statistics.geometric_mean(gains.values()), min(gains.values())
        parts.append(tag("text", name, x=left - 10, y=y + 4, text_anchor="end"))
        parts += [_dot(x(gain), y, f"{key}: {gain:.2f}x", LOSS if gain < 1 else OURS) for key, gain in gains.items()]
        parts += _labels([Point(x(gain), y, key) for key, gain in gains.items()], left, width - right)
        parts.append(tag("line", x1=x(mean), x2=x(mean), y1=y - 5, y2=y + 9, stroke=_INK, stroke_width=2))
        parts.append(tag("text", f"{mean:.2f}x ({worst:.2f}x)", x=width - right + 14, y=y + 4))
    parts.append(tag("text", title, x=width / 2, y=bottom + 35, text_anchor="middle"))
    return _svg(width, bottom + 45, title, parts)


def plot(
    points: Sequence[Point], lines: Sequence[Sequence[Point]], x_name: str, y_name: str, width: int = 320
) -> Element:
    """A log-log plot of points and lines. Each line has the colour of its first point."""
    height, left, every = width * 5 // 12 + 80, 62, [*points, *(point for line in lines for point in line)]
    x, y = _Axis([p.x for p in every], left, width - 14), _Axis([p.y for p in every], bottom := height - 38, 16)
    parts = [
        tag("text", x_name, x=(left + width) / 2, y=height - 5, text_anchor="middle"),
        tag("text", y_name, transform=f"translate(12 {bottom // 2}) rotate(-90)", text_anchor="middle"),
    ]
    for tick in x.ticks():
        parts.append(tag("line", x1=x(tick), x2=x(tick), y1=8, y2=bottom, stroke=_GRID))
        parts.append(tag("text", f"{tick:g}", x=x(tick), y=bottom + 14, text_anchor="middle"))
    for tick in y.ticks():
        parts.append(tag("line", x1=left, x2=width - 14, y1=y(tick), y2=y(tick), stroke=_GRID))
        parts.append(tag("text", f"{tick:g}", x=left - 4, y=y(tick) + 4, text_anchor="end"))
    for line in lines:
        path = " ".join(f"{x(p.x):.1f},{y(p.y):.1f}" for p in line)
        parts.append(tag("polyline", points=path, fill="none", stroke=line[0].colour, stroke_width=2))
    parts += [_dot(x(p.x), y(p.y), p.label, p.colour) for p in points]
    parts += _labels([Point(x(p.x), y(p.y), p.label) for p in points], left, width)
    return _svg(width, height, f"{y_name} against {x_name}", parts)
