"""Running a model over files, and writing what it finds as it goes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from boxwood.errors import PictureError
from boxwood.formats import ResultWriter, open_counts, open_results
from boxwood.machine.progress import track
from boxwood.machine.threads import ordered_map
from boxwood.media.drawing import draw_detections, save_drawing
from boxwood.media.inputs import InputPicture, find_pictures
from boxwood.media.pictures import read_picture
from boxwood.model.detector import Detector
from boxwood.results import Detections
from boxwood.storage import check_outputs

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Outputs:
    results: Path | None = None
    counts: Path | None = None
    drawings: Path | None = None  # a folder


def detect_in_files(
    model: Detector, inputs: Sequence[str], outputs: Outputs, *, threshold: float | None = None
) -> Iterator[tuple[str, Detections]]:
    """Yield each picture's name and detections. Inputs that cannot be read are logged as errors."""
    pictures, problems = find_pictures(inputs)
    if not pictures:
        raise PictureError("\n".join(problems))
    for problem in problems:
        log.error("%s", problem)
    drawings = [outputs.drawings / one.relative for one in pictures] if outputs.drawings else []
    check_outputs([outputs.results, outputs.counts, *drawings], (one.path for one in pictures))

    def detect(picture: InputPicture) -> Detections | PictureError:
        try:
            rgb = read_picture(picture.path, white=model.card.white)
        except PictureError as error:
            return error
        found = model.detect(rgb, threshold=threshold)
        if outputs.drawings:
            drawing = draw_detections(rgb, found, model.classes)
            save_drawing(drawing, outputs.drawings / picture.relative)
        return found

    with ExitStack() as stack:
        writers: list[ResultWriter] = []
        if outputs.results:
            writers.append(stack.enter_context(open_results(outputs.results, model.classes)))
        if outputs.counts:
            writers.append(stack.enter_context(open_counts(outputs.counts, model.classes)))
        results = track(ordered_map(detect, pictures, model.threads), "Detecting", len(pictures))
        for picture, found in zip(pictures, results, strict=True):
            if isinstance(found, PictureError):
                log.error("%s", found)
                continue
            for writer in writers:
                writer.write(picture.name, found)
            yield picture.name, found
