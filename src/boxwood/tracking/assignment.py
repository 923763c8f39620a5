"""Optimal assignment where each row has only a few candidate columns.

SciPy's solver needs the dense matrix, so its time grows with the square of the number of objects.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import exact_kernel, step

UNASSIGNED = -1
_MAX_CANDIDATES = 8


class Candidates(NamedTuple):
    """The best few columns of each row. A slot with a gain of 0 is empty."""

    columns: NDArray[np.int64]  # (rows, K)
    gains: NDArray[np.float64]  # (rows, K)

    @classmethod
    def empty(cls, rows: int) -> "Candidates":
        """No candidates for any of the rows."""
        shape = rows, _MAX_CANDIDATES
        return cls(np.zeros(shape, np.int64), np.zeros(shape))


@step
def offer(columns: NDArray[np.int64], gains: NDArray[np.float64], column: int, gain: float) -> None:
    """Replace a row's worst candidate with this one, if its gain is higher."""
    worst = 0
    for place in range(1, len(gains)):
        if gains[place] < gains[worst]:
            worst = place
    if gain > gains[worst]:
        columns[worst], gains[worst] = column, gain


@exact_kernel
def assign(
    columns: NDArray[np.int64], gains: NDArray[np.float64], column_count: int
) -> NDArray[np.int64]:
    """(rows,) the column of each row, or `UNASSIGNED`, for the greatest total gain.

    This is the Hungarian method by shortest augmenting paths. Each row has a further column of
    its own, with no gain, which stands for leaving it unassigned.
    """
    row_count, places = gains.shape
    total = column_count + row_count
    row_potential, column_potential = np.zeros(row_count), np.zeros(total)
    column_of, row_of = np.full(row_count, UNASSIGNED), np.full(total, UNASSIGNED)
    distance, reached_from = np.full(total, np.inf), np.full(total, UNASSIGNED)
    is_final, reached = np.zeros(total, np.bool_), np.full(total, UNASSIGNED)
    for new_row in range(row_count):
        row, reached_count, length, nearest = new_row, 0, 0.0, 0
        while row != UNASSIGNED:  # Dijkstra's search for the nearest free column
            for place in range(places + 1):
                gain = gains[row, place] if place < places else 0.0
                column = columns[row, place] if gain > 0 else column_count + row
                through_row = length - gain - row_potential[row] - column_potential[column]
                if through_row < distance[column] and not is_final[column]:
                    if distance[column] == np.inf:
                        reached[reached_count] = column
                        reached_count += 1
                    distance[column], reached_from[column] = through_row, row
            length = np.inf
            for column in reached[:reached_count]:
                if not is_final[column] and distance[column] < length:
                    nearest, length = column, distance[column]
            is_final[nearest], row = True, row_of[nearest]

        row_potential[new_row] += length
        for column in reached[:reached_count]:
            if is_final[column] and column != nearest:
                row_potential[row_of[column]] += length - distance[column]
                column_potential[column] -= length - distance[column]
            distance[column], is_final[column] = np.inf, False
        while nearest != UNASSIGNED:
            row = row_of[nearest] = reached_from[nearest]
            column_of[row], nearest = nearest, column_of[row]
    for row in range(row_count):
        if column_of[row] >= column_count:
            column_of[row] = UNASSIGNED
    return column_of
