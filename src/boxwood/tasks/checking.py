"""Checking a data set: its counts, its problems, duplicates across splits, and the label audit."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset, Problem, Sample
from boxwood.data.label_checks import (
    SPLITS,
    class_counts,
    describe_shapes,
    describe_unread,
    faulty_outlines,
    learnt_shapes,
)
from boxwood.data.loading import map_samples
from boxwood.data.phash import HASH_BYTES, Hashes, nearest_duplicates, phash
from boxwood.data.recordings import clip_hashes, shared_scenes
from boxwood.data.regions import why_regions
from boxwood.io.images import white_level
from boxwood.metrics.suspects import Suspect
from boxwood.models.settings import apply_changes
from boxwood.runtime.events import (
    Failure,
)
from boxwood.runtime.scratch import restore_archive_paths
from boxwood.runtime.threads import limit_blas_threads, thread_count
from boxwood.structures.boxes import sizes
from boxwood.tasks import TASKS
from boxwood.tasks.audit import Audit, AuditRequest, too_few_images
from boxwood.tasks.training import TrainOptions, choose_method

log = logging.getLogger(__name__)


AUDIT_MINUTES = 5.0


@dataclass(frozen=True, slots=True, eq=False)
class Duplicate:
    """An image, and a near-duplicate of it in another split."""

    sample: Sample
    split: str
    original: Sample  # the same as `sample` where two splits list one image
    original_split: str


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    """What `check` found. Counts include boxes that are marked difficult or crowd."""

    data: Dataset
    classes: Mapping[str, int]  # boxes by class; for class folders, images
    splits: Mapping[str, Mapping[str, int]]  # the same, for each split
    sizes: Mapping[str, NDArray[np.float64]]  # by class, (N, 2) width and height in pixels
    problems: tuple[Problem, ...]
    duplicates: tuple[Duplicate, ...]  # each is among the problems too
    audit: Audit | None = None  # where one was asked for

    @property
    def suspects(self) -> tuple[Suspect, ...]:
        """The labels that the audit thinks are wrong, the likeliest first."""
        return self.audit.suspects if self.audit else ()

    @property
    def unread_summary(self) -> str | None:
        """A sentence on the files in the data set's folder that were neither images nor labels."""
        return describe_unread(self.data) if self.data.unread_files else None

    @property
    def shape_summary(self) -> str:
        """A sentence on the objects' masks, rotated boxes and key points; empty without any."""
        return describe_shapes(self.data)

    def as_dict(self) -> dict[str, Any]:
        """Plain values, as `boxwood check --json` prints them."""
        found: dict[str, Any] = {
            "format": self.data.format,
            "model_labelled": bool(self.data.notices),
            "images": len(self.data),
            "boxes": self.data.box_count,
            "classes": dict(self.classes),
            "splits": {
                split: {
                    "images": len(samples),
                    "boxes": sum(len(sample.truth) for sample in samples),
                    "classes": dict(self.splits[split]),
                }
                for split, samples in self.data.splits.items()
            },
            "sizes": {name: _size_summary(wh) for name, wh in self.sizes.items() if len(wh)},
            "unread_files": [restore_archive_paths(file) for file in self.data.unread_files],
            "problems": [asdict(problem) for problem in self.problems],
        }
        if shapes := self.data.shape_counts():
            learns = ["regions"] if why_regions(self.data) else ["boxes", *learnt_shapes(self.data)]
            found |= {"shapes": shapes, "learns": learns}
        if skeleton := self.data.skeleton:
            found["keypoint_names"] = [*skeleton.names]
        if audit := self.audit:
            found["audit"] = {
                "method": audit.method,
                "images": audit.images,
                "notes": [*audit.notes],
            }
            found["suspects"] = [suspect.as_dict() for suspect in audit.suspects]
        return found


def audit_dataset(
    data: Dataset,
    minutes: float | None = None,
    method: str = "auto",
    *,
    seed: int = 0,
    threads: int | None = None,
    **changes: object,
) -> Findings:
    """The findings with an audit. Its time limit includes reading the images."""
    chosen = choose_method(method, data)
    # An audit judges only boxes and classes. To a sliding window, `shapes` is a count.
    if chosen.is_network and hasattr(chosen.defaults, "shapes"):
        changes = {"shapes": "boxes", **changes}
    settings = apply_changes(chosen.defaults, changes)
    minutes = AUDIT_MINUTES if minutes is None else minutes
    context = TrainOptions(seed, minutes, threads=threads).start(chosen)
    findings, readable, hashes = find_problems(data, thread_count(threads))
    request = AuditRequest(readable, hashes, chosen, settings, context)
    return replace(findings, audit=_audit(request))


