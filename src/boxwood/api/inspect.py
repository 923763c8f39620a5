"""Running an anomaly detector over images, videos or a live source."""

from functools import partial
from pathlib import Path

from boxwood.api.load import as_model
from boxwood.data.formats.inspection_results import INSPECTION_FORMAT
from boxwood.io.source import EVERY_FRAME, Inputs, PathLike, open_source
from boxwood.models.anomaly_detector import AnomalyDetector
from boxwood.models.model import Model
from boxwood.models.setup_monitor import SetupMonitor
from boxwood.pipeline.classification import record_sink
from boxwood.pipeline.outputs import Outputs
from boxwood.pipeline.run import Run
from boxwood.pipeline.sinks import DrawingSink, ImageSink
from boxwood.pipeline.sorting import VerdictSink
from boxwood.pipeline.stream import Pipeline, from_pixels, requiring_fit
from boxwood.results import InspectionResult
from boxwood.runtime.events import EventHandler
from boxwood.structures.roi import PolygonSpecs, RegionOfInterest
from boxwood.tasks.loading import checked_model


def inspect(
    inputs: Inputs,
    model: Model | PathLike,
    *,
    out: PathLike | None = None,
    sort: PathLike | None = None,
    draw: PathLike | None = None,
    regions: PolygonSpecs = (),
    ignore: PolygonSpecs = (),
    threshold: float | None = None,
    frames: range = EVERY_FRAME,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Run[InspectionResult]:
    """Find defects in images and video, as `boxwood inspect` does.

    Nothing is read until you iterate over the returned `Run`, or call its `finish`. Inputs that
    cannot be read give no result. They are listed in its `failures`, and are `unusable` in `out`
    and `sort`.

    Args:
        inputs: Images, videos, folders or patterns; or one camera or stream.
        model: An anomaly detector, or a path that `load` opens.
        out: A file for every verdict and score: `.csv`, or with the boxes `.json` or `.jsonl`.
        sort: A folder to copy the images and frames into, with a subfolder for each verdict.
        draw: A folder for copies of the inputs with their heat maps and boxes.
        regions: Polygons as x, y, x, y and so on, in pixels. Only defects inside them count. Two
            points give a rectangle.
        ignore: Polygons in which no defect counts; likewise.
        threshold: From 0 to 1, in place of the model's own. A lower one rejects more.
        frames: The frames to take from each video, such as `range(0, 1000, 5)`.
        threads: Cores for a model that is loaded here; all of them if not given.
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each event, such as a `Progress` or a `SetupChanged`, and may
            raise `Cancelled`.
    """
    roi = RegionOfInterest.parse(regions, ignore)
    detector = checked_model(as_model(model, threads), AnomalyDetector)
    predict = partial(
        detector.inspect, threshold=detector.checked_threshold(threshold), keep_image=False, roi=roi
    )
    image_sinks: list[ImageSink[InspectionResult]] = []
    if sort:
        image_sinks.append(VerdictSink(Path(sort)))
    if draw:
        image_sinks.append(DrawingSink(Path(draw), lambda rgb, result: result.draw(rgb)))
    sinks = [
        *([record_sink(Path(out), INSPECTION_FORMAT, has_utc=True)] if out else []),
        *image_sinks,
    ]
    stages = [SetupMonitor(detector.backend).follow]
    pipeline = Pipeline("Inspecting", requiring_fit(roi, from_pixels(predict)), stages, image_sinks)
    source = open_source(inputs, frames=frames, white=detector.card.white, threads=detector.threads)
    outputs = Outputs(sinks, detector.files, force)
    return Run(source, pipeline.run, outputs, detector.classes, on_event)
