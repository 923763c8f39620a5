"""Which classes are taken for which."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.matching import Matches
from boxwood.metrics.mistakes import Kind, Mistake
from boxwood.structures.detections import Truth


def confusion(
    truths: Sequence[Truth], matches: Matches, mistakes: Sequence[Mistake]
) -> NDArray[np.int64]:
    """(classes + 1, classes + 1) labelled class by detected class; the last of each is nothing.

    Every object is counted once in its row, and every detection once in its column: an object
    goes to its hit, else to the surest box of a wrong class on it, else to nothing.
    """
    objects, hits = matches.objects.sum(axis=0), matches.hits
    n = len(objects)
    table = np.zeros((n + 1, n + 1), np.int64)
    table[range(n), range(n)] = np.bincount(matches.labels[hits], minlength=n)
    images, rows = matches.pictures[hits].tolist(), matches.truth_rows[hits].tolist()
    taken = set(zip(images, rows, strict=True))
    for mistake in mistakes:
        target = mistake.image, mistake.truth_row
        if mistake.kind is Kind.WRONG_CLASS and target not in taken:
            taken.add(target)
            table[truths[mistake.image].labels[mistake.truth_row], mistake.label] += 1
        elif mistake.kind is not Kind.MISSED:
            table[n, mistake.label] += 1
    table[:n, n] = objects - table[:n].sum(axis=1)
    return table
