"""The worst mistakes, drawn on their images."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import PictureError
from boxwood.io.images import Rgb
from boxwood.metrics.mistakes import NONE, Kind, Mistake
from boxwood.report.thumbnails import Outline, Thumbnail, pixels, to_thumbnail
from boxwood.runtime.events import track
from boxwood.structures.boxes import sizes
from boxwood.structures.detections import Detections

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
        cards |= {m: _card(m, sample, rgb, found[image]) for m in chosen if m.image == image}
    return [cards[mistake] for mistake in chosen if mistake in cards]


def _card(mistake: Mistake, sample: Sample, rgb: Rgb, found: Detections) -> Card:
    truth, true_label = sample.truth, NONE
    involved = []
    if mistake.truth_row != NONE:
        involved.append(Outline(truth.boxes[mistake.truth_row], "truth"))
        true_label = int(truth.labels[mistake.truth_row])
    if mistake.row != NONE:
        involved.append(Outline(found.boxes[mistake.row], "found"))
    others = [Outline(box, "other") for box in truth.boxes[truth.labels == mistake.label]]
    boxes = np.array([outline.box for outline in involved])
    size = sizes(boxes)[-1].round().astype(int).tolist()
    return Card(mistake, sample.name, to_thumbnail(rgb, others + involved, boxes), true_label, size)
