"""Running a semantic segmenter over images, videos or a live source."""

from pathlib import Path

from boxwood.api.load import as_model
from boxwood.io.lazy_image import LazyImage
from boxwood.io.source import EVERY_FRAME, Inputs, PathLike, open_source
from boxwood.models.model import Model
from boxwood.models.semantic_segmenter import SemanticSegmenter
from boxwood.pipeline.outputs import Outputs
from boxwood.pipeline.run import Run
from boxwood.pipeline.segmentation import MaskSink, measurement_sink
from boxwood.pipeline.sinks import DrawingSink, ImageSink
from boxwood.pipeline.stream import Pipeline, from_pixels
from boxwood.results import SegmentationResult
from boxwood.runtime.events import EventHandler
from boxwood.structures.measurements import check_pixel_size
from boxwood.tasks.loading import checked_model


def segment(
    inputs: Inputs,
    model: Model | PathLike,
    *,
    out: PathLike | None = None,
    masks: PathLike | None = None,
    draw: PathLike | None = None,
    pixel_size: float | None = None,
    threshold: float | None = None,
    frames: range = EVERY_FRAME,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Run[SegmentationResult]:
    """Give each pixel of images and video a class, as `boxwood segment` does.

    Nothing is read until you iterate over the returned `Run`, or call its `finish`. Inputs that
    cannot be read are skipped, and listed in its `failures`.

    Args:
        inputs: Images, videos, folders or patterns; or one camera or stream.
        model: A semantic segmenter, or a path that `load` opens.
        out: A file for each class's measurements: `.csv`, or with its mask `.json` or `.jsonl`.
        masks: A folder for a PNG of each image or frame: 0 is the background, 1 the first class.
        draw: A folder for copies of the inputs with the regions drawn on them.
        pixel_size: The side of a pixel, to measure in millimetres.
        threshold: From 0 to 1, in place of the model's own. A lower one leaves less background.
        frames: The frames to take from each video, such as `range(0, 1000, 5)`.
        threads: Cores for a model that is loaded here; all of them if not given.
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each event, such as a `Progress`, and may raise `Cancelled`.
    """
    check_pixel_size(pixel_size)
    segmenter = checked_model(as_model(model, threads), SemanticSegmenter)
    if threshold is not None:
        segmenter = segmenter.with_threshold(threshold)

    def predict(pixels: LazyImage) -> SegmentationResult:
        return segmenter.segment(pixels, pixel_size=pixel_size, keep_image=False)

    image_sinks: list[ImageSink[SegmentationResult]] = []
    if masks:
        image_sinks.append(MaskSink(Path(masks)))
    if draw:
        image_sinks.append(DrawingSink(Path(draw), lambda rgb, result: result.draw(rgb)))
    row_sinks = [measurement_sink(Path(out), pixel_size)] if out else []
    pipeline = Pipeline("Segmenting", from_pixels(predict), (), image_sinks)
    white, cores = segmenter.card.white, segmenter.threads
    source = open_source(inputs, frames=frames, white=white, threads=cores)
    outputs = Outputs([*row_sinks, *image_sinks], segmenter.files, force)
    return Run(source, pipeline.run, outputs, segmenter.classes, on_event)