def _audit(request: AuditRequest) -> Audit:
    if cause := too_few_images(request.data):
        return Audit(notes=(cause,))
    if request.context.is_out_of_time():
        note = f"Reading the {request.data.noun}s left no time to audit. Give more --minutes."
        return Audit(notes=(note,))
    with limit_blas_threads(1):
        return TASKS[request.data.task].audit(request)


def write_report(path: Path, findings: Findings) -> None:
    """Write the findings as an HTML page."""
    from boxwood.report.dataset import write_dataset_page  # loads Matplotlib

    write_dataset_page(
        path,
        findings.data.root.resolve().name,
        findings.data,
        counts=findings.classes,
        split_counts=findings.splits,
        sizes=findings.sizes,
        problems=findings.problems,
        pairs=[((d.original, d.original_split), (d.sample, d.split)) for d in findings.duplicates],
        suspects=findings.suspects if findings.audit else None,
        audit_notes=findings.audit.notes if findings.audit else (),
    )
    log.info("Wrote %s.", path)


def find_problems(data: Dataset, threads: int) -> tuple[Findings, Dataset, Hashes]:
    """The findings, the images that can be read, and the perceptual hash of each of those."""
    problems = [*TASKS[data.task].label_problems(data), *faulty_outlines(data)]
    hashes = {}
    scenes = {}
    scaled = data.with_white(white_level({sample.path for sample in data if not sample.span}))
    hash_rows = clip_hashes if any(sample.span for sample in data) else lambda rgb: phash(rgb)[None]
    for sample, result in map_samples(scaled, hash_rows, f"Checking {data.noun}s", threads):
        if isinstance(result, Failure):
            cause = str(result).removeprefix(f"{sample.path}: ")
            problems.append(Problem("unreadable picture", str(sample.path), "", cause))
        else:
            hashes[sample.name] = result[0]
            if sample.span:
                scenes[sample.name] = result[1:]
    duplicates = tuple(_find_duplicates(data, hashes))
    for found in duplicates:  # each is reported once
        scenes.pop(found.sample.name, None)
    problems += shared_scenes(*_by_split(data, scenes)) if scenes else ()
    findings = Findings(
        data,
        class_counts(data),
        {split: class_counts(data.subset(samples)) for split, samples in data.splits.items()},
        _box_sizes(data),
        (*problems, *map(_duplicate_problem, duplicates)),
        duplicates,
    )
    readable = scaled.subset(sample for sample in scaled if sample.name in hashes)
    return findings, readable, np.array([*hashes.values()], np.uint8).reshape(-1, HASH_BYTES)


def _by_split(
    data: Dataset, hashes: Mapping[str, NDArray[np.uint8]]
) -> tuple[dict[str, list[Sample]], dict[str, Hashes]]:
    """The samples of each split that have a hash, and those hashes."""
    names = [split for split in SPLITS if split in data.splits]
    members = {split: [s for s in data.splits[split] if s.name in hashes] for split in names}
    stacks = {
        split: np.array([hashes[s.name] for s in samples], np.uint8).reshape(-1, HASH_BYTES)
        for split, samples in members.items()
    }
    return members, stacks


def _find_duplicates(data: Dataset, hashes: Mapping[str, NDArray[np.uint8]]) -> Iterator[Duplicate]:
    members, stacks = _by_split(data, hashes)
    max_distance = TASKS[data.task].duplicate_distance
    for earlier, later in combinations(members, 2):
        shared = set(members[earlier])
        rows = nearest_duplicates(stacks[later], stacks[earlier], max_distance).tolist()
        for sample, row in zip(members[later], rows, strict=True):
            if sample in shared:
                yield Duplicate(sample, later, sample, earlier)
            elif row >= 0:
                yield Duplicate(sample, later, members[earlier][row], earlier)


def _duplicate_problem(found: Duplicate) -> Problem:
    relation = f"a near-duplicate of {found.original.name}"
    if found.original is found.sample:
        relation = "also"
    message = (
        f"is in {found.split}, and {relation} in {found.original_split}, "
        "which makes scores too high. Keep it in one split."
    )
    return Problem("duplicate across splits", str(found.sample.path), "", message)


def _box_sizes(data: Dataset) -> dict[str, NDArray[np.float64]]:
    boxes = np.concatenate([np.empty((0, 4)), *(sample.truth.boxes for sample in data)])
    labels = np.concatenate([np.empty(0, int), *(sample.truth.labels for sample in data)])
    return {name: sizes(boxes[labels == label]) for label, name in enumerate(data.classes)}


def _size_summary(box_sizes: NDArray[np.float64]) -> dict[str, list[float]]:
    """The width and height of the smallest, the median and the largest box, by area."""
    ordered = box_sizes[np.argsort(box_sizes.prod(axis=1))].round(1).tolist()
    return {"smallest": ordered[0], "median": ordered[len(box_sizes) // 2], "largest": ordered[-1]}
