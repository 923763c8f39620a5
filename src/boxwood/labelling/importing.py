"""Filling a studio project from images, videos or a labelled set, and rescanning its folder."""

import logging
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from boxwood.data.dataset import NOTICE, Dataset, Sample
from boxwood.data.formats import archives
from boxwood.data.formats.reading import read_dataset
from boxwood.data.formats.tree import Tree
from boxwood.data.names import standard_split
from boxwood.data.project.dataset import imported_boxes
from boxwood.data.project.records import ImageRecord, ImageState
from boxwood.errors import DataError, LabelError, NoLabelsError, OutputError, PictureError
from boxwood.io.files import reporting_write_errors, unused_name
from boxwood.io.images import is_image
from boxwood.io.inputs import InputFile
from boxwood.io.names import safe_name
from boxwood.io.portable import save_portable
from boxwood.io.source import ImageSource
from boxwood.io.video.sources import is_video
from boxwood.labelling.setting_up import ask_about_classes
from boxwood.labelling.store import Store, as_text
from boxwood.runtime.events import track
from boxwood.runtime.scratch import is_scratch
from boxwood.tasks import TASKS

log = logging.getLogger(__name__)

REMOVED = "has been removed. Put it back to go on with it; its labels are kept."
MOST_FRAMES = 150  # from each video, by default
_COPIES = "images"  # in the project: frames, and images that have no file of their own


@dataclass(frozen=True, slots=True)
class Source:
    """What the user opened, read before anything is written."""

    path: Path
    root: Path  # image names are relative to it
    files: list[Path]  # images and videos, labelled or not
    labelled: Dataset | None
    is_guess: bool = False  # the labels may be none: see `setting_up.ask_about_classes`

    @classmethod
    def read(cls, path: Path, *, labels: bool, options: Mapping[str, Any]) -> Self:
        """Find the images and videos, and read any labels. `options` are `read_dataset`'s."""
        if path.is_file() and (is_image(path) or is_video(path)):
            return cls(path, path.parent, [path], None)
        opened = archives.unpack(path) if _is_zip(path) else path
        labelled = _read_labels(opened, options) if labels else None
        files = _media(opened) if opened.is_dir() else []
        if not (files or labelled):
            raise DataError(
                f"{path}: holds no images and no video. Give a folder of images, a video, or a "
                "labelled data set."
            )
        is_guess = bool(labelled and labelled.task == "classify" and not options)
        return cls(path, labelled.root if labelled else opened, files, labelled, is_guess)


def _read_labels(path: Path, options: Mapping[str, Any]) -> Dataset | None:
    try:
        data = read_dataset(path, **{"clips": "skip", **options})  # the studio labels frames
    except NoLabelsError:
        if options or path.is_file():
            raise
        return None
    except (DataError, LabelError) as error:
        remedy = "To label its images afresh, add --no-labels."
        raise type(error)(f"{error}\n{remedy}") from None
    if data.task == "multi-label":
        raise DataError(
            f"{path}: has images with several classes, and the studio gives an image one. Edit "
            "them in the tool that made them or, to label the images afresh, add --no-labels."
        )
    data = TASKS["classify"].adapt(data)  # to the studio, good and each kind of defect are classes
    return data if TASKS[data.task].needs_labels else None


def _media(folder: Path) -> list[Path]:
    return [file for file in Tree.scan(folder).files if is_image(file) or is_video(file)]


def import_source(store: Store, source: Source, frames: int | None) -> None:
    """Fill an empty project, in one transaction. Each video gives up to `frames` frames.

    By default one in a labelled set gives none, since its test images may be frames of it.
    """
    with reporting_write_errors(store.folder), store.writing():
        store.set_path("source", source.path)
        if source.labelled:
            _import_labels(store, source.labelled)
            skipped = _mask_folders(source.labelled, source.files)
            store.set_value("skipped_folders", [_name(one, source.root) for one in skipped])
            if source.is_guess:
                ask_about_classes(store, source.labelled)
        store.set_path("root", source.root)
        store.set_value("frames", frames or (0 if source.labelled else MOST_FRAMES))
        _add_files(store, source.root, source.files)
        if not store.count():
            raise DataError(f"{source.path}: no image or frame of it could be read.")


