"""The worst mistakes, drawn on their images."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import PictureError
from boxwood.io.images import Rgb
from boxwood.metrics.mistakes import NONE, Kind, Mistake
from boxwood.report.views import Outline, View, pixels, view
from boxwood.runtime.events import track
from boxwood.structures.boxes import sizes
from boxwood.structures.detections import Detections

log = logging.getLogger(__name__)

MOST_CARDS = 300
MOST_ALIKE = 24  # of one kind in one class


@dataclass(frozen=True, slots=True)
class Card:
    mistake: Mistake
    file: str
    view: View
    true_label: int  # of the object concerned, or NONE
    size: list[int]  # width and height in pixels of the detection, or of the missed object


def gallery(data: Dataset, found: Sequence[Detections], mistakes: Sequence[Mistake]) -> list[Card]:
    """The gravest mistake of every class and kind, then the second gravest, and so on."""
    present = [sample.path.is_file() for sample in data]  # predictions are scored without images
    groups: dict[tuple[int, Kind], list[Mistake]] = defaultdict(list)
    for mistake in sorted(mistakes, key=lambda mistake: -mistake.gravity):
        if present[mistake.image]:
            groups[mistake.label, mistake.kind].append(mistake)
    largest_first = sorted(groups.values(), key=len, reverse=True)
    rounds = islice(zip_longest(*largest_first), MOST_ALIKE)
    chosen = list(islice(filter(None, chain.from_iterable(rounds)), MOST_CARDS))

    cards: dict[Mistake, Card] = {}
    images = sorted({mistake.image for mistake in chosen})
    for image in track(images, "Drawing mistakes", len(images)):
        sample = data.samples[image]
        try:
            rgb = pixels(sample)
        except PictureError as error:
            log.warning("Left out of the report: %s", error)
            continue
        cards |= {m: _card(m, sample, rgb, found[image]) for m in chosen if m.image == image}
    return [cards[mistake] for mistake in chosen if mistake in cards]


def _card(mistake: Mistake, sample: Sample, rgb: Rgb, found: Detections) -> Card:
    truth, true_label = sample.truth, NONE
    concerned = []
    if mistake.truth_row != NONE:
        concerned.append(Outline(truth.boxes[mistake.truth_row], "truth"))
        true_label = int(truth.labels[mistake.truth_row])
    if mistake.row != NONE:
        concerned.append(Outline(found.boxes[mistake.row], "found"))
    others = [Outline(box, "other") for box in truth.boxes[truth.labels == mistake.label]]
    boxes = np.array([outline.box for outline in concerned])
    size = sizes(boxes)[-1].round().astype(int).tolist()
    return Card(mistake, sample.name, view(rgb, others + concerned, boxes), true_label, size)
