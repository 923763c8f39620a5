"""The worst mistakes, drawn on their images."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import PictureError
from boxwood.io.images import Rgb
from boxwood.metrics.mistakes import NONE, Kind, Mistake
from boxwood.report.shapes import Shapes
from boxwood.report.thumbnails import Outline, Thumbnail, pixels, to_thumbnail
from boxwood.runtime.events import track
from boxwood.structures.boxes import sizes
from boxwood.structures.detections import Detections
from boxwood.structures.keypoints import Skeleton

log = logging.getLogger(__name__)

MAX_CARDS = 300
MAX_CARDS_PER_GROUP = 24  # of one kind in one class


@dataclass(frozen=True, slots=True)
class Card:
    """A close-up of one detection mistake."""

    mistake: Mistake
    file: str
    thumbnail: Thumbnail
    true_label: int  # of the object involved, or NONE
    size: list[int]  # width and height in pixels of the detection, or of the missed object


def read_images(data: Dataset, indices: Sequence[int]) -> Iterator[tuple[int, Sample, Rgb]]:
    """The index, sample and pixels of these images. One that cannot be read is only logged."""
    for index in track(indices, "Drawing mistakes", len(indices)):
        try:
            yield index, data.samples[index], pixels(data.samples[index])
        except PictureError as error:
            log.warning("Left out of the report: %s", error)


def detection_cards(
    data: Dataset, found: Sequence[Detections], mistakes: Sequence[Mistake]
) -> list[Card]:
    """The worst mistake of every class and kind, then the second worst, and so on."""
    is_present = [sample.path.is_file() for sample in data]  # predictions need no images
    groups: dict[tuple[int, Kind], list[Mistake]] = defaultdict(list)
    for mistake in sorted(mistakes, key=lambda mistake: -mistake.severity):
        if is_present[mistake.image]:
            groups[mistake.label, mistake.kind].append(mistake)
    largest_first = sorted(groups.values(), key=len, reverse=True)
    rounds = islice(zip_longest(*largest_first), MAX_CARDS_PER_GROUP)
    chosen = list(islice(filter(None, chain.from_iterable(rounds)), MAX_CARDS))

    cards: dict[Mistake, Card] = {}
    for image, sample, rgb in read_images(data, sorted({mistake.image for mistake in chosen})):
        cards |= {
            one: _card(one, sample, rgb, found[image], data.skeleton)
            for one in chosen
            if one.image == image
        }
    return [cards[mistake] for mistake in chosen if mistake in cards]


def _card(
    mistake: Mistake, sample: Sample, rgb: Rgb, found: Detections, skeleton: Skeleton | None
) -> Card:
    truth, true_label = sample.truth, NONE
    involved = []
    if mistake.truth_row != NONE:
        shapes = Shapes.of(truth, mistake.truth_row, skeleton)
        involved.append(Outline(truth.boxes[mistake.truth_row], "truth", shapes=shapes))
        true_label = int(truth.labels[mistake.truth_row])
    if mistake.row != NONE:
        shapes = Shapes.of(found, mistake.row, found.skeleton or skeleton)
        involved.append(Outline(found.boxes[mistake.row], "found", shapes=shapes))
    # The other labels show only their boxes, upright or rotated, so that the mistake stands out.
    plain = replace(truth, outlines=None, keypoints=None)
    others = [
        Outline(plain.boxes[row], "other", shapes=Shapes.of(plain, row, None))
        for row in np.flatnonzero(truth.labels == mistake.label).tolist()
    ]
    boxes = np.array([outline.box for outline in involved])
    size = sizes(boxes)[-1].round().astype(int).tolist()
    return Card(mistake, sample.name, to_thumbnail(rgb, others + involved, boxes), true_label, size)
