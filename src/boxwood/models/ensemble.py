"""Several detectors that run on the same images, and report under one list of classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxwood.data.skeletons import join_skeletons, reorder_keypoints
from boxwood.errors import UsageError
from boxwood.models.detector import Detector, labels_of
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import SHAPE_NOUNS, Detections
from boxwood.structures.keypoints import Skeleton

_SAME_OBJECT_IOU = 0.5


class Ensemble:
    """One or more detectors. Classes whose names differ at most in letter case are one class."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        if not detectors:
            raise UsageError("model must be a detector, or a list of one or more.")
        self.detectors = tuple(detectors)
        self._labels = []  # for each detector, the index in `classes` of each of its own
        classes: list[str] = []
        for detector in detectors:
            names = [_known_spelling(name, detector.classes, classes) for name in detector.classes]
            classes += [name for name in names if name not in classes]
            self._labels.append(np.array([classes.index(name) for name in names], np.int64))
        self.classes = tuple(classes)
        self.skeleton = join_skeletons(one.card.skeleton for one in detectors)

    def labels_of(self, names: Sequence[str]) -> list[int]:
        """The label of each class name, once each. Case is ignored where that is unambiguous."""
        return labels_of(names, self.classes, " + ".join(one.name for one in self.detectors))

    def default_classes(self, *, blur: bool = False) -> list[str]:
        """The classes that are among any detector's `default_classes`."""
        labels = {
            int(labels[detector.classes.index(name)])
            for detector, labels in zip(self.detectors, self._labels, strict=True)
            for name in detector.default_classes(blur=blur)
        }
        return [self.classes[label] for label in sorted(labels)]

    def relabel(self, parts: Sequence[Detections]) -> list[Detections]:
        """Each detector's detections, with the labels of `classes` and the points of `skeleton`."""
        return [
            _with_skeleton(replace(part, labels=labels[part.labels]), self.skeleton)
            for part, labels in zip(parts, self._labels, strict=True)
        ]


def _with_skeleton(found: Detections, joined: Skeleton | None) -> Detections:
    """The key points in the order of the joined skeleton. The other models' have a score of 0."""
    if found.keypoints is None or not (found.skeleton and joined) or found.skeleton == joined:
        return found
    keypoints = reorder_keypoints(found.keypoints, found.skeleton.names, joined)
    return replace(found, keypoints=keypoints, skeleton=joined)


def _known_spelling(name: str, own: Sequence[str], known: Sequence[str]) -> str:
    """An earlier model's spelling of a class. A model's `a` and `A` stay two classes."""
    matches = [other for other in known if other.casefold() == name.casefold()]
    is_ambiguous = sum(other.casefold() == name.casefold() for other in own) > 1
    return matches[0] if len(matches) == 1 and not is_ambiguous else name


def merge_detections(parts: Sequence[Detections], size: tuple[int, int]) -> Detections:
    """The detections of several models in one image of this width and height, best first.

    Where two models box the same object with the same label, the higher score stays, and takes
    any shape that only the other model gives. A model's own boxes never suppress each other, since
    its own NMS setting has already kept them.
    """
    if len(parts) == 1:
        return parts[0]
    found = Detections.join(parts, size)
    models = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    order = np.argsort(-found.scores, kind="stable")
    found, models = found[order], models[order]
    is_kept, repeats = np.ones(len(found), bool), []
    for row in range(len(found)):
        if not is_kept[row]:
            continue
        overlaps = geometry.iou(found.boxes[row : row + 1], found.boxes[row:])[0]
        is_same = (overlaps > _SAME_OBJECT_IOU) & (found.labels[row:] == found.labels[row])
        is_same &= is_kept[row:] & (models[row:] != models[row])
        # Only the closest box of each other model is this object. Its others are neighbours.
        for model in np.unique(models[row:][is_same]):
            repeat = row + np.argmax(overlaps * (is_same & (models[row:] == model)))
            is_kept[repeat] = False
            repeats.append((row, repeat))
    for shape in SHAPE_NOUNS:
        has_shape = np.array([getattr(part, shape) is not None for part in parts])[models]
        sources = np.arange(len(found))
        for row, repeat in repeats:
            if has_shape[repeat] and not has_shape[sources[row]]:
                sources[row] = repeat
        found = replace(found, **{shape: getattr(found[sources], shape)})
    return found[is_kept]
