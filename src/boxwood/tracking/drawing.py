"""Drawing tracks, lines, zones and running totals on a frame; and a grid for placing them."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from boxwood.io.captions import Caption, Colour, drawable_name, render_caption
from boxwood.io.drawing import font_size, line_width, track_colour
from boxwood.io.images import Rgb
from boxwood.results import TrackResult
from boxwood.structures.polygons import Points
from boxwood.tracking.regions import Regions, feet

_TRAIL_SECONDS = 2.0
_LINE_COLOUR, _ZONE_COLOUR = (255, 255, 255), (255, 236, 140)
_DARK = 24, 28, 26
_GRID_STEPS = 10, 20, 25, 50, 100, 200, 250, 500, 1000, 2000  # pixels
_MAX_GRID_LINES = 16  # along the longer side


class TrackPainter:
    """Draws the frames of one run, in order, and remembers where each object has just been."""

    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        self._trails: dict[int, deque[tuple[float, float, float]]] = {}  # time, x and y, by id

    def draw(self, rgb: Rgb, result: TrackResult) -> Image.Image:
        """A copy of the frame with ids, trails, lines, zones and the totals so far."""
        self._extend_trails(result)
        image = Image.fromarray(rgb)
        draw_regions(image, self._regions)
        pen, width = ImageDraw.Draw(image), line_width(image)
        for track in result.ids.tolist():
            pen.line([(x, y) for _, x, y in self._trails[track]], track_colour(track), width)
        image, top = result.draw(image), 0
        for caption in self._totals(result):
            label = render_caption(caption, _DARK, font_size(image), image.width)
            image.paste(label, (0, top))
            top += label.height
        return image

    def _extend_trails(self, result: TrackResult) -> None:
        time = result.time or 0.0
        points = feet(result.boxes).clip(-1e5, 1e5).tolist()
        for track, (x, y) in zip(result.ids.tolist(), points, strict=True):
            self._trails.setdefault(track, deque()).append((time, x, y))
        for track, trail in list(self._trails.items()):
            while trail and trail[0][0] < time - _TRAIL_SECONDS:
                trail.popleft()
            if not trail:
                del self._trails[track]

    def _totals(self, result: TrackResult) -> Iterator[Caption]:
        for line in self._regions.lines:
            (forward, backward), counts = line.direction_words, result.crossings[line.name]
            text = f": {counts['forward']} {forward}, {counts['backward']} {backward}"
            yield Caption(drawable_name(line.name, "line"), text)
        for zone in self._regions.zones:
            text = f": {result.occupancy[zone.name]} inside, {result.entered[zone.name]} entered"
            yield Caption(drawable_name(zone.name, "zone"), text)


def draw_regions(image: Image.Image, regions: Regions) -> None:
    """Draw the zones and lines onto an image, with an arrow on each line that points forward."""
    for zone in regions.zones:
        _stroke(image, np.vstack([zone.points, zone.points[:1]]), _ZONE_COLOUR)
        _label(image, drawable_name(zone.name, "zone"), zone.points[0], _ZONE_COLOUR)
    for line in regions.lines:
        middle, along = line.points.mean(axis=0), line.forward * font_size(image)
        tip, across = middle + 1.6 * along, along[::-1] * (0.4, -0.4)
        barb = tip - 0.6 * along
        _stroke(image, line.points, _LINE_COLOUR)
        _stroke(image, np.array([middle, tip, barb + across, tip, barb - across]), _LINE_COLOUR)
        near_start = (3 * line.points[0] + line.points[1]) / 4
        _label(image, drawable_name(line.name, "line"), near_start, _LINE_COLOUR)


def draw_grid(rgb: Rgb, regions: Regions) -> Image.Image:
    """A copy of the frame with a grid that is labelled in pixels, and any lines and zones."""
    image = Image.fromarray(rgb)
    width, height = image.size
    fitting = (step for step in _GRID_STEPS if step * _MAX_GRID_LINES >= max(image.size))
    step = next(fitting, _GRID_STEPS[-1])
    columns, rows = range(step, width, step), range(step, height, step)
    pen, thickness = ImageDraw.Draw(image, "RGBA"), line_width(image) // 2
    # Light beside dark, so that the grid shows on any background.
    for shift, colour in (thickness, (0, 0, 0, 110)), (0, (255, 255, 255, 190)):
        for x in columns:
            pen.line([(x + shift, 0), (x + shift, height)], colour, thickness)
        for y in rows:
            pen.line([(0, y + shift), (width, y + shift)], colour, thickness)
    for x in columns:
        _label(image, str(x), (x, 0), _DARK)
    for y in rows:
        _label(image, str(y), (0, y), _DARK)
    _label(image, f"{width} x {height}", image.size, _DARK)
    draw_regions(image, regions)
    return image


def _stroke(image: Image.Image, points: Points, colour: Colour) -> None:
    pen, width, path = ImageDraw.Draw(image), line_width(image), points.ravel().tolist()
    pen.line(path, _DARK, width + 2)
    pen.line(path, colour, width)


def _label(image: Image.Image, text: str, centre: Sequence[float] | Points, colour: Colour) -> None:
    label = render_caption(Caption(text), colour, font_size(image), image.width)
    corner = np.subtract(centre, np.divide(label.size, 2))
    left, top = corner.clip(0, np.subtract(image.size, label.size)).astype(int).tolist()
    image.paste(label, (left, top))
