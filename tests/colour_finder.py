"""A zero-shot detector that knows two words, "red" and "blue", and needs no download."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

from boxwood.errors import ModelError
from boxwood.labelling import by_name
from boxwood.learning.calibration import PlattScaling
from boxwood.models.card import ModelCard
from boxwood.models.detector import Detector
from boxwood.models.zero_shot import Patches, ZeroShotBackend, ZeroShotSettings

WORDS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
_propose_by_name = by_name.propose_by_name


def embed_image(rgb):
    """One patch for each colour, whose box holds all pixels of that colour."""
    boxes, embeddings = np.tile(np.float32([0, 0, 1, 1]), (2, 1)), np.zeros((2, 2), np.float32)
    for row, colour in enumerate(WORDS.values()):
        ys, xs = np.nonzero(np.abs(rgb.astype(int) - colour).max(axis=2) < 70)
        if len(xs):
            boxes[row] = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
            embeddings[row, row] = 1
    return Patches(boxes, embeddings, np.full(2, -0.9, np.float32), np.full(2, 10, np.float32))


def load_model(source, threads=None):
    classes = tuple(query.name for query in source.queries)
    if "offline" in classes:
        raise ModelError("some/model cannot be downloaded. Check the connection.")
    queries = [[word in query.description.split() for word in WORDS] for query in source.queries]
    backend = ZeroShotBackend(embed_image, np.float32(queries), ZeroShotSettings())
    card = ModelCard("colours", classes, (PlattScaling(),) * len(classes))
    return replace(Detector(backend, card, 1), source=source)


def propose_by_name(*arguments):
    """Stands in for the studio's job, in its background process."""
    with patch.object(by_name, "load_model", load_model):
        return _propose_by_name(*arguments)
