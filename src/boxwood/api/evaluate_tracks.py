"""Scoring a tracker's results against labelled tracks."""

import logging
import os
from pathlib import Path

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.formats.track_files import TRACK_SUFFIXES, read_tracks
from boxwood.data.formats.true_tracks import TrueTracks, read_true_tracks
from boxwood.errors import DataError
from boxwood.metrics.tracking import (
    TrackingScores,
    combine_sequences,
    remove_distractors,
    score_tracks,
)
from boxwood.runtime.events import EventHandler, listening, track
from boxwood.runtime.text import abbreviate, plural

log = logging.getLogger(__name__)


def evaluate_tracks(
    tracks: str | os.PathLike[str],
    data: Dataset | str | os.PathLike[str],
    *,
    format: str | None = None,
    on_event: EventHandler | None = None,
) -> TrackingScores:
    """Score tracks by HOTA, MOTA and IDF1, as the MOTChallenge benchmark does.

    Args:
        tracks: MOTChallenge rows, or the .csv or .jsonl that `track` wrote. For several
            sequences, a folder with such a file for each, named after it.
        data: A MOT folder or gt.txt, CVAT or CVML XML, or other labels with track ids. It needs
            no images. Give its path: a `Dataset` has boxes that were clipped to their images.
        format: The format of the labels, where it is not recognised.
        on_event: Is called with each `Progress`, and may raise `Cancelled`.
    """
    with listening(on_event):
        labels = data if isinstance(data, Dataset) else Path(data)
        where = labels.root if isinstance(labels, Dataset) else labels
        truths = read_true_tracks(labels, format and format.lower())
        files = _files_by_sequence(Path(tracks), list(truths), where)
        if not any(truths[name].is_scored.any() for name in files):
            raise DataError(f"{where}: has no boxes to score, other than ignored ones. Check it.")
        scores = {
            name: _score_sequence(truths[name], file)
            for name, file in track(files.items(), "Scoring", len(files))
        }
    return combine_sequences(scores) if len(scores) > 1 else next(iter(scores.values()))


def _files_by_sequence(tracks: Path, names: list[str], where: Path) -> dict[str, Path]:
    if not tracks.is_dir():
        if len(names) == 1:
            return {names[0]: tracks}
        if tracks.stem in names:
            log.info("Scoring only %s, of %s.", tracks.stem, plural(len(names), "sequence"))
            return {tracks.stem: tracks}
        raise DataError(
            f"{where}: has {len(names)} sequences ({abbreviate(names)}), and {tracks} is named for "
            "none. Give one sequence, or a folder of tracks with a file named after each."
        )
    files = {}
    for name in names:
        candidates = [tracks / f"{name}{suffix}" for suffix in TRACK_SUFFIXES]
        found = [file for file in candidates if file.is_file()]
        if len(found) != 1:
            raise DataError(
                f"{tracks}: has {plural(len(found), 'file')} for the sequence {name}. "
                f"It needs one of {abbreviate(file.name for file in candidates)}."
            )
        files[name] = found[0]
    return files


def _score_sequence(truth: TrueTracks, file: Path) -> TrackingScores:
    predicted = read_tracks(file)
    if not len(predicted):
        log.warning("%s: holds no tracks, so every object counts as missed.", file)
    if truth.frames is not None:
        is_labelled = np.array([frame in truth.frames for frame in predicted.frames.tolist()], bool)
        if outside := int(np.count_nonzero(~is_labelled)):
            boxes = plural(outside, "box")
            log.warning("%s: left out %s in frames that the labels do not cover.", file, boxes)
        predicted = predicted[is_labelled]
    elif late := int(np.count_nonzero(predicted.frames > truth.tracks.frames.max(initial=-1))):
        boxes = plural(late, "box")
        log.warning("%s: has %s after the last labelled frame, each a false positive.", file, boxes)
    predicted = remove_distractors(predicted, truth.tracks, truth.is_distractor)
    return score_tracks(truth.tracks[truth.is_scored], predicted)
