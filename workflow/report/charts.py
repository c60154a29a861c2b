"""Charts as geometry. The macros in charts.jinja draw them, and do all the escaping."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import jinja2

from oofstack.report.scales import Scale

WIDTH = 460
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c564b", "#7a5cc6")
GREY = "#999999"
LETTER = 6.6
"""The width of a label's average character."""


@dataclass(frozen=True)
class Chart:
    macro: str
    title: str
    width: float
    height: float
    parts: dict[str, Any]


class Series(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    style: Literal["line", "marked", "dots", "guide"] = "line"


class Bar(NamedTuple):
    name: str
    value: float
    text: str
    interval: tuple[float, float] | None = None


@cache
def templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("oofstack.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["short"] = shorten
    return environment


def shorten(text: str, most: int) -> str:
    """Cut in the middle, since names that begin alike tend to differ at the end."""
    return text if len(text) <= most else f"{text[: most - 1 - most // 3]}…{text[-(most // 3) :]}"


def plot(title: str, x_title: str, y_title: str, series: Sequence[Series], x_labels: Sequence[str] = ()) -> Chart:
    """Lines and dots. With `x_labels`, x counts positions among them."""
    points = [[(x, y) for x, y in zip(one.x, one.y, strict=True) if y is not None] for one in series]
    across = Scale.around((x for own in points for x, _ in own), 62, WIDTH - 14)
    up = Scale.around((y for own in points for _, y in own), 206, 8)
    colours = iter(COLOURS)
    drawn = [
        (one, GREY if one.style == "guide" else next(colours), [(across(x), up(y)) for x, y in own])
        for one, own in zip(series, points, strict=True)
    ]
    places = sorted({(len(x_labels) - 1) * eighth // 8 for eighth in (1, 3, 5, 7)}) if x_labels else []
    labelled = [(across(at), shorten(x_labels[at], 12)) for at in places]
    legend, left, top = [], 10.0, 262
    for one, colour, _ in drawn:
        if one.name:
            room = 32 + LETTER * min(len(one.name), 28)
            left, top = (10.0, top + 16) if left + room > WIDTH else (left, top)
            legend.append((left, top, colour, one.name))
            left += room
    axes = {"across": across, "up": up, "x_ticks": labelled or across.ticks(), "x_title": x_title, "y_title": y_title}
    return Chart("plot", title, WIDTH, top + 8 if legend else 250, {**axes, "series": drawn, "legend": legend})


def bars(title: str, rows: Sequence[Bar], reach: float = 0) -> Chart:
    """A bar from zero for each row, or a dot within its interval. The scale runs at least to `reach`."""
    left = 12 + LETTER * min(max((len(row.name) for row in rows), default=0), 30)
    right = WIDTH - 8 - LETTER * max((len(row.text) for row in rows), default=0)
    across = Scale.around([0, reach, *(end for row in rows for end in (row.value, *(row.interval or ())))], left, right)
    return Chart("bars", title, WIDTH, 20 * len(rows) + 4, {"rows": rows, "across": across, "colours": COLOURS})


def heat_map(
    title: str, names: Sequence[str], shades: Sequence[Sequence[float]], texts: Sequence[Sequence[str]]
) -> Chart:
    """A square table with the same names on both sides. Shades run from 0 to 1."""
    longest = LETTER * min(max(map(len, names)), 22)
    needed = max(10 + LETTER * max(len(text) for row in texts for text in row), 32)
    cell = max(min((WIDTH - 1.7 * longest - 16) / len(names), 56), needed)
    slanted = longest > cell - 4
    left, top, height = longest + 12, 0.72 * longest + 20 if slanted else 20, min(cell, 28 if len(names) > 8 else 40)
    parts = {"names": names, "shades": shades, "texts": texts, "left": left, "top": top, "slanted": slanted}
    width = max(left + cell * len(names) + 0.7 * longest * slanted + 2, WIDTH)
    return Chart(
        "heat", title, width, top + height * len(names) + 2, {**parts, "cell": (round(cell, 1), round(height))}
    )
