"""Running any finder on a picture of any size."""

import math
from dataclasses import replace
from typing import cast

from boxwood import boxes as geometry
from boxwood.features.octaves import halve
from boxwood.masks import Stencil
from boxwood.media.pictures import Rgb
from boxwood.model.family import Finder
from boxwood.model.scale_search import Confident, FixedInput, find_at_best_scale
from boxwood.results import Detections
from boxwood.suppression import suppress
from boxwood.tiles import ANY_SIZE


def find_anywhere(finder: Finder, rgb: Rgb, confident: Confident | None = None) -> Detections:
    """What the finder finds, clipped to the image and held to `min_size` and `max_size`.

    With `confident`, a network also searches an unusually large image at finer scales.
    """
    height, width = rgb.shape[:2]
    if finder.tiling.splits(width, height):
        found = _in_tiles(finder, rgb)
    elif confident and finder.settings.tile is None and isinstance(finder, FixedInput):
        found = find_at_best_scale(finder, rgb, confident)
    else:
        found = finder.find(rgb, ANY_SIZE)
    if found.masks:  # each has followed its box, and now learns where that ended up
        rows = zip(cast(tuple[Stencil, ...], found.masks), found.boxes, strict=True)
        found = replace(found, masks=tuple(mask.over(box, (width, height)) for mask, box in rows))
    found = replace(found, boxes=geometry.clip(found.boxes, width, height))
    wanted = geometry.areas(found.boxes) > 0
    if smallest := finder.settings.min_size:
        wanted &= geometry.longer_sides(found.boxes) >= smallest
    if largest := finder.settings.max_size:
        wanted &= geometry.longer_sides(found.boxes) <= largest
    return found if wanted.all() else found[wanted]


def _in_tiles(finder: Finder, rgb: Rgb) -> Detections:
    settings, parts, halvings = finder.settings, [], 0
    for tile in finder.tiling.tiles(rgb.shape[1], rgb.shape[0]):
        if tile.scope.smallest * 2**tile.scope.halvings > (settings.max_size or math.inf):
            break
        if tile.scope.halvings > halvings:
            rgb, halvings = halve(rgb), halvings + 1
        found = finder.find(tile.cut(rgb), tile.scope)
        found = found[tile.owns(found.boxes)]
        parts.append(replace(found, boxes=tile.to_picture(found.boxes)))
    return suppress(Detections.join(parts), settings.overlap, settings.overlap_of)
