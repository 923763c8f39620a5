"""The HTML report on a run of `track`. What it gathers has a fixed size, however long the run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageEnhance
from scipy.ndimage import gaussian_filter

from boxwood.io.drawing import track_colour
from boxwood.io.images import Rgb
from boxwood.report.charts import MAX_LINE_POINTS, Axis, Series, legend, line_chart
from boxwood.report.page import write_page
from boxwood.report.thumbnails import data_url
from boxwood.results import TrackResult
from boxwood.structures.polygons import Points
from boxwood.tracking.drawing import draw_regions
from boxwood.tracking.regions import Regions, Size, feet

_SCENE_SIDE = 1024  # pixels along the longer side of the two maps
_CELL = 8  # pixels of a map, for one cell of the heat map
_BLUR_CELLS = 1.5
_PATH_STEP = 0.2  # seconds between the points of a path
_BLANK = 70, 78, 74  # the background where there are no frames
_TIME_UNITS = ("Hours", 3600), ("Minutes", 60), ("Seconds", 1)


class _Timeline:
    """Running totals at evenly spaced frames. When it is full, every second row is dropped."""

    def __init__(self) -> None:
        self._rows: list[list[float]] = []
        self._latest: list[float] = []
        self._stride, self._count = 1, 0

    def add(self, row: list[float]) -> None:
        if self._count % self._stride == 0:
            self._rows.append(row)
        if len(self._rows) == MAX_LINE_POINTS:
            self._rows, self._stride = self._rows[::2], 2 * self._stride
        self._latest, self._count = row, self._count + 1

    def columns(self) -> NDArray[np.float64]:
        has_latest = self._rows[-1] is self._latest
        return np.array(self._rows if has_latest else [*self._rows, self._latest]).T


class TrackReport:
    """Gathers counts over time, paths and time spent from each frame, and writes the page."""

    def __init__(
        self, regions: Regions, size: Size, rgb: Rgb | None, *, has_times: bool = True
    ) -> None:
        """`rgb` is a frame of `size` to show the paths on, if there is one.

        Without `has_times`, the results' times are assumed, so the charts count frames.
        """
        self._has_times = has_times
        self._regions, self._scale = regions, _SCENE_SIDE / max(size)
        width, height = (max(_CELL, round(side * self._scale)) for side in size)
        self._scene = Image.new("RGB", (width, height), _BLANK)
        if rgb is not None:
            resized = Image.fromarray(rgb).resize(self._scene.size)
            self._scene = ImageEnhance.Brightness(resized).enhance(0.65)
        self._paths = self._scene.copy()
        self._seconds = np.zeros((height // _CELL, width // _CELL))  # spent in each cell
        self._timeline = _Timeline()
        self._frames = 0
        self._object_frames = np.zeros(1 + len(regions.zones))  # in view, and in each zone
        self._time: float | None = None
        self._path_time = -np.inf
        self._path_ends: dict[int, list[float]] = {}  # by id

    def add(self, result: TrackResult) -> None:
        """Take the next frame."""
        time, points = result.time or 0.0, feet(result.boxes) * self._scale
        points = points.clip(0, np.subtract(self._scene.size, 1))
        if self._time is not None:
            cells = (points / self._scene.size)[:, ::-1] * self._seconds.shape
            np.add.at(self._seconds, tuple(cells.astype(np.intp).T), time - self._time)
        if time - self._path_time >= _PATH_STEP:
            self._extend_paths(result.ids.tolist(), points)
            self._path_time = time
        self._time, self._frames = time, self._frames + 1
        self._object_frames += [len(result), *result.occupancy.values()]
        crossings = [count for line in result.crossings.values() for count in line.values()]
        position = time if self._has_times else result.frame or 0
        self._timeline.add([position, self._frames, *self._object_frames.tolist(), *crossings])

    def write(self, path: Path, title: str, summary: Mapping[str, Any]) -> None:
        """Write the page. `summary` is what `boxwood track --json` prints."""
        times, frames, *columns = self._timeline.columns()
        duration, places = times[-1] - times[0], len(self._object_frames)
        unit, seconds = next((u for u in _TIME_UNITS if times[-1] >= 3 * u[1]), _TIME_UNITS[-1])
        if not self._has_times:
            unit, seconds = "Frames", 1
        times = times / seconds
        axis = Axis(unit, (times[0], max(times[-1], times[0] + 1e-3)))
        # The mean over each interval, from running totals; sampled frames would be noisy.
        means = [np.diff(sums, prepend=0) / np.diff(frames, prepend=0) for sums in columns[:places]]
        lines, zones = self._regions.lines, self._regions.zones
        ways = [f"{line.name}, {words}" for line in lines for words in line.direction_words]
        write_page(
            path,
            "tracking.html",
            title=title,
            summary=summary,
            seconds=duration if self._has_times else None,
            regions=self._regions,
            crossings=_chart("crossings", times, columns[places:], axis, "Crossings so far"),
            crossings_legend=legend(ways),
            occupancy=_chart("occupancy", times, means, axis, "Objects"),
            occupancy_legend=legend(["in view", *(zone.name for zone in zones)]),
            paths=self._finish_map(self._paths.copy()),
            heat=self._finish_map(self._heat_map()),
        )

    def _extend_paths(self, ids: list[int], points: Points) -> None:
        pen, ends = ImageDraw.Draw(self._paths), dict(zip(ids, points.tolist(), strict=True))
        for track in ends.keys() & self._path_ends.keys():
            pen.line([*self._path_ends[track], *ends[track]], track_colour(track), 2)
        self._path_ends = ends

    def _heat_map(self) -> Image.Image:
        smooth = gaussian_filter(self._seconds, _BLUR_CELLS)
        # The square root keeps paths visible beside a place where someone stood for long.
        heat = np.sqrt(smooth / max(smooth.max(), 1e-9))
        rgba = colormaps["plasma"](heat, alpha=(3 * heat).clip(0, 0.85), bytes=True)
        overlay = Image.fromarray(rgba).resize(self._scene.size, Image.Resampling.BICUBIC)
        return Image.alpha_composite(self._scene.convert("RGBA"), overlay).convert("RGB")

    def _finish_map(self, image: Image.Image) -> str:
        draw_regions(image, self._regions.scaled(self._scale))
        return data_url(image, quality=88)


def _chart(
    name: str, times: NDArray[np.float64], columns: list[Any], axis: Axis, title: str
) -> Markup | None:
    if not columns:
        return None
    series = [Series(number, times, values) for number, values in enumerate(columns)]
    return line_chart(name, series, axis, Axis(title, (0, 1.05 * max(np.max(columns), 1))))
