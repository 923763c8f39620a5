"""The chart of accuracy against latency, as a PNG with a label on each point."""

import itertools
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from boxwood.io.files import OutputKind, atomic_write
from boxwood.report.charts import STYLE, Axis, colour, set_axes

Point = tuple[float, float]  # milliseconds, and a score

_GREY = "#7d8581"
_LABEL_DIRECTIONS = (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)
_LABEL_DISTANCES = 7, 20, 34, 48  # points between a dot and its label
_INCHES, _DPI = (8, 4.6), 110


def _is_scatter(path: Path) -> bool:
    with Image.open(path) as image:
        inches = tuple(round(pixels / _DPI, 1) for pixels in image.size)
        is_same_size = inches == _INCHES and round(image.info["dpi"][0]) == _DPI
        return is_same_size and image.info["Software"].startswith("Matplotlib")


SCATTER = OutputKind("a chart", _is_scatter)


def save_scatter(
    path: Path,
    points: Mapping[str, Point],
    titles: tuple[str, str],
    *,
    others: Collection[str] = (),
    levels: Mapping[str, float] = {},
    limit: float | None = None,
) -> None:
    """Draw the points, the first colour for all but `others`, which are grey.

    Args:
        titles: Of the two axes.
        levels: Scores without a time, drawn as lines across.
        limit: A time to mark with an upright line.
    """
    style: list[Any] = ["default", STYLE, {"text.parse_math": False, "font.size": 10.5}]
    with matplotlib.style.context(style), warnings.catch_warnings(), atomic_write(path) as draft:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(_INCHES, dpi=_DPI, layout="constrained")
        axes = figure.add_subplot(xscale="log")
        for name, point in points.items():
            axes.plot(*point, "o", c=_GREY if name in others else colour(0), zorder=3)
        if limit:
            axes.axvline(limit, c=colour(1), lw=1)
            axes.text(limit, 0.02, " limit", c=colour(1), transform=axes.get_xaxis_transform())
        names = []
        for name, score in levels.items():
            axes.axhline(score, c=_GREY, lw=1, ls="--")
            across = axes.get_yaxis_transform()
            names.append(axes.text(1, score, name, ha="right", va="bottom", transform=across))
        axes.margins(0.16)
        axes.autoscale_view()
        set_axes(axes, Axis(titles[0], axes.get_xlim(), log=True), Axis(titles[1], axes.get_ylim()))
        figure.draw_without_rendering()
        _place_labels(axes, points, [name.get_window_extent() for name in names])
        figure.savefig(draft)


def _place_labels(axes: Axes, points: Mapping[str, Point], taken: list[Bbox]) -> None:
    """Put each label in the nearest free place, with a line to its dot if that is far away."""
    taken += [Bbox([dot - 5, dot + 5]) for dot in axes.transData.transform([*points.values()])]
    for name, point in points.items():
        label = axes.annotate(name, point, (0, 0), textcoords="offset points")
        for distance, (x, y) in itertools.product(_LABEL_DISTANCES, _LABEL_DIRECTIONS):
            label.set(
                position=(distance * x, distance * y),
                ha=("center", "left", "right")[x],
                va=("center", "bottom", "top")[y],
            )
            if not label.get_window_extent().padded(2).count_overlaps(taken):
                break
        taken.append(label.get_window_extent())
        if distance > _LABEL_DISTANCES[0]:
            line = {"arrowstyle": "-", "color": _GREY, "linewidth": 0.6}
            axes.annotate("", point, label.xyann, textcoords="offset points", arrowprops=line)