def set_most_frames(store: Store, count: int) -> None:
    """Have the next `rescan` take up to `count` frames of each video. None is ever removed."""
    with store.writing():
        earlier, videos = store.get_value("frames", 0), store.get_value("videos", [])
        store.set_value("frames", count)
        if count > earlier:
            store.set_value("videos", [])
            store.set_value("skipped_videos", [*store.get_value("skipped_videos", []), *videos])
        elif count < earlier and videos:
            log.warning("%s: keeps its frames. --most %d is for new videos.", store.folder, count)


def rescan(store: Store) -> None:
    """Add what is new in the project's folder, and mark the images that have gone or are back."""
    source = store.source
    if source and source.exists():
        with reporting_write_errors(store.folder):
            _add_new_files(store, source)
    files = store.files()
    absent = {id for id, _, path, _ in files if not os.path.isfile(path)}  # noqa: PTH113
    with store.writing():
        for image_id, _, _, problem in files:
            if image_id in absent and problem != REMOVED:
                store.set_problem(image_id, REMOVED)
            elif image_id not in absent and problem == REMOVED:
                store.set_problem(image_id, None)


def _add_new_files(store: Store, source: Path) -> None:
    root = store.get_path("root") or source
    if source.is_dir():
        _add_files(store, root, _media(source))
    elif store.get_value("frames") and store.get_value("skipped_videos"):
        root = archives.unpack(source) if _is_zip(source) else root
        files = _media(root) if _is_zip(source) else [source]
        _add_files(store, root, [*filter(is_video, files)])


