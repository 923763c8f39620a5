"""Writing a teacher's labels as a data set, with what a person needs to correct it."""

import csv
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import OutputError
from boxwood.formats.export import cvat, label_studio
from boxwood.formats.export.target import NO_SPLIT
from boxwood.formats.parsing import to_cell
from boxwood.formats.provenance import NOTICE, write_notice
from boxwood.formats.writing import text_file
from boxwood.learning.doubt import Verdict
from boxwood.workflows.labelling.picking import Pick

REVIEW = "review.csv"
_PICTURES = cvat.TARGET.pictures.format(split=NO_SPLIT)


def publish(
    out: Path,
    saved: Path,
    verdicts: dict[Pick, Verdict],
    classes: tuple[str, ...],
    teacher: str,
    *,
    replace: bool = False,
) -> None:
    """Move the `saved` pictures into `out` and add the labels. Only `replace` overwrites files."""
    samples = {
        pick: Sample(name, out / name, pick.width, pick.height, verdict.truth)
        for pick, verdict in verdicts.items()
        for name in [f"{_PICTURES}/{pick.file}"]
    }
    doubtful = sorted(verdicts, key=lambda pick: -verdicts[pick].doubt)
    try:
        with TemporaryDirectory(dir=saved.parent) as scratch:
            drafts = Path(scratch)
            write_notice(drafts, teacher)
            cvat.write(Dataset(out, "cvat", classes, (*samples.values(),)), drafts, Counter())
            tasks = [samples[pick] for pick in doubtful]
            label_studio.write_tasks(drafts / "label-studio.json", tasks, classes, teacher)
            label_studio.write_interface(drafts / "label-studio.xml", classes)
            _write_review(drafts / REVIEW, [(pick, verdicts[pick]) for pick in doubtful])

            (out / _PICTURES).mkdir(parents=True, exist_ok=True)
            for picture in saved.glob("[!.]*"):
                _place(picture, out / _PICTURES, replace)
            for draft in sorted(drafts.iterdir(), key=lambda file: file.name != NOTICE):
                _place(draft, out, replace)  # the notice first, so that no label is ever without it
        shutil.rmtree(saved, ignore_errors=True)
    except OSError as error:
        raise OutputError(
            f"{out}: cannot be written ({error.strerror}). Mend that, and run the command again."
        ) from error


def _place(file: Path, folder: Path, replace: bool) -> None:
    if replace or not (folder / file.name).exists():
        file.replace(folder / file.name)


def _write_review(path: Path, rows: Sequence[tuple[Pick, Verdict]]) -> None:
    with text_file(path) as file:
        table = csv.writer(file)
        table.writerow(["picture", "doubt", "sure", "unsure", "source", "frame"])
        for pick, verdict in rows:
            sure = int(verdict.truth.counted.sum())
            figures = f"{verdict.doubt:.2f}", sure, len(verdict.truth) - sure
            table.writerow([f"{_PICTURES}/{pick.file}", *figures, to_cell(pick.source), pick.frame])
