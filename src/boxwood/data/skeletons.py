"""One skeleton for labels whose classes or files list different key points."""

from collections.abc import Iterable, Sequence

import numpy as np

from boxwood.errors import LabelError
from boxwood.runtime.text import abbreviate
from boxwood.structures.keypoints import MAX_KEYPOINTS, Keypoints, Skeleton


def join_skeletons(skeletons: Iterable[Skeleton | None]) -> Skeleton | None:
    """A skeleton with the points and edges of all. Points of the same name are one point."""
    parts = [*filter(None, dict.fromkeys(skeletons))]
    if len(parts) < 2:
        return parts[0] if parts else None
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    if len(names) > MAX_KEYPOINTS:
        raise LabelError(
            f"The labels name {len(names)} key points ({abbreviate(names)}), and the limit is "
            f"{MAX_KEYPOINTS}. Give the same point the same name on every object."
        )
    edges: dict[frozenset[int], tuple[int, int]] = {}
    counterparts: dict[int, int] = {}
    sigmas: dict[int, float] = {}
    for part in parts:
        index = [names.index(name) for name in part.names]
        for start, end in part.edges:
            edges.setdefault(frozenset((index[start], index[end])), (index[start], index[end]))
        counterparts |= {index[n]: index[other] for n, other in enumerate(part.flip_indices)}
        sigmas |= dict(zip(index, part.sigmas, strict=False))
    every = range(len(names))
    # Flips and sigmas are of use only if they are stated for every point.
    flips = [counterparts[n] for n in every] if {*counterparts.values()} == {*every} else []
    widths = [sigmas[n] for n in every] if len(sigmas) == len(names) else []
    return Skeleton(names, tuple(edges.values()), tuple(flips), tuple(widths))


def reorder_keypoints(keypoints: Keypoints, names: Sequence[str], skeleton: Skeleton) -> Keypoints:
    """(N, K, 3) points with these names, in the skeleton's order. Its others are unlabelled."""
    reordered = np.zeros((len(keypoints), len(skeleton.names), 3))
    for column, name in enumerate(names[: keypoints.shape[1]]):
        if name in skeleton.names:
            reordered[:, skeleton.names.index(name)] = keypoints[:, column]
    return reordered


def distinct_names(names: Iterable[object]) -> tuple[str, ...]:
    """Names for key points, in which a blank or repeated one has its index added."""
    distinct: dict[str, None] = {}
    for index, written in enumerate(names):
        name = str(written).strip()
        distinct[name if name and name not in distinct else f"{name} {index}".strip()] = None
    return tuple(distinct)
