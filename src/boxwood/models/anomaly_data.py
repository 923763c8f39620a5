"""The training data of an anomaly detector, and the result of fitting one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Rgb
from boxwood.models.anomaly_region import TrainedRegion
from boxwood.models.backends import AnomalyBackend
from boxwood.models.context import History


@dataclass(frozen=True, slots=True, eq=False)
class AnomalyData:
    """Images that are said to be good. A few of them may not be."""

    images: Sequence[Rgb]  # N inputs of one size: whole images or tiles, read on demand
    groups: NDArray[np.int64]  # (N,) from 0; the shots and the tiles of one part share a group
    digest: str = ""  # identifies the images, for `run_identity`
    validation_count: int = 0  # images or tiles that are scored after training, within its time
    region: TrainedRegion | None = None  # what is inspected of each whole image


class AnomalyFit(NamedTuple):
    """A trained anomaly detector, and what training found out about its images."""

    backend: AnomalyBackend
    history: History
    # (N,) each image's score as if its group had not been trained on; NaN where there is none.
    # A method whose settings have CROSS_VALIDATES gives them, and they set its threshold.
    scores: NDArray[np.float32] | None = None
    suspects: Sequence[int] = ()  # rows of the images that look defective, the likeliest first
    # (M,) such scores of copies that were moved and relit, as a line may show them another day.
    drifted_scores: NDArray[np.float32] | None = None
