"""Running a detector over images, videos or a live source, and writing what it finds."""

from collections.abc import Generator, Sequence
from dataclasses import replace

from boxwood.api.load import as_model
from boxwood.cluster import connect
from boxwood.cluster.detection import detect_on_cluster
from boxwood.errors import UsageError
from boxwood.io.files import optional_path
from boxwood.io.source import EVERY_FRAME, ImageSource, Inputs, PathLike, input_names, open_source
from boxwood.io.video.sources import is_camera_or_stream
from boxwood.models.ensemble import Ensemble
from boxwood.models.model import Model
from boxwood.models.queries import Find
from boxwood.models.source import DEFAULT_MODEL
from boxwood.pipeline.detection import DetectOptions, detection_row_sinks
from boxwood.pipeline.outputs import Outputs
from boxwood.pipeline.run import Run
from boxwood.results import DetectionResult
from boxwood.runtime.events import EventHandler
from boxwood.structures.roi import PolygonSpecs, RegionOfInterest
from boxwood.tasks.finding import fit_to_source
from boxwood.tasks.loading import as_detector


def detect(
    inputs: Inputs,
    model: Model | PathLike | Sequence[Model | PathLike] | None = None,
    *,
    find: Find | None = None,
    out: PathLike | None = None,
    counts: PathLike | None = None,
    draw: PathLike | None = None,
    crop: PathLike | None = None,
    blur: bool = False,
    classes: Sequence[str] | None = None,
    regions: PolygonSpecs = (),
    ignore: PolygonSpecs = (),
    threshold: float | None = None,
    pixel_size: float | None = None,
    frames: range = EVERY_FRAME,
    threads: int | None = None,
    cluster: str | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Run[DetectionResult]:
    """Find objects in images and video, as `boxwood detect` does.

    Nothing is read until you iterate over the returned `Run`, or call its `finish`. Inputs that
    cannot be read are skipped, and listed in its `failures`.

    Args:
        inputs: Images, videos, folders or patterns; or one camera or stream.
        model: A detector, or a path or name that `load` opens; or a list of them, whose
            detections are merged. By default "everyday", or OWL-ViT with `find`.
        find: Names for a zero-shot detector to find, as `load` takes them. Each name's threshold
            is chosen from the inputs.
        out: A file for every box: `.json` (COCO results), `.csv` or `.jsonl`.
        counts: A CSV file with a row for each image and a column for each class.
        draw: A folder for copies of the inputs with the boxes drawn on them.
        crop: A folder for each object as an image of its own, in a subfolder for its class.
            A rotated box is turned so that its longer side is horizontal.
        blur: In `draw`, blur the objects and draw no boxes. Weaker detections than those
            reported are blurred too, and in video each box is carried through misses.
        classes: The classes to keep. By default all but parts, such as the faces and number plates
            of "everyday". With `blur`, that model keeps people, faces and number plates.
        regions: Polygons as x, y, x, y and so on, in pixels. Only objects whose centre is in one
            are kept. Two points give a rectangle.
        ignore: Polygons in which objects are left out; likewise.
        threshold: The lowest score for every class, in place of the model's own thresholds.
        pixel_size: The side of a pixel in millimetres, the unit of the measurements in `out` and
            in the results. Without it they are in pixels.
        frames: The frames to take from each video, such as `range(0, 1000, 5)`.
        threads: Cores for a model that is loaded here, or for each worker of a cluster.
        cluster: A Ray cluster to spread the files over: "HOST:PORT", "auto" or "local".
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each event, such as a `Progress`, and may raise `Cancelled`.
    """
    roi = RegionOfInterest.parse(regions, ignore)
    options = DetectOptions(
        threshold, classes, optional_path(draw), optional_path(crop), blur, roi, pixel_size
    )
    if cluster and any(map(is_camera_or_stream, input_names(inputs))):
        raise UsageError("A camera or a stream is followed on one machine. Leave out --cluster.")
    if model is None and find is None:
        model = DEFAULT_MODEL
    models = model if isinstance(model, Sequence) and not isinstance(model, str) else [model]
    detectors = [as_detector(as_model(one, threads, find)) for one in models]
    ensemble = Ensemble(detectors)
    if classes is None:
        classes = ensemble.default_classes(blur=blur)
        options = replace(options, classes=classes)
    pipeline, labels = options.pipeline(*detectors), ensemble.labels_of(classes)
    reported = [ensemble.classes[label] for label in sorted(labels)]
    sinks = [*detection_row_sinks(out, counts, ensemble.classes, reported), *pipeline.sinks]
    outputs = Outputs(sinks, [path for one in detectors for path in one.files], force)

    def process(source: ImageSource) -> Generator[DetectionResult, None, None]:
        device = next((one.device for one in detectors if one.device), None)
        with connect(cluster, device) as nodes:
            fitted = [fit_to_source(one, source, threshold, reported) for one in detectors]
            if nodes is None:
                # `outputs` holds the sinks of the first pipeline.
                yield from replace(pipeline, predict=options.pipeline(*fitted).predict).run(source)
            else:
                yield from detect_on_cluster(nodes, fitted, options, source, threads)

    white, cores = detectors[0].card.white, min(one.threads for one in detectors)
    source = open_source(inputs, frames=frames, white=white, threads=cores)
    return Run(source, process, outputs, reported, on_event)
