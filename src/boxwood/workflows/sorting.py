"""Running a classifier over pictures, and writing, sorting and drawing them as it goes."""

import filecmp
import logging
import operator
import shutil
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from boxwood.errors import OutputError, PictureError, UsageError
from boxwood.formats.answers import ANSWERS, check_answers_name, open_answers
from boxwood.media.drawing import DRAWING, draw_heat, save_drawing
from boxwood.media.inputs import InputPicture
from boxwood.media.pictures import Rgb
from boxwood.media.sources import is_camera_or_stream, is_video
from boxwood.model.classifier import Classification, Classifier
from boxwood.storage import check_outputs, replacing, unused_name
from boxwood.workflows.outputs import Sink, logging_failure
from boxwood.workflows.pictures import files_in, over_inputs

log = logging.getLogger(__name__)

UNSURE = "unsure"


@dataclass(frozen=True, slots=True)
class Outputs:
    results: Path | None = None
    sorted: Path | None = None  # a folder
    drawings: Path | None = None  # a folder
    force: bool = False
    failed: set[Path] = field(default_factory=set)  # those of the three that a run could not write

    @property
    def written(self) -> list[Path]:
        paths = filter(None, [self.results, self.sorted, self.drawings])
        return [path for path in paths if path not in self.failed]


class Verdict(NamedTuple):
    name: str
    answer: Classification
    is_sure: bool


def classify_in(
    model: Classifier,
    inputs: Sequence[str],
    outputs: Outputs,
    threshold: float = 0.0,
    *,
    protected: Sequence[Path] = (),
) -> Generator[Verdict, None, None]:
    """Yield verdicts in order, as they are written. What cannot be read or written is logged.

    Args:
        protected: Further inputs, such as the model file, that no output may replace.
    """
    if outputs.drawings:
        model.locator()
    if any(is_camera_or_stream(one) or is_video(Path(one)) for one in inputs):
        raise UsageError(
            "classify takes pictures, and no video. In Python, pass it the frames of read_video."
        )
    pictures = files_in(inputs, videos=False)
    drawings = [outputs.drawings / one.relative for one in pictures] if outputs.drawings else []
    planned = [(outputs.results, ANSWERS), *((path, DRAWING) for path in drawings)]
    check_outputs(planned, [*protected, *(one.path for one in pictures)], force=outputs.force)
    if outputs.results:
        check_answers_name(outputs.results)
    folders = _folder_names(model.classes)
    if outputs.sorted and any(
        outputs.sorted.resolve() in p.path.resolve().parents for p in pictures
    ):
        raise OutputError(
            f"{outputs.sorted}: holds pictures that are being classified. Sort elsewhere."
        )

    def judge(picture: InputPicture, rgb: Rgb) -> tuple[InputPicture, Classification]:
        answer = model.classify(rgb)
        if outputs.drawings:
            where, caption = model.locate(rgb, answer.label), (answer.name, answer.probability)
            drawing = draw_heat(rgb, where.heat, where.box, *caption)
            with logging_failure(outputs.drawings, outputs.failed):
                save_drawing(drawing, outputs.drawings / picture.relative)
        return picture, answer

    with ExitStack() as stack:
        sink = None
        if outputs.results:
            answers = open_answers(outputs.results, model.classes)
            sink = stack.enter_context(Sink(outputs.results, answers, outputs.failed))
        any_read = False
        for picture, answer in over_inputs(pictures, judge, "Classifying", model):
            is_sure, any_read = answer.probability >= threshold, True
            if sink:
                sink.write(operator.call, picture.name, answer.probabilities.tolist())
            if outputs.sorted:
                folder = outputs.sorted / (folders[answer.label] if is_sure else UNSURE)
                with logging_failure(outputs.sorted, outputs.failed):
                    _copy(picture.path, folder)
            yield Verdict(picture.name, answer, is_sure)
        if not any_read:  # and so earlier results are not replaced by empty ones
            raise PictureError("No picture was read, so nothing was written.")


def _folder_names(classes: Sequence[str]) -> list[str]:
    """A name for each class that stays inside the folder, and that no other has in any case."""
    names: list[str] = []
    for name in classes:
        safe = "".join("_" if c in '<>:"/\\|?*' or c < " " else c for c in name).strip(". ")[:80]
        while not safe or safe.casefold() in map(str.casefold, [*names, UNSURE]):
            safe += "_"
        names.append(safe)
    return names


def _copy(source: Path, folder: Path) -> None:
    """Nothing is overwritten: a namesake gets a number, and the same file is not copied twice."""

    def place_in(parent: Path) -> Path:
        return unused_name(parent / source.name, lambda other: filecmp.cmp(source, other, False))

    # It may have been moved there by hand, and a picture in two classes would mislead training.
    for sibling in folder.parent.glob("*/"):
        if (earlier := place_in(sibling)).exists():
            if sibling != folder:
                log.warning(
                    "%s: stays, though it is now %s. Sort anew into an empty folder.",
                    earlier,
                    folder.name,
                )
            return
    with replacing(place_in(folder)) as draft:
        shutil.copy2(source, draft)