def _is_zip(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".zip"


def relink(store: Store, source: Path) -> None:
    """Point a project at its data's new place, after either of the two was moved or renamed."""
    old = store.source
    refusal = OutputError(f"{store.folder}: is the project of {old}. Choose another folder.")
    if old is None or old.exists():
        raise refusal

    def moved(path: Path) -> Path:
        if path.anchor != old.anchor:  # on Windows no relative path leads to another drive
            return path
        return Path(os.path.normpath(source / os.path.relpath(path, old)))

    files = {image_id: Path(path) for image_id, _, path, _ in store.files()}
    places = {
        id: moved(path) for id, path in files.items() if not path.is_relative_to(store.folder)
    }
    if 2 * sum(path.is_file() for path in places.values()) <= len(places):  # other data
        raise refusal
    with store.writing():
        for image_id, path in places.items():
            store.set_file(image_id, path)
        store.set_path("root", moved(store.get_path("root") or old))
        store.set_path("source", source)


def _import_labels(store: Store, data: Dataset) -> None:
    class_ids = [store.import_class(as_text(name)) for name in data.classes]
    splits = defaultdict(list)
    for split, samples in data.splits.items():
        for sample in samples:
            splits[sample.name].append(split)
    for sample in track(data, "Importing", len(data)):
        image = ImageRecord(
            0,
            as_text(sample.name),
            ImageState.IMPORTED,
            width=sample.width,
            height=sample.height,
            model_labelled=bool(data.notices),
            splits=tuple(splits[sample.name]),
            class_id=None if sample.label is None else class_ids[sample.label],
            boxes=imported_boxes(sample.truth, class_ids),
        )
        store.add_image(image, _file_of(store, sample))
    if data.notices:
        shutil.copyfile(data.notices[0], store.folder / NOTICE)
    given_ids = zip(class_ids, map(data.class_ids.get, data.classes), strict=True)
    store.set_value("class_ids", {str(ours): id for ours, id in given_ids if id is not None})
    image_ids = {as_text(one.name): one.source_id for one in data if one.source_id is not None}
    store.set_value("image_ids", image_ids)
    store.set_value("crops", [as_text(sample.name) for sample in data if sample.is_crop])
    store.set_value("task", data.task)
    store.set_value("skeleton", data.skeleton)
    notes = _summarise_problems(data)
    store.set_value("notes", notes)
    for note in notes:  # the page leaves out their advice on options
        log.warning("%s", note)


def _summarise_problems(data: Dataset) -> list[str]:
    problems = [one for one in data.problems if one.kind != "unlabelled picture"]
    examples = {problem.kind: problem for problem in reversed(problems)}
    counts = Counter(problem.kind for problem in problems)
    return [as_text(f"{kind} ({n}), such as {examples[kind]}") for kind, n in counts.items()]


def _mask_folders(data: Dataset, files: Iterable[Path]) -> set[Path]:
    """Folders of masks or previews, most of whose files are named after a labelled image."""
    labelled = {sample.path.parent for sample in data}
    stems, label_files = {sample.path.stem for sample in data}, set(data.label_files)
    votes: Counter[Path] = Counter()
    for file in files:
        if file.parent not in labelled:
            is_counterpart = file.stem in stems or file.stem.rpartition("_")[0] in stems
            votes[file.parent] += 1 if is_counterpart or file in label_files else -1
    masks = {file.parent for file in label_files if is_image(file)} - labelled
    return masks | {folder for folder, count in votes.items() if count > 0}


def _file_of(store: Store, sample: Sample) -> Path:
    if sample.frame is None:
        return _permanent_path(store, sample.path)
    copy = _new_copy(store, f"{Path(sample.name).stem}.png")
    save_portable(sample.read(), copy)
    return copy


def _permanent_path(store: Store, path: Path) -> Path:
    """`path` or, if it is a temporary file such as one from a zip, a copy in the project."""
    return Path(shutil.copyfile(path, _new_copy(store, path.name))) if is_scratch(path) else path


def _new_copy(store: Store, name: str) -> Path:
    (store.folder / _COPIES).mkdir(exist_ok=True)
    return unused_name(store.folder / _COPIES / f"{safe_name(Path(name).stem)}{Path(name).suffix}")


def _name(path: Path, root: Path) -> str:
    inside = str(path).removeprefix(f"{root}{os.sep}")
    relative = inside if inside != str(path) else os.path.relpath(path, root)
    return as_text(relative.replace(os.sep, "/"))


def _add_files(store: Store, root: Path, files: list[Path]) -> None:
    """Add the images and videos that the project lacks. No image file is opened."""
    skipped = set(store.get_value("skipped_folders", []))
    with store.writing():
        known = {text for _, name, path, _ in store.files() for text in (name, path)}
        for file in filter(is_image, files):
            name = _name(file, root)
            folder = name.rpartition("/")[0] or "."
            if not (name in known or str(file) in known or folder in skipped):
                splits = tuple(filter(None, map(standard_split, folder.split("/"))))[:1]
                store.add_image(ImageRecord(0, name, splits=splits), _permanent_path(store, file))
    # The frames of a Caltech .seq file are imported with their labels.
    videos = {_name(file, root): file for file in files if is_video(file)}
    if count := store.get_value("frames"):
        for name, video in videos.items():
            _add_frames(store, video, name, count)
    left_out = [name for name in videos if not count and not name.lower().endswith(".seq")]
    store.set_value("skipped_videos", left_out)


def _add_frames(store: Store, video: Path, name: str, count: int) -> None:
    from boxwood.labelling.selection import save_diverse_images  # slow to import

    if name in store.get_value("videos", []):
        return
    folder = _new_copy(store, video.stem)
    folder.mkdir()
    source = ImageSource([InputFile(video, name, Path(video.name))])
    try:
        frames = save_diverse_images(source, count, folder)
    except PictureError:
        log.warning("%s: no frame could be read; left out.", video)
        shutil.rmtree(folder)
        return
    with store.writing():
        if name not in (videos := store.get_value("videos", [])):
            known = {known for _, known, *_ in store.files() if known.startswith(f"{name}/")}
            new = [frame for frame in frames if f"{name}/{frame.file}" not in known]
            new = new[: max(count - len(known), 0)]
            for frame in frames:
                if frame in new:
                    store.add_image(ImageRecord(0, f"{name}/{frame.file}"), folder / frame.file)
                else:
                    (folder / frame.file).unlink()
            store.set_value("videos", [*videos, name])
