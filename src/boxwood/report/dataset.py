"""The HTML report of `check`: a data set's contents and problems."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from boxwood.data.dataset import Dataset, Problem, Sample
from boxwood.data.label_checks import describe_shapes
from boxwood.errors import PictureError
from boxwood.io.drawing import class_colour, mask_colours
from boxwood.metrics.suspects import Suspect
from boxwood.report.charts import Axis, Series, Values, colour, dot_chart
from boxwood.report.page import write_page
from boxwood.report.shapes import Shapes
from boxwood.report.thumbnails import MAX_BOXES, Outline, Thumbnail, pixels, to_thumbnail
from boxwood.structures.detections import Boxes

MAX_PROBLEMS = 200  # of one kind
MAX_PAIRS = 40
MAX_SAMPLES = 16
MAX_SUSPECTS = 100
_SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}

_SampleInSplit = tuple[Sample, str]  # an image and its split


def write_dataset_page(
    path: Path,
    source: str,
    data: Dataset,
    *,
    counts: Mapping[str, int],
    split_counts: Mapping[str, Mapping[str, int]],
    sizes: Mapping[str, Values],
    problems: Sequence[Problem],
    pairs: Sequence[tuple[_SampleInSplit, _SampleInSplit]],
    suspects: Sequence[Suspect] | None = None,
    audit_notes: Sequence[str] = (),
) -> None:
    """Write the page. Counts and (N, 2) box sizes are by class; `pairs` are near-duplicates.

    `suspects` is None where there was no audit.
    """
    names = sorted(counts, key=lambda name: -counts[name])
    splits = sorted(split_counts, key=lambda split: _SPLIT_ORDER.get(split, len(_SPLIT_ORDER)))
    if not data.box_count:
        sizes = _image_sizes(data)
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    write_page(
        path,
        "dataset.html",
        source=source,
        data=data,
        rows=[
            {"name": name, "colour": colour(number), "count": counts[name]}
            for number, name in enumerate(names)
        ],
        split_counts={split: split_counts[split] for split in splits},
        chart=_size_chart([sizes[name] for name in names]),
        shape_summary=describe_shapes(data),
        problems=by_kind,
        max_problems=MAX_PROBLEMS,
        folder=f"{data.root}{os.sep}",
        n_pairs=len(pairs),
        pairs=[[(s, split, _thumbnail(s)) for s, split in pair] for pair in pairs[:MAX_PAIRS]],
        n_suspects=None if suspects is None else len(suspects),
        suspects=_suspect_cards(data, (suspects or ())[:MAX_SUSPECTS]),
        suspect_kinds={one.kind.name: one.kind for one in suspects or ()}.items(),
        audit_notes=audit_notes,
        samples=[sample_card(sample, data) for sample in _pick_samples(data, names)],
    )


def _image_sizes(data: Dataset) -> dict[str, Values]:
    sizes = np.array([(sample.width, sample.height) for sample in data], float).reshape(-1, 2)
    return {name: sizes[rows] for name, rows in zip(data.classes, data.presence().T, strict=True)}


def _size_chart(sizes: Sequence[Values]) -> str:
    sides = np.concatenate([np.empty((0, 2)), *sizes]).clip(1)
    if not len(sides):
        return ""
    limits = sides.min() / 1.6, sides.max() * 1.6
    series = [Series(number, *class_sizes.clip(1).T) for number, class_sizes in enumerate(sizes)]
    width, height = (Axis(f"{side} in pixels", limits, log=True) for side in ("Width", "Height"))
    return dot_chart("size", series, width, height)


def _labels(sample: Sample) -> list[int]:
    return [label for label in dict.fromkeys(sample.labels.tolist()) if label >= 0]


def _pick_samples(data: Dataset, names: Sequence[str]) -> list[Sample]:
    """Images drawn at random, from each class in turn."""
    by_class = defaultdict(list)
    for row in np.random.default_rng(0).permutation(len(data)):
        for label in _labels(data.samples[row]):
            by_class[data.classes[label]].append(data.samples[row])
    rounds = zip_longest(*(by_class[name][:MAX_SAMPLES] for name in names))
    picked = dict.fromkeys(sample for row in rounds for sample in row if sample)
    return list(picked)[:MAX_SAMPLES]


def sample_card(sample: Sample, data: Dataset) -> dict[str, Any]:
    """An image with its labels, for the macro `labelled_images`."""
    # Use the drawing colours, since the chart colours are too dark on a photograph.
    colours = {label: f"rgb{class_colour(label)}" for label in _labels(sample)}
    truth = sample.truth[-MAX_BOXES:]
    outlines = [Outline(box, "other") for box in truth.boxes]
    fills = mask_colours(truth.boxes)
    for row in np.flatnonzero(truth.is_object).tolist():
        shapes = replace(Shapes.of(truth, row, data.skeleton), mask_colour=f"rgb{fills[row]}")
        outlines[row] = Outline(truth.boxes[row], "truth", colours[truth.labels[row]], shapes)
    return {
        "file": sample.name,
        "thumbnail": _thumbnail(sample, outlines),
        "classes": {data.classes[label]: rgb for label, rgb in colours.items()},
    }


def _suspect_cards(data: Dataset, suspects: Sequence[Suspect]) -> list[tuple[Suspect, Thumbnail]]:
    """A close-up of each suspect, with the label in question, the suggestion and other labels."""
    samples, cards = {sample.name: sample for sample in data}, []
    for suspect in suspects:
        sample, involved = samples[suspect.file], []
        if suspect.box and suspect.name is not None:
            involved.append(Outline(suspect.box, "truth"))
        if suspect.suggested_box and (not involved or suspect.suggested_box != suspect.box):
            involved.append(Outline(suspect.suggested_box, "found"))
        others = [Outline(box, "other") for box in sample.truth.boxes]
        around = np.array([outline.box for outline in involved]) if involved else None
        if close_up := _thumbnail(sample, others + involved, around):
            cards.append((suspect, close_up))
    return cards


def _thumbnail(
    sample: Sample, outlines: Sequence[Outline] = (), around: Boxes | None = None
) -> Thumbnail | None:
    try:
        return to_thumbnail(pixels(sample), outlines, around)
    except PictureError:
        return None  # it is among the problems
