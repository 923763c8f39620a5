"""Joining overlapping images into a panorama or a flat mosaic, and detecting on it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from boxwood.errors import DataError, UsageError
from boxwood.io.drawing import DRAWING, MOSAIC, save_drawing, save_mosaic
from boxwood.io.files import check_outputs, optional_path, save_or_rescue
from boxwood.io.images import white_level
from boxwood.io.inputs import InputFile
from boxwood.io.source import ImageSource, Inputs, PathLike, find_files
from boxwood.io.video.sources import is_video
from boxwood.runtime.events import EventHandler, listening
from boxwood.runtime.extras import require_extra
from boxwood.runtime.threads import ONE_OPENCV_THREAD, limit_blas_threads, thread_count

if TYPE_CHECKING:
    from boxwood.models.detector import Detector
    from boxwood.models.model import Model
    from boxwood.stitching.mosaic import Mosaic

log = logging.getLogger(__name__)

_MAX_IMAGES = 500


def stitch(
    inputs: Inputs,
    out: PathLike | None = None,
    *,
    mode: str = "auto",
    overlap: float | None = None,
    model: "Model | PathLike | None" = None,
    threshold: float | None = None,
    draw: PathLike | None = None,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> "Mosaic":
    """Join overlapping images, given in any order, as `boxwood stitch` does.

    Args:
        inputs: Images, folders or patterns.
        out: A `.png` or `.jpg` file for the mosaic.
        mode: "panorama" for a camera that turned on the spot, "flat" for one that moved over a
            plane, or "auto" to choose by which fits.
        overlap: Roughly the share of a tile that the next one covers, such as 0.3. It is needed
            only for a pattern that repeats exactly.
        model: A detector to run on the mosaic, or a path or name that `load` opens.
        threshold: The lowest score for every class, in place of the model's own thresholds.
        draw: A `.png` or `.jpg` file for the mosaic with the detections drawn on it.
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
    """
    require_extra("opencv", "Stitching")
    from boxwood.stitching.mosaic import Mode, build_mosaic  # loads OpenCV and SciPy

    out, draw, threads = optional_path(out), optional_path(draw), thread_count(threads)
    if mode not in ("auto", *Mode):
        raise UsageError(f"mode must be auto, panorama or flat; got {mode!r}.")
    if overlap is not None and not 0 < overlap < 1:
        raise UsageError(f"overlap must be a share from 0 to 1, such as 0.3; got {overlap:g}.")
    if model is None and (draw or threshold is not None):
        raise UsageError("--draw and --threshold are for detections. Add --model.")
    for path in filter(None, (out, draw)):
        if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            raise UsageError(f"{path}: the name must end in .png or .jpg.")
    with listening(on_event):
        files = _find_images(inputs, out, draw)
        paths = [file.path for file in files]
        check_outputs([(out, MOSAIC), (draw, DRAWING)], paths, force=force)
        detector = None if model is None else _open_detector(model, threads)
        white = (detector.card.white if detector else None) or white_level(paths)
        images = list(ImageSource(files, white=white))
        with limit_blas_threads(1), ONE_OPENCV_THREAD:
            chosen = None if mode == "auto" else Mode(mode)
            mosaic = build_mosaic(images, chosen, overlap, out, threads)
    if mosaic.left_out:
        log.warning("Left out, with no overlap found: %s", ", ".join(mosaic.left_out))
    if out:
        save_or_rescue(out, lambda path: save_mosaic(Image.fromarray(mosaic.image), path))
    if detector is None:
        return mosaic
    found = detector.detect(mosaic.image, threshold=threshold)
    if draw:
        save_drawing(found.draw(mosaic.image), draw)
    return replace(mosaic, detections=found)


def _find_images(inputs: Inputs, out: Path | None, draw: Path | None) -> list[InputFile]:
    """The input files, without what an earlier run wrote among them."""
    outputs = (out, MOSAIC), (draw, DRAWING)
    earlier = {path.resolve() for path, kind in outputs if path and kind.matches(path)}
    files = [one for one in find_files(inputs, videos=False) if one.path.resolve() not in earlier]
    for file in files:
        if is_video(file.path):
            raise UsageError(f"{file.name}: is a video. Save some of its frames, and stitch those.")
    if not 2 <= len(files) <= _MAX_IMAGES:
        raise DataError(
            f"Stitching takes from 2 to {_MAX_IMAGES} overlapping images; got {len(files)}. "
            "Check the inputs, or stitch a large set in parts."
        )
    return files


def _open_detector(model: "Model | PathLike", threads: int) -> "Detector":
    # Imported here, since they take longer than stitching a few images does.
    from boxwood.api.load import as_model
    from boxwood.tasks.loading import as_detector

    return as_detector(as_model(model, threads))
