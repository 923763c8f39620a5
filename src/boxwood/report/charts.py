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

MOST_POINTS = 300  # of one line
MOST_DOTS = 3000  # of one chart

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
    title: str
    limits: tuple[float, float] | None = None
    log: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Series:
    number: int  # from 0, the most important first; its place in the page's legend
    x: Values
    y: Values
    marked: tuple[float, float] | None = None  # a point of a line that gets a dot


def colour(number: int) -> str:
    """More colours than these cannot be told apart, so later series are grey."""
    return _COLOURS[number] if number < len(_COLOURS) else _GREY


def line_chart(name: str, lines: Sequence[Series], x: Axis, y: Axis) -> Markup:
    """`name` sets this chart's ids apart from those of others on the page."""
    with matplotlib.style.context(["default", STYLE]):
        axes = Figure((5.4, 3.9)).add_subplot()
        for line in reversed(lines):
            rows = _evenly(len(line.x), MOST_POINTS)
            ink, gid = colour(line.number), f"series-{name}-{line.number}"
            axes.plot(line.x[rows], line.y[rows], c=ink, lw=0.8 if ink == _GREY else 1.7, gid=gid)
            if line.marked:
                size = 4 if ink == _GREY else 7
                axes.plot(*line.marked, "o", c=ink, mec="white", ms=size, gid=f"dot-{gid}")
        return _svg(axes, x, y)


def dot_chart(name: str, clouds: Sequence[Series], x: Axis, y: Axis) -> Markup:
    """Large clouds are thinned evenly, to about MOST_DOTS in all."""
    with matplotlib.style.context(["default", STYLE]):
        axes = Figure((5.4, 3.9)).add_subplot()
        total = sum(len(cloud.x) for cloud in clouds)
        for cloud in sorted(clouds, key=lambda cloud: colour(cloud.number) != _GREY):
            rows = _evenly(len(cloud.x), max(20, MOST_DOTS * len(cloud.x) // max(total, 1)))
            ink, gid = colour(cloud.number), f"series-{name}-{cloud.number}"
            axes.plot(cloud.x[rows], cloud.y[rows], "o", c=ink, ms=4, mew=0, alpha=0.6, gid=gid)
        return _svg(axes, x, y)


def training_charts(curve: Sequence[Sequence[float | None]], score_name: str) -> dict[str, Markup]:
    """The loss and the validation score, from rows of step, loss and score. No rows give none."""
    if not curve:
        return {}
    steps, losses, scores = np.array(curve, float).T
    scored, best = ~np.isnan(scores), np.nanargmax(scores)
    along = Axis("Step", (0, 1.03 * steps[-1] + 1))
    score = Series(0, steps[scored], scores[scored], (steps[best], scores[best]))
    return {
        "loss": line_chart("loss", [Series(0, steps, losses)], along, Axis("Loss")),
        "score": line_chart("score", [score], along, Axis(score_name, (0, 1.02))),
    }


def _evenly(length: int, most: int) -> NDArray[np.intp]:
    return np.linspace(0, length - 1, min(length, most)).round().astype(np.intp)


def set_axes(axes: Axes, x: Axis, y: Axis) -> None:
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
