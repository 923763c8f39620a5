"""The data loader of pretraining: mosaics of partly labelled photographs, crowds and scenes.

Most sources label only some classes. So beside its boxes, a crop has regions in which certain
classes may be present without a box, and there the loss leaves those classes alone.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from corpus import CLASSES, DOUBTFUL, PARENTS, read_rgb
from synthetic_scenes import SceneGenerator, log_uniform

from boxwood.models.letterbox import PAD_VALUE
from boxwood.nn.matching import Targets
from boxwood.nn.trainer import DataLoader
from boxwood.structures import boxes as geometry

PERSON, FACE, OTHER = map(CLASSES.index, ("person", "face", "other"))
SURE_SCORES = dict.fromkeys(CLASSES, 0.85) | {"face": 0.35, "number plate": 0.35, "other": 0.95}
BEST_PART_SCORE = 0.06  # is enough for the best part within a parent
MIN_PART_WIDTH = 0.1  # of its parent's
UNLABELLED, LABELLED = 1, -1000  # a region's vote on a class; one that says labelled wins


class BatchShape(NamedTuple):
    width: int
    height: int
    mosaics: int
    scenes: int
    share: float


# Small crops see more photographs in the same time; large ones show objects at their full size.
BATCH_SHAPES = (
    BatchShape(256, 256, 8, 4, 0.5),
    BatchShape(384, 320, 6, 0, 0.3),
    BatchShape(512, 384, 4, 0, 0.2),
)
# Without an end on larger crops, an object that fills the input gets several partial boxes.
LATE_BATCH_SHAPES = (
    BatchShape(256, 256, 4, 8, 0.15),
    BatchShape(416, 320, 6, 0, 0.45),
    BatchShape(320, 416, 6, 0, 0.15),
    BatchShape(512, 384, 4, 0, 0.25),
)
LATE_PROGRESS = 0.77
MIN_SIDE, MAX_SIDE = 170, 640  # pixels; of a photograph's longer side in a mosaic
MIN_GAP = 56  # pixels; a narrower part of a mosaic stays empty
MIN_OBJECT_SIDE = 7  # pixels
MIN_VISIBILITY = 0.3
CROWD_SHARE = 0.1


@dataclass(frozen=True, slots=True, eq=False)
class PartialTargets(Targets):
    regions: torch.Tensor = field(default_factory=lambda: torch.zeros(0, 4))
    votes: torch.Tensor = field(default_factory=lambda: torch.zeros(0, len(CLASSES)))


class Labels(NamedTuple):
    boxes: np.ndarray  # (N, 4)
    labels: np.ndarray  # (N,)
    regions: np.ndarray  # (R, 4)
    votes: np.ndarray  # (R, classes) UNLABELLED, LABELLED or 0

    @classmethod
    def join(cls, parts):
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def doubting(self, rows):
        """With the boxes where `rows` is true turned into unlabelled regions of their class."""
        votes = UNLABELLED * np.eye(len(CLASSES))[self.labels[rows]]
        regions = np.r_[self.regions, self.boxes[rows]]
        return Labels(self.boxes[~rows], self.labels[~rows], regions, np.r_[self.votes, votes])

    def placed(self, scale, shift, window):
        """Scaled, shifted and cropped to a window. A negative scale flips."""

        def place(boxes):
            corners = np.sort(boxes.reshape(-1, 2, 2) * scale + shift, axis=1)
            return corners.reshape(-1, 4), corners.clip(window[:2], window[2:]).reshape(-1, 4)

        whole, boxes = place(self.boxes)
        is_cut = geometry.areas(boxes) <= MIN_VISIBILITY * geometry.areas(whole)
        sizes = geometry.sizes(boxes)
        is_tiny = (sizes.max(axis=1) < MIN_OBJECT_SIDE) | (sizes.min(axis=1) < 2)
        placed = self._replace(boxes=boxes, regions=place(self.regions)[1])
        return placed.doubting(is_cut | is_tiny)

    def as_targets(self):
        own_votes = LABELLED * np.eye(len(CLASSES))[self.labels]
        return PartialTargets(
            boxes=torch.tensor(self.boxes).float(),
            labels=torch.tensor(self.labels),
            ignored=torch.zeros(0, 4),
            regions=torch.tensor(np.r_[self.regions, self.boxes]).float(),
            votes=torch.tensor(np.r_[self.votes, own_votes]).float(),
        )


def labels_from(objects=(), regions=()):
    """From pairs of a box and its label, and triples of a region, class names and their vote."""
    return Labels(
        np.array([box for box, _ in objects], float).reshape(-1, 4),
        np.array([label for _, label in objects], int),
        np.array([box for box, _, _ in regions], float).reshape(-1, 4),
        np.array(
            [[vote * (name in names) for name in CLASSES] for _, names, vote in regions], float
        ).reshape(-1, len(CLASSES)),
    )


def best_part(photograph, parent):
    """The face or number plate with the highest score in a box that was searched, or None."""
    x0, y0, x1, y1 = parent.corners
    inside = [
        box
        for box in photograph.boxes
        if parent.name in PARENTS.get(box.name, ())
        and (box.score or 1) >= BEST_PART_SCORE
        and x0 < (box.corners[0] + box.corners[2]) / 2 < x1
        and y0 < (box.corners[1] + box.corners[3]) / 2 < y1
        and box.corners[2] - box.corners[0] > MIN_PART_WIDTH * (x1 - x0)
    ]
    return max(inside, key=lambda box: box.score or 1, default=None)


def sure_boxes(photograph):
    """The boxes that are learnt as objects."""
    best = [best_part(photograph, box) for box in photograph.boxes if box.has_parts_labelled]
    return [
        box
        for box in photograph.boxes
        if box.name != DOUBTFUL and ((box.score or 1) >= SURE_SCORES[box.name] or box in best)
    ]


def labels_of(photograph):
    """A part is background outside its parents, and inside those whose part was found."""
    complete, sure = set(photograph.complete), sure_boxes(photograph)
    complete |= {part for part, parents in PARENTS.items() if complete >= set(parents)}
    regions = [((0, 0, *photograph.size), set(CLASSES) - complete, UNLABELLED)]
    for box in photograph.boxes:
        parts = {part for part, parents in PARENTS.items() if box.name in parents}
        if box.name == DOUBTFUL:
            regions.append((box.corners, CLASSES, UNLABELLED))
        elif box not in sure:
            regions.append((box.corners, {box.name, *parts}, UNLABELLED))
        elif box.has_parts_labelled and best_part(photograph, box):
            # This cancels only the whole image's vote, so that a doubtful part inside still counts.
            regions.append((box.corners, parts - complete, -UNLABELLED))
        elif parts - photograph.complete:
            regions.append((box.corners, parts, UNLABELLED))
    return labels_from([(box.corners, CLASSES.index(box.name)) for box in sure], regions)


def degrade(rgb, rng):
    """Change the light and the colours; at times make it grey, dark, blurred or compressed."""
    is_dark = rng.random() < 0.08
    gain = rng.uniform(0.2, 0.5) if is_dark else rng.uniform(0.7, 1.3)
    curve = np.linspace(0, 1, 256)[:, None, None] ** log_uniform(rng, 0.7, 1.4)
    table = 255 * gain * rng.uniform(0.92, 1.08, 3) * curve + rng.uniform(-15, 25) * gain
    rgb = cv2.LUT(rgb, table.clip(0, 255).astype(np.uint8))
    saturation = 0 if rng.random() < 0.18 else rng.uniform(0.6, 1.3)
    rgb = cv2.transform(
        rgb, saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    )
    if rng.random() < 0.12:
        rgb = cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.3, 1.5), None, rng.uniform(0.3, 1.2))
    if is_dark:
        noise = rng.standard_normal((*rgb.shape[:2], 1), np.float32) * rng.uniform(1, 6)
        rgb = (rgb + noise).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.12:
        _, jpeg = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(20, 70))])
        rgb = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    return rgb


@dataclass
class PretrainingLoader(DataLoader):
    """A batch depends only on its step, its process and the progress, so a training can resume."""

    corpus: Path
    photographs: list
    weights: np.ndarray  # how often each photograph is drawn
    people: list  # RGBA cut-outs of standing people
    scenes: SceneGenerator
    seed: int = 0
    step: int = 0
    rank: int = 0  # of its process
    shapes: tuple = BATCH_SHAPES

    def __post_init__(self):
        self.labels = [labels_of(photograph) for photograph in self.photographs]
        self.cumulative = np.cumsum(self.weights) / np.sum(self.weights)

    def set_progress(self, progress):
        self.shapes = BATCH_SHAPES if progress < LATE_PROGRESS else LATE_BATCH_SHAPES

    def set_shard(self, shard):
        self.rank = shard.rank
        cv2.setNumThreads(1)

    def state_dict(self):
        return {"step": self.step}

    def load_state_dict(self, state):
        self.step = state["step"]

    def __next__(self):
        self.step += 1
        rng = np.random.default_rng([self.seed, self.step, self.rank])
        shape = self.shapes[rng.choice(len(self.shapes), p=[one.share for one in self.shapes])]
        crops = [self.mosaic(shape.width, shape.height, rng) for _ in range(shape.mosaics)]
        crops += [self.scene(rng) for _ in range(shape.scenes)]
        images = torch.from_numpy(np.stack([rgb for rgb, _ in crops]))
        return images, [labels.as_targets() for _, labels in crops]

    def scene(self, rng):
        scene = self.scenes(rng)
        labels = labels_from([(box, OTHER) for box in scene.truth.boxes])
        return scene.rgb, labels.doubting(~scene.truth.is_object)

    def mosaic(self, width, height, rng):
        """A photograph in a corner of the canvas, and more in the gaps that it leaves."""
        canvas = np.full((height, width, 3), PAD_VALUE, np.uint8)
        longest = min(1.45 * width, MAX_SIDE)
        gaps, parts = [(0, 0, width, height)], []
        while gaps:
            x0, y0, x1, y1 = gap = gaps.pop()
            if min(x1 - x0, y1 - y0) < MIN_GAP:
                continue
            shortest = MIN_SIDE if parts else max(MIN_SIDE, 0.7 * width)
            labels, (x, y) = self.paste_photograph(canvas, gap, (shortest, longest), rng)
            parts.append(labels)
            gaps += [(x, y0, x1, y), (x0, y, x1, y1)]
            longest = max(0.7 * longest, MIN_SIDE)
        labels = Labels.join(parts)
        if rng.random() < CROWD_SHARE:
            labels = self.paste_crowd(canvas, labels, rng)
        return degrade(canvas, rng), labels

    def paste_photograph(self, canvas, gap, side_range, rng):
        """Returns the labels of the part that fits the gap, and that part's lower right corner."""
        index = np.searchsorted(self.cumulative, rng.random())
        photograph, labels = self.photographs[index], self.labels[index]
        size = np.array(photograph.size)
        side = min(log_uniform(rng, *side_range), 1.3 * (photograph.labelled_side or size.max()))
        stretch = 2 ** (rng.uniform(-0.15, 0.15) * np.array([1, -1]))
        scaled = np.maximum(size * stretch * side / size.max(), 8).astype(int)
        scale = scaled / size
        rgb = read_rgb(self.corpus / photograph.path, scale.max())
        rgb = cv2.resize(rgb, scaled.tolist())

        shown = np.minimum(scaled, np.subtract(gap[2:], gap[:2]))
        focus, named = rng.random(2) * size, labels.boxes[labels.labels != OTHER]
        if len(named) and rng.random() < 0.8:
            focus = geometry.centres(named)[rng.integers(len(named))]
        start = (focus * scale - rng.uniform(0.25, 0.75, 2) * shown).clip(0, scaled - shown)
        left, top = start = start.astype(int)
        part = rgb[top : top + shown[1], left : left + shown[0]]
        x0, y0, x1, y1 = window = np.r_[gap[:2], gap[:2] + shown]
        shift = gap[:2] - start
        if rng.random() < 0.5:
            part, scale[0], shift[0] = cv2.flip(part, 1), -scale[0], x1 + left
        canvas[y0:y1, x0:x1] = part
        return labels.placed(scale, shift, window), (x1, y1)

    def paste_crowd(self, canvas, labels, rng):
        """Paste groups of people, smaller towards the top and shortened as from a high camera."""
        size = np.array(canvas.shape[1::-1])
        nearest, shortening = log_uniform(rng, 30, 0.6 * size[1]), rng.uniform(0.7, 1)
        feet = [rng.random(2) * size]
        for _ in range(int(log_uniform(rng, 2, 2 + 700 / nearest))):
            beside = feet[-1] + rng.normal(0, 1, 2) * (0.35 * nearest, 0.15 * nearest)
            feet.append(beside if rng.random() < 0.6 else rng.random(2) * size)
        owners = np.full(canvas.shape[:2], -1, np.int16)  # the person on top at each pixel
        boxes, areas = [], []
        for x, y in sorted(feet, key=lambda foot: foot[1]):
            person = self.people[rng.integers(len(self.people))][:, :: rng.choice([-1, 1])]
            scale = nearest * (0.6 + 0.4 * y / size[1]) * rng.uniform(0.9, 1.1) / len(person)
            person = cv2.resize(person, None, None, scale, scale * shortening, cv2.INTER_AREA)
            corner = np.int32([x - person.shape[1] / 2, y - 0.8 * len(person)])
            box = np.r_[corner, corner + person.shape[1::-1]]
            x0, y0, x1, y1 = box.clip(0, np.tile(size, 2))
            if x0 == x1 or y0 == y1:
                continue
            areas.append((person[..., 3] > 127).sum())
            person = person[y0 - box[1] : y1 - box[1], x0 - box[0] : x1 - box[0]]
            alpha, region = person[..., 3:] / np.float32(255), canvas[y0:y1, x0:x1]
            region[:] = region + alpha * (person[..., :3] * rng.uniform(0.5, 1) - region)
            owners[y0:y1, x0:x1][alpha[..., 0] > 0.5] = len(boxes)
            boxes.append((x0, y0, x1, y1))
        visible = np.bincount(owners.ravel() + 1, minlength=len(boxes) + 1)[1:]
        crowd = labels_from(
            [(box, PERSON) for box in boxes], [(box, {"face"}, UNLABELLED) for box in boxes]
        ).doubting(visible <= MIN_VISIBILITY * np.array(areas))
        is_covered = [
            (owners[y0 : y1 + 1, x0 : x1 + 1] >= 0).mean() > 0.5
            for x0, y0, x1, y1 in labels.boxes.astype(int)
        ]
        return Labels.join([labels.doubting(np.array(is_covered, bool)), crowd])
