"""Running a detector over images, videos or a live source, and writing what it finds."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np

from boxwood.api.load import as_model
from boxwood.cluster import connect
from boxwood.cluster.detection import detect_on_cluster
from boxwood.data.formats.writing import (
    RESULTS,
    ResultWriter,
    check_names,
    counts_kind,
    open_counts,
    open_results,
)
from boxwood.errors import UsageError
from boxwood.io.files import optional_path
from boxwood.io.source import EVERY_FRAME, ImageSource, Inputs, PathLike, input_names, open_source
from boxwood.io.video.sources import is_camera_or_stream
from boxwood.models.ensemble import Ensemble
from boxwood.models.model import Model
from boxwood.pipeline.detection import DetectOptions
from boxwood.pipeline.run import Run
from boxwood.pipeline.sinks import RowSink, Sink
from boxwood.pipeline.stream import check_sinks, write_rows
from boxwood.results import DetectionResult
from boxwood.runtime.events import EventHandler
from boxwood.tasks.loading import as_detector

_RowSink = RowSink[DetectionResult, ResultWriter]


def detect(
    inputs: Inputs,
    model: Model | PathLike | Sequence[Model | PathLike] = "people",
    *,
    out: PathLike | None = None,
    counts: PathLike | None = None,
    draw: PathLike | None = None,
    crop: PathLike | None = None,
    blur: bool = False,
    classes: Sequence[str] | None = None,
    threshold: float | None = None,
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
            detections are merged.
        out: A file for every box: `.json` (COCO results), `.csv` or `.jsonl`.
        counts: A CSV file with a row for each image and a column for each class.
        draw: A folder for copies of the inputs with the boxes drawn on them.
        crop: A folder for each object as an image of its own, in a subfolder for its class.
        blur: In `draw`, blur the objects and draw no boxes. Weaker detections than those
            reported are blurred too, and in video each box is carried through misses.
        classes: The classes to keep. By default all.
        threshold: The lowest score for every class, in place of the model's own thresholds.
        frames: The frames to take from each video, such as `range(0, 1000, 5)`.
        threads: Cores for a model that is loaded here, or for each worker of a cluster.
        cluster: A Ray cluster to spread the files over: "HOST:PORT", "auto" or "local".
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
    """
    options = DetectOptions(threshold, classes, optional_path(draw), optional_path(crop), blur)
    if cluster and any(map(is_camera_or_stream, input_names(inputs))):
        raise UsageError("A camera or a stream is followed on one machine. Leave out --cluster.")
    models = model if isinstance(model, Sequence) and not isinstance(model, str) else [model]
    detectors = [as_detector(as_model(one, threads)) for one in models]
    ensemble, pipeline = Ensemble(detectors), options.pipeline(*detectors)
    labels = range(len(ensemble.classes)) if classes is None else ensemble.labels_of(classes)
    reported = [ensemble.classes[label] for label in sorted(labels)]
    sinks: list[Sink] = []
    if out:
        sinks.append(_results_sink(Path(out), ensemble.classes))
    if counts:
        sinks.append(_counts_sink(Path(counts), ensemble.classes, reported))
    sinks += pipeline.sinks

    def results() -> Generator[DetectionResult, None, None]:
        white, cores = detectors[0].card.white, min(one.threads for one in detectors)
        model_files = [path for one in detectors for path in one.files]
        device = next((one.device for one in detectors if one.device), None)
        with open_source(inputs, frames=frames, white=white, threads=cores) as source:
            check_sinks(sinks, source, model_files, force=force)
            check_names(optional_path(out), optional_path(counts))
            with connect(cluster, device) as nodes:
                if nodes is None:
                    found = pipeline.run(source)
                else:
                    found = detect_on_cluster(nodes, detectors, options, source, threads)
                yield from write_rows(found, sinks, source)

    return Run(results(), reported, sinks, on_event)


def _results_sink(path: Path, classes: Sequence[str]) -> _RowSink:
    return RowSink(
        path, RESULTS, lambda file, source: open_results(file, classes, live=source.is_live), _write
    )


def _counts_sink(path: Path, classes: Sequence[str], columns: list[str]) -> _RowSink:
    """A class that was left out gets no column, since its zeros would read as a count."""

    def open_table(file: Path, source: ImageSource) -> AbstractContextManager[ResultWriter]:
        return open_counts(file, columns, frames=source.has_video, live=source.is_live)

    def write_counts(writer: ResultWriter, found: DetectionResult) -> None:
        labels = np.array([columns.index(name) for name in found.names])
        _write(writer, replace(found, labels=labels))

    return RowSink(path, counts_kind(classes), open_table, write_counts)


def _write(writer: ResultWriter, found: DetectionResult) -> None:
    writer.write(found.source or "", found, frame=found.frame, time=found.time)
