"""Running a model over pictures and video, and writing what it finds as it goes."""

import re
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from boxwood.errors import PictureError, UsageError
from boxwood.formats import ResultWriter, open_counts, open_results
from boxwood.media.sources import is_camera_or_stream, is_video, source_of
from boxwood.model.detector import Detector
from boxwood.storage import check_outputs
from boxwood.workflows.cluster.detecting import Remote
from boxwood.workflows.pictures import files_in
from boxwood.workflows.running import EVERY_FRAME, Result, Run, check_frames


@dataclass(frozen=True, slots=True)
class Outputs:
    results: Path | None = None
    counts: Path | None = None
    drawings: Path | None = None  # a folder


def detect_in(
    model: Detector,
    inputs: Sequence[str],
    outputs: Outputs,
    *,
    threshold: float | None = None,
    frames: range = EVERY_FRAME,
    remote: Remote | None = None,
) -> Generator[Result, None, None]:
    """Yield results in order, as they are written. What cannot be read is logged as an error."""
    run = Run(model, threshold, frames, outputs.drawings)
    if any(map(is_camera_or_stream, inputs)):
        if len(inputs) > 1:
            raise UsageError("A camera or a stream may never end, so it must be the only input.")
        if remote:
            raise UsageError(
                "A camera or a stream is followed on one machine. Leave out --cluster."
            )
        source = source_of(inputs[0])
        drawing = Path(re.sub(r"[\W_]+", "-", source.name).strip("-")[:60] + ".mp4")
        files, drawings, has_video = [], [drawing], True
        results = run.over_video(source, drawing)
    else:
        files = files_in(inputs)
        drawings = [one.relative for one in files]
        has_video = any(is_video(one.path) for one in files)
        results = remote.over_files(run, files) if remote else run.over_files(files)
    check_frames(frames, has_video)
    drawings = [outputs.drawings / one for one in drawings] if outputs.drawings else []
    check_outputs([outputs.results, outputs.counts, *drawings], (one.path for one in files))

    with ExitStack() as stack:
        writers: list[ResultWriter] = []
        if outputs.results:
            writers.append(stack.enter_context(open_results(outputs.results, model.classes)))
        if outputs.counts:
            counts = open_counts(outputs.counts, model.classes, frames=has_video)
            writers.append(stack.enter_context(counts))
        result = None
        for result in stack.enter_context(closing(results)):
            for writer in writers:
                writer.write(result.name, result.found, frame=result.frame, time=result.time)
            yield result
        if result is None:  # and so earlier results are not replaced by empty ones
            raise PictureError("No picture or frame was read, so nothing was written.")
