"""Whether mirror images would teach a model something false, as with arrows, digits and hands."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.tile_cache import TileCache, shuffled_epochs

log = logging.getLogger(__name__)

_IMAGES = 48
_THUMBNAIL = 16, 16
_FEWEST = 8  # objects of a class, for chance to be an unlikely cause
_MOST = 200
_AGREEING = 0.9


def may_mirror(album: TileCache, classes: Sequence[str], rng: np.random.Generator) -> bool:
    """False if the objects of some class nearly all face the same way."""
    showing = [piece for piece in album.pieces if piece.truth.is_object.any()]
    thumbnails: dict[int, list[NDArray[np.uint8]]] = defaultdict(list)
    for piece in itertools.islice(shuffled_epochs(showing, rng), min(len(showing), _IMAGES)):
        image, truth = (
            Image.fromarray(album.view(piece).rgb),
            piece.truth[piece.truth.is_object],
        )
        for box, label in zip(truth.boxes.tolist(), truth.labels.tolist(), strict=True):
            if len(thumbnails[label]) < _MOST:
                crop = image.resize(_THUMBNAIL, Image.Resampling.BILINEAR, tuple(box))
                thumbnails[label].append(np.asarray(crop))
    handed = [classes[label] for label, own in thumbnails.items() if faces_one_way(np.array(own))]
    if handed:
        log.info("No mirror images are used, since every %s faces the same way.", handed[0])
    return not handed


def faces_one_way(thumbnails: NDArray[np.uint8]) -> bool:
    """Whether (N, H, W, 3) images differ from their mirror images in the same manner."""
    if len(thumbnails) < _FEWEST:
        return False
    grey = thumbnails.mean(axis=3)
    edges = np.hypot(*np.gradient(grey, axis=(1, 2)))  # the same on a light and a dark ground
    lopsided = (edges - edges[..., ::-1]).reshape(len(edges), -1)
    lopsided /= np.linalg.norm(edges, axis=(1, 2))[:, None] + 1e-6
    others = (lopsided.sum(axis=0) - lopsided) / (len(lopsided) - 1)
    # A half-pixel bias of the boxes is shared by all objects too, but it is slight.
    return bool(np.mean((lopsided * others).sum(axis=1) > 0.02) >= _AGREEING)
