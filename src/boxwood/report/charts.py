"""Charts as inline SVG.

Users' names never pass through Matplotlib, which lacks most scripts and gives `$` and `_` meanings
of its own. A series is known by its number, and the page writes the legend.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from numpy.typing import NDArray

Values = NDArray[np.float64]

MAX_LINE_POINTS = 300
MAX_DOTS = 3000  # of one chart

_COLOURS = ("#0b6e99", "#d9730d", "#1a8754", "#c2367a", "#6f4bc4", "#b39100", "#14a8b8", "#8a5233")
_GREY = "#b4bcb8"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "boxwood",  # the same chart gives the same bytes
    "font.size": 9.5,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e9ecea",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.major.pad": 6,
}


@dataclass(frozen=True, slots=True)
class Axis:
    """An axis's title, range and scale."""

    title: str
    limits: tuple[float, float] | None = None
    log: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Series:
    """One line or set of dots, as (N,) coordinates."""

    number: int  # from 0, the most important first; its place in the page's legend
    x: Values
    y: Values
    marked: tuple[float, float] | None = None  # a point to mark with a dot


def colour(number: int) -> str:
    """The CSS colour of a series. After the eighth, colours are too alike, so the rest are grey."""
    return _COLOURS[number] if number < len(_COLOURS) else _GREY


def line_chart(name: str, lines: Sequence[Series], x: Axis, y: Axis) -> Markup:
    """Draw lines as SVG. `name` keeps this chart's ids apart from others on the page."""
    with matplotlib.style.context(["default", STYLE]):
        axes = Figure((5.4, 3.9)).add_subplot()
        for line in reversed(lines):
            rows = _even_indices(len(line.x), MAX_LINE_POINTS)
            stroke, gid = colour(line.number), f"series-{name}-{line.number}"
            width, dot_size = (0.8, 4) if stroke == _GREY else (1.7, 7)
            axes.plot(line.x[rows], line.y[rows], c=stroke, lw=width, gid=gid)
            if line.marked:
                axes.plot(*line.marked, "o", c=stroke, mec="white", ms=dot_size, gid=f"dot-{gid}")
        return _svg(axes, x, y)


def dot_chart(name: str, series: Sequence[Series], x: Axis, y: Axis) -> Markup:
    """Draw a scatter plot as SVG, thinned evenly to about MAX_DOTS in all."""
    with matplotlib.style.context(["default", STYLE]):
        axes = Figure((5.4, 3.9)).add_subplot()
        total = sum(len(one.x) for one in series)
        for one in sorted(series, key=lambda one: colour(one.number) != _GREY):
            rows = _even_indices(len(one.x), max(20, MAX_DOTS * len(one.x) // max(total, 1)))
            fill, gid = colour(one.number), f"series-{name}-{one.number}"
            axes.plot(one.x[rows], one.y[rows], "o", c=fill, ms=4, mew=0, alpha=0.6, gid=gid)
        return _svg(axes, x, y)


def training_charts(curve: Sequence[Sequence[float | None]], score_name: str) -> dict[str, Markup]:
    """The loss and the validation score, from rows of step, loss and score. No rows give none."""
    if not curve:
        return {}
    steps, losses, scores = np.array(curve, float).T
    scored, best = ~np.isnan(scores), np.nanargmax(scores)
    step_axis = Axis("Step", (0, 1.03 * steps[-1] + 1))
    score = Series(0, steps[scored], scores[scored], (steps[best], scores[best]))
    return {
        "loss": line_chart("loss", [Series(0, steps, losses)], step_axis, Axis("Loss")),
        "score": line_chart("score", [score], step_axis, Axis(score_name, (0, 1.02))),
    }


def _even_indices(length: int, limit: int) -> NDArray[np.intp]:
    return np.linspace(0, length - 1, min(length, limit)).round().astype(np.intp)


def set_axes(axes: Axes, x: Axis, y: Axis) -> None:
    """Set titles, ranges and scales, with plain numbers as the ticks of a log axis."""
    axes.set(xlabel=x.title, xscale="log" if x.log else "linear")
    axes.set(ylabel=y.title, yscale="log" if y.log else "linear")
    axes.set(xlim=x.limits, ylim=y.limits)
    for wanted, axis in ((x, axes.xaxis), (y, axes.yaxis)):
        if wanted.log:
            low, high = axis.get_view_interval()
            steps = (1, 2, 5) if high > 20 * low else (1, 1.5, 2, 3, 5, 7)
            axis.set_major_locator(LogLocator(subs=(1,) if high > 2000 * low else steps))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axis.set_minor_locator(NullLocator())


def _svg(axes: Axes, x: Axis, y: Axis) -> Markup:
    set_axes(axes, x, y)
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.subplots_adjust(0.115, 0.125, 0.975, 0.98)
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def legend(names: Sequence[str]) -> list[dict[str, str]]:
    """The entries of a page's legend, for series that are numbered in this order."""
    return [{"name": name, "colour": colour(number)} for number, name in enumerate(names)]
