"""Clips in class folders, and what all formats of clips share."""

import re
from pathlib import Path

from boxwood.data.formats import folders
from boxwood.data.formats.draft import Draft
from boxwood.data.formats.tree import Tree
from boxwood.errors import LabelError, PictureError
from boxwood.io.video.clips import WHOLE, VideoFacts, probe
from boxwood.runtime.events import track
from boxwood.runtime.text import plural

_STRAY_SHARE = 0.1  # files of the other kind (image or clip) below this share are left out
# Folders that say where or when a video was recorded, and not what it shows.
_SOURCE_FOLDER = re.compile(
    r"(cam(era)?|ch(annel)?|day|week|site|session|batch|videos?|recordings?)[-_ ]?\d+"
    r"|20\d\d[-_.]?[01]\d[-_.]?[0-3]\d.*|\d{3}(apple|gopro|media)",
    re.IGNORECASE,
)


def find(tree: Tree) -> list[Path]:
    """The class folders of a tree's videos, whatever their names and the other files."""
    return folders.class_folders(tree.root, tree.videos)


def are_likely(tree: Tree) -> bool:
    """Whether a tree has more videos than images, in folders that could be named for classes."""
    return len(tree.videos) > len(tree.images) and bool(_class_folders(tree, tree.videos))


def _class_folders(tree: Tree, files: list[Path]) -> list[Path]:
    found = folders.class_folders(tree.root, files)
    return [] if all(_SOURCE_FOLDER.fullmatch(folder.name) for folder in found) else found


def refuse_mixed(tree: Tree) -> None:
    """Refuse class folders that could as well be a data set of images as one of clips."""
    if not (tree.videos and tree.images):
        return
    classes = set(_class_folders(tree, [*tree.images, *tree.videos]))
    images = [path for path in tree.images if not classes.isdisjoint(path.parents)]
    videos = [path for path in tree.videos if not classes.isdisjoint(path.parents)]
    if min(len(images), len(videos)) > _STRAY_SHARE * (len(images) + len(videos)):
        raise LabelError(
            f"{tree.root}: its class folders mix images and clips: {plural(len(images), 'image')}, "
            f"such as {images[0].name}, and {plural(len(videos), 'clip')}, such as "
            f"{videos[0].name}. A model learns from one kind. Move the others out, or choose with "
            "--format folders (the images) or --format clips."
        )


def read(draft: Draft, files: list[Path]) -> None:
    """Label each video with the class folder that it is in."""
    labelled = folders.label_by_folder(draft, files, draft.videos, "clip")
    folders.note_other_kind(draft, files, draft.images, "image")
    for entry in track(labelled, "Reading clips", len(labelled)):
        if facts := probe_or_note(draft, entry.file):
            entry.size, entry.span = (facts.width, facts.height), WHOLE
            draft.add_image(entry)


def probe_or_note(draft: Draft, path: Path) -> VideoFacts | None:
    """Measure a video, or record that it cannot be read."""
    try:
        return probe(path)
    except PictureError as error:
        draft.note_unreadable(path, error)
        return None
