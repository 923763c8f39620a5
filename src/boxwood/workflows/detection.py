"""Running a model over pictures and video, and writing what it finds as it goes."""

import logging
import re
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from boxwood.errors import PictureError, UsageError
from boxwood.formats import ResultWriter, open_counts, open_results
from boxwood.formats.writing import RESULTS, check_names, counts_kind
from boxwood.media.drawing import DRAWING
from boxwood.media.sources import is_camera_or_stream, is_video, source_of
from boxwood.media.video import Video
from boxwood.model.detector import Detector
from boxwood.storage import OutputKind, check_outputs, numbered, unused_number
from boxwood.workflows.cluster.detecting import Remote
from boxwood.workflows.outputs import Sink
from boxwood.workflows.pictures import files_in
from boxwood.workflows.running import EVERY_FRAME, Result, Run, check_frames

log = logging.getLogger(__name__)

_Planned = list[tuple[Path | None, OutputKind]]


@dataclass(slots=True)
class Outputs:
    """The files to write. A live run renames `results` and `counts` if they hold an earlier one."""

    results: Path | None = None
    counts: Path | None = None
    drawings: Path | None = None  # a folder
    force: bool = False
    failed: set[Path] = field(default_factory=set)  # those of the three that a run could not write

    @property
    def written(self) -> list[Path]:
        paths = filter(None, [self.results, self.counts, self.drawings])
        return [path for path in paths if path not in self.failed]


def detect_in(
    model: Detector,
    inputs: Sequence[str],
    outputs: Outputs,
    *,
    threshold: float | None = None,
    frames: range = EVERY_FRAME,
    remote: Remote | None = None,
    protected: Sequence[Path] = (),
) -> Generator[Result, None, None]:
    """Yield results in order, as they are written. What cannot be read or written is logged.

    Args:
        protected: Further inputs, such as the model file, that no output may replace.
    """
    run = Run(model, threshold, frames, outputs.drawings, outputs.failed)
    if not any(map(is_camera_or_stream, inputs)):
        files = files_in(inputs)
        has_video = any(is_video(one.path) for one in files)
        check_frames(frames, has_video)
        drawings = [one.relative for one in files]
        _check(outputs, drawings, model, [*protected, *(one.path for one in files)])
        results = remote.over_files(run, files) if remote else run.over_files(files)
        yield from _write(results, outputs, model.classes, has_video=has_video, live=False)
        return

    if len(inputs) > 1:
        raise UsageError("A camera or a stream may never end, so it must be the only input.")
    if remote:
        raise UsageError("A camera or a stream is followed on one machine. Leave out --cluster.")
    source = source_of(inputs[0])
    drawing = Path(re.sub(r"[\W_]+", "-", source.name).strip("-")[:60] + ".mp4")
    planned = _check(outputs, [drawing], model, protected)
    with Video(source, frames, model.threads) as video:
        if video.is_live and any(path and kind.matches(path) for path, kind in planned):
            paths = [path for path, _ in planned if path]
            number = unused_number(paths)
            outputs.results = outputs.results and numbered(outputs.results, number)
            outputs.counts = outputs.counts and numbered(outputs.counts, number)
            drawing = numbered(drawing, number)
            names = ", ".join(str(numbered(path, number)) for path in paths)
            log.info("The earlier run's files are kept. This run writes %s.", names)
        results = run.over_video(video, drawing)
        yield from _write(results, outputs, model.classes, has_video=True, live=video.is_live)


def _check(
    outputs: Outputs, drawings: list[Path], model: Detector, inputs: Sequence[Path]
) -> _Planned:
    """Check every file that the run will write, and list them."""
    planned: _Planned = [(outputs.results, RESULTS), (outputs.counts, counts_kind(model.classes))]
    if outputs.drawings:
        planned += [(outputs.drawings / drawing, DRAWING) for drawing in drawings]
    check_outputs(planned, inputs, force=outputs.force)
    check_names(outputs.results, outputs.counts)
    return planned


def _write(
    results: Generator[Result, None, None],
    outputs: Outputs,
    classes: Sequence[str],
    *,
    has_video: bool,
    live: bool,
) -> Generator[Result, None, None]:
    """Pass the results on while writing them, until every output has failed."""
    openers = {}
    if outputs.results:
        openers[outputs.results] = open_results(outputs.results, classes, live=live)
    if outputs.counts:
        openers[outputs.counts] = open_counts(outputs.counts, classes, frames=has_video, live=live)
    with ExitStack() as stack:
        sinks = [
            stack.enter_context(Sink(path, opener, outputs.failed))
            for path, opener in openers.items()
        ]
        result = None
        for result in stack.enter_context(closing(results)):
            for sink in sinks:
                sink.write(_write_result, result)
            yield result
            if openers and not outputs.drawings and outputs.failed >= openers.keys():
                return
        if result is None:
            raise PictureError("No picture or frame was read, so nothing was written.")


def _write_result(writer: ResultWriter, result: Result) -> None:
    writer.write(result.name, result.found, frame=result.frame, time=result.time)
