"""Everything about a model other than its learnt arrays: the JSON in its file."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset, TaskName
from boxwood.learning.calibration import PlattScaling, softmax
from boxwood.models.anomaly_region import TrainedRegion
from boxwood.models.context import History, TrainContext
from boxwood.models.exposure import ExposureRange
from boxwood.models.letterbox import Letterbox
from boxwood.models.trained_view import TrainedView
from boxwood.structures.keypoints import Skeleton


@dataclass(frozen=True, slots=True)
class ModelCard:
    """A model's task, classes, calibration and provenance. Its fields are stored by name."""

    method: str
    classes: Annotated[tuple[str, ...], Meta(min_length=1)]
    calibrations: tuple[PlattScaling, ...]  # one for each class
    task: TaskName = "detect"
    white: Annotated[int, Meta(ge=1, le=65535)] | None = None  # the 16-bit sample that becomes 255
    training: dict[str, Any] = field(default_factory=dict)  # a description, for people to read
    validation: dict[str, Any] = field(default_factory=dict)  # its scores on held-out images
    # The images that training held out: a digest of each name, to its perceptual hash.
    held_out: dict[str, Annotated[bytes, Meta(min_length=32, max_length=32)]] = field(
        default_factory=dict
    )
    exposure: ExposureRange | None = None  # of the images that an anomaly detector accepts
    region: TrainedRegion | None = None  # the part of them that it inspects, if not all
    input_size: Letterbox | None = None  # that it stretches them to, unless it cuts squares
    # The longest video to which a clip classifier gives one answer, and not a timeline.
    clip_seconds: Annotated[float, Meta(ge=0, le=3600)] | None = None
    # A clip classifier's classes whose training clips were `frozen`, such as "idle", or `blank`.
    still_classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    min_probability: Annotated[float, Meta(ge=0, le=1)] = 0.0  # under it, a classifier is unsure
    examples: tuple[bytes, ...] = field(default=(), repr=False)  # small JPEG files of good images
    # A detector's classes that are parts of other objects, such as faces.
    parts: tuple[str, ...] = ()
    # A detector's classes that identify people, if it has others that blurring can leave visible.
    private: tuple[str, ...] = ()
    # Groups of a detector's classes of which one object can have only one, such as car and truck.
    alternatives: tuple[tuple[str, ...], ...] = ()
    skeleton: Skeleton | None = None  # of a detector that predicts key points
    view: TrainedView | None = None  # from which a semantic segmenter chooses an unset `tile`

    def __post_init__(self) -> None:
        if not len(self.classes) == len(set(self.classes)) == len(self.calibrations):
            raise ValueError("each class must have a name of its own and one calibration")
        if not {*self.parts, *self.private} <= set(self.classes):
            raise ValueError("a part or a private class is not among the classes")
        if not all(math.isfinite(fit.slope + fit.bias) for fit in self.calibrations):
            raise ValueError("a calibration is not finite")

    def with_note(self, note: str) -> "ModelCard":
        """A copy whose validation scores, if it has any, come with this note."""
        if not self.validation:
            return self
        notes = dict.fromkeys([note, *self.validation.get("notes", ())])
        return replace(self, validation=self.validation | {"notes": list(notes)})

    def class_probabilities(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        """Turn a classifier's (..., classes) raw scores into probabilities."""
        return softmax(self.calibrated_logits(logits))

    def calibrated_logits(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        """Scale and shift (..., classes) raw scores by each class's calibration."""
        slopes, biases = np.array([(fit.slope, fit.bias) for fit in self.calibrations]).T
        return np.asarray(slopes * logits + biases)

    @property
    def thresholds(self) -> dict[str, float]:
        """The lowest probability at which each class is reported."""
        pairs = zip(self.classes, self.calibrations, strict=True)
        return {name: calibration.threshold for name, calibration in pairs}

    @property
    def is_interrupted(self) -> bool:
        """Whether Ctrl-C or `Cancelled` ended its training."""
        return bool(self.training.get("interrupted"))

    @property
    def is_unfinished(self) -> bool:
        """Whether its training ended early, for that or any other reason."""
        return "cut_short" in self.training


def training_facts(
    data: Dataset, context: TrainContext, history: History, started: float
) -> dict[str, Any]:
    """A card's `training`. `started` is on the clock of `time.monotonic`."""
    facts = {
        "data": data.root.resolve().name,
        "images": len(data),
        "objects": data.counts_by_name(),
        "seed": context.seed,
        "seconds": round(history.earlier_seconds + time.monotonic() - started, 1),
    }
    optional = {
        "steps": history.curve[-1].step if history.curve else None,
        "curve": [list(point) for point in history.curve],
        "model_labelled": bool(data.notices),
        "chosen": dict(history.chosen),
        "cut_short": history.cut_short,
        "interrupted": history.is_interrupted,
        "workers": context.distributed.size if context.distributed.size > 1 else None,
    }
    return facts | {key: value for key, value in optional.items() if value}
