"""The result of stitching, and the steps that lead to it."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np

from boxwood.data.formats.frames import in_natural_order
from boxwood.errors import DataError, ImageTooLargeError
from boxwood.io.drawing import MAX_JPEG_SIDE
from boxwood.io.images import Rgb
from boxwood.io.pixels import MAX_PIXELS
from boxwood.io.source import SourceImage, map_images, skip_failures
from boxwood.results import DetectionResult
from boxwood.runtime.events import track
from boxwood.stitching.alignment import Alignment, align
from boxwood.stitching.blending import blend
from boxwood.stitching.graph import largest_group
from boxwood.stitching.matching import ImageFeatures, Overlap
from boxwood.stitching.placement import Placement, place
from boxwood.stitching.repeats import has_second_match, is_contradicted, resolve_repeats

log = logging.getLogger(__name__)

_MAX_ERROR = 3  # reduced pixels, above which seams show
_MAX_WARP_SIDE = 32_000  # of one image, as OpenCV's remap allows


class Mode(StrEnum):
    """How the images were taken."""

    PANORAMA = "panorama"  # by a camera that turns on the spot
    FLAT = "flat"  # by one that moves over a plane


@dataclass(frozen=True, slots=True, eq=False)
class Mosaic:
    """Images that were joined into one."""

    image: Rgb = field(repr=False)  # (H, W, 3) RGB; black where no image is
    mode: Mode
    placements: dict[str, Placement] = field(repr=False)  # by file, in the order given
    left_out: list[str]  # files that overlap none of those used, or cannot be read
    detections: DetectionResult | None = None  # in the mosaic's pixels, if a model was given

    @property
    def used(self) -> list[str]:
        """The files that were joined."""
        return list(self.placements)

    @property
    def width(self) -> int:
        """In pixels."""
        return int(self.image.shape[1])

    @property
    def height(self) -> int:
        """In pixels."""
        return int(self.image.shape[0])

    def as_dict(self) -> dict[str, Any]:
        """As `boxwood stitch --json` prints it."""
        summary = {
            "used": self.used,
            "left_out": self.left_out,
            "width": self.width,
            "height": self.height,
            "mode": self.mode.value,
            "placements": [placement.as_dict() for placement in self.placements.values()],
        }
        if (found := self.detections) is None:
            return summary
        counts = dict.fromkeys(found.classes, 0) | Counter(found.names)
        return summary | {"counts": counts, "detections": found.to_dicts()}


def build_mosaic(
    images: Sequence[SourceImage],
    mode: Mode | None,
    share: float | None,
    out: Path | None,
    threads: int,
) -> Mosaic:
    """Join the largest group of overlapping images.

    `share` is roughly how much of an image the next one covers, and `out` is where the mosaic is
    to be saved.
    """
    described = track(
        map_images(ImageFeatures.of, images, threads), "Finding key points", len(images)
    )
    # Sorting by contents makes the result independent of the inputs' names, but for ties.
    readable = sorted(skip_failures(described), key=lambda pair: pair[1].digest)
    if len(readable) < 2:
        raise DataError("Fewer than two images can be read. Give two or more that overlap.")
    overlaps = largest_group([view for _, view in readable], threads)
    if not overlaps:
        raise DataError(
            f"{images[0].name} and the other images do not overlap, or share too little detail to "
            "be matched. Shoot them in focus, so that each shares about a third with the next."
        )
    members = sorted({end for overlap in overlaps for end in (overlap.first, overlap.second)})
    number = {member: n for n, member in enumerate(members)}
    overlaps = [
        replace(overlap, first=number[overlap.first], second=number[overlap.second])
        for overlap in overlaps
    ]
    used, views = zip(*(readable[member] for member in members), strict=True)
    alignment = _align(views, overlaps, _file_order(used), mode, share)
    if alignment.error > _MAX_ERROR:
        log.warning(
            "The images fit together badly, so objects at seams may be cut or doubled. Turn the "
            "camera on the spot for a panorama, or keep it facing the surface for a flat mosaic."
        )
    placements, size = place([image.name for image in used], views, alignment)
    _check_size(placements, size, out)
    by_name = {placement.source: placement for placement in placements}
    return Mosaic(
        blend(placements, size, lambda n: used[n].read(), threads),
        Mode.PANORAMA if alignment.is_panorama else Mode.FLAT,
        {image.name: by_name[image.name] for image in images if image.name in by_name},
        [image.name for image in images if image.name not in by_name],
    )


def _align(
    views: Sequence[ImageFeatures],
    overlaps: Sequence[Overlap],
    order: Sequence[int],
    mode: Mode | None,
    share: float | None,
) -> Alignment:
    """Align by each pair's best match, unless other matches show that the scene repeats."""
    centres = np.array([view.centre for view in views])
    is_panorama = None if mode is None else mode is Mode.PANORAMA
    tree = overlaps[: len(views) - 1]
    if not has_second_match(views, tree):
        alignment = align(overlaps, centres, is_panorama)
        # A forced flat mode cannot close a full circle, so check the rejected overlaps without it.
        unforced = alignment
        if mode is not None and alignment.rejected:
            unforced = align(overlaps, centres, None)
        if not is_contradicted(views, tree, unforced.rejected):
            return alignment
    return align(resolve_repeats(views, overlaps, order, share), centres, is_panorama)


def _file_order(images: Sequence[SourceImage]) -> list[int]:
    """The images' indices in the natural order of their names, `2.png` before `10.png`."""
    index = {Path(image.name): n for n, image in enumerate(images)}
    return [index[path] for path in in_natural_order(list(index))]


def _check_size(placements: Sequence[Placement], size: tuple[int, int], out: Path | None) -> None:
    described = f"The mosaic would be {size[0]} x {size[1]} pixels"
    if size[0] * size[1] > MAX_PIXELS:
        raise ImageTooLargeError(
            f"{described}, over the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Shrink the images, or stitch fewer at a time."
        )
    if out and out.suffix.lower() != ".png" and max(size) > MAX_JPEG_SIDE:
        raise ImageTooLargeError(f"{out}: {described}, too long for JPEG. Write a .png file.")
    for placement in placements:
        if max(*placement.size, *np.ptp(placement.box.reshape(2, 2), axis=0)) > _MAX_WARP_SIDE:
            raise ImageTooLargeError(
                f"{placement.source}: would span over {_MAX_WARP_SIDE} pixels of the mosaic, "
                "the limit for one image. Shrink the images."
            )
