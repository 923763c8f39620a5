"""Recognising the images that a training held out, so that `eval` can score them again.

A model's card records each one as a digest of its name and its perceptual hash. The digest finds
the candidates without decoding the other images, and keeps file names out of the model. The hash
tells them from another data set's images of the same names.
"""

import hashlib

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.loading import map_samples
from boxwood.data.phash import MAX_DISTANCE, Hashes, hamming_distances, phash
from boxwood.models.model import Model
from boxwood.runtime.events import Failure


def record_held_out(val: Dataset, hashes: Hashes) -> dict[str, bytes]:
    """A card's `held_out`, from the validation images and their (N, 32) perceptual hashes."""
    return {_name_digest(sample): row.tobytes() for sample, row in zip(val, hashes, strict=True)}


def find_held_out(model: Model, data: Dataset) -> tuple[Sample, ...]:
    """The model's validation images in `data`; none unless at least half of them are there."""
    recorded = model.card.held_out
    candidates = data.subset(sample for sample in data if _name_digest(sample) in recorded)
    names = set()
    scaled = candidates.with_white(model.card.white)
    for sample, found in map_samples(scaled, phash, "Reading", model.threads):
        if isinstance(found, Failure):
            names.add(sample.name)  # so that scoring reports it
            continue
        expected = np.frombuffer(recorded[_name_digest(sample)], np.uint8)
        if hamming_distances(found[None], expected[None])[0] <= MAX_DISTANCE:
            names.add(sample.name)
    if 2 * len(names) < len(recorded):
        return ()
    return tuple(sample for sample in candidates if sample.name in names)


def _name_digest(sample: Sample) -> str:
    return hashlib.blake2b(ascii(sample.name).encode(), digest_size=8).hexdigest()
