"""What `classify` returns for an image, a clip or a stretch of video."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.calibration import normalised_entropy

UNSURE = "unsure"  # the class name for an image that is novel, or under the threshold
NO_CLASS = "none"  # the word for an image that has none of a multi-label classifier's classes


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ClassificationResult:
    """The class that a classifier gave one image."""

    label: int  # an index into `classes`
    probabilities: NDArray[np.float64]  # (classes,) as if all classes were equally common
    classes: tuple[str, ...]
    source: str | None = None  # the file; None for pixels that were passed in
    frame: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    is_sure: bool = True  # False if it is novel, or under the threshold
    is_novel: bool = False  # unlike the training images: `novelty` is above `max_novelty`
    novelty: float | None = None  # None from a model that cannot tell
    samples: NDArray[np.float64] | None = None  # (passes, classes) of Monte Carlo dropout

    @property
    def name(self) -> str:
        """The most probable class's name, or `unsure` for an image unlike the training images."""
        return UNSURE if self.is_novel else self.best_name

    @property
    def best_name(self) -> str:
        """The most probable class's name, even for an image unlike the training images."""
        return self.classes[self.label]

    @property
    def uncertainty(self) -> float:
        """From 0 to 1: the entropy of the probabilities, averaged over any dropout passes."""
        probabilities = self.probabilities if self.samples is None else self.samples.mean(axis=0)
        return float(normalised_entropy(probabilities))

    @property
    def spread(self) -> float | None:
        """The standard deviation of `probability` over the dropout passes, if there were any."""
        return None if self.samples is None else float(self.samples[:, self.label].std())

    @property
    def probability(self) -> float:
        """The probability of the predicted class, from 0 to 1."""
        return float(self.probabilities[self.label])

    @property
    def names(self) -> list[str]:
        """The class's name, or `unsure`, as a list like `DetectionResult.names`."""
        return [self.name if self.is_sure else UNSURE]

    def __repr__(self) -> str:
        origin = f" for {self.source}" if self.source else ""
        return f"<ClassificationResult: {self.name} {self.probability:.2f}{origin}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `boxwood classify --json` prints them."""
        row = {
            "file_name": self.source,
            "class": self.name,
            "probability": self.probability,
            "probabilities": dict(zip(self.classes, self.probabilities.tolist(), strict=True)),
            "best_class": self.best_name,
            "sure": self.is_sure,
            "novelty": self.novelty,
        }
        if self.samples is None:
            return row
        return row | {"uncertainty": self.uncertainty, "spread": self.spread}


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class Segment(ClassificationResult):
    """The class of a clip, or of a stretch of a video."""

    start: float  # seconds since the video's first frame
    end: float

    def __repr__(self) -> str:
        times = f"{self.start:.2f} to {self.end:.2f} s"
        return f"<Segment: {self.name} {self.probability:.2f} from {times}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `boxwood classify --json` prints them."""
        row = ClassificationResult.to_dict(self)
        del row["novelty"]
        times = {"start": round(self.start, 3), "end": round(self.end, 3)}
        return {"file_name": self.source} | times | row


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class MultiLabelResult:
    """The classes that a multi-label classifier gave one image."""

    labels: tuple[int, ...]  # indices into `classes`, of those that reach their thresholds
    probabilities: NDArray[np.float64]  # (classes,) each by itself, so they need not sum to 1
    classes: tuple[str, ...]
    source: str | None = None  # the file; None for pixels that were passed in
    frame: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    is_novel: bool = False  # unlike the training images: `novelty` is above `max_novelty`
    novelty: float | None = None
    samples: NDArray[np.float64] | None = None  # (passes, classes) of Monte Carlo dropout

    @property
    def names(self) -> list[str]:
        """The names of its classes; or only `unsure`, for an image unlike the training images."""
        return [UNSURE] if self.is_novel else self.best_names

    @property
    def best_names(self) -> list[str]:
        """The names of its classes, even for an image unlike the training images."""
        return [self.classes[label] for label in self.labels]

    @property
    def is_sure(self) -> bool:
        """False for an image unlike the training images."""
        return not self.is_novel

    @property
    def summary(self) -> str:
        """Its classes and their probabilities, in words."""
        if self.is_novel:
            return f"{UNSURE}, unlike the training images (novelty {self.novelty:.2f})"
        words = (f"{self.classes[label]} {self.probabilities[label]:.2f}" for label in self.labels)
        return ", ".join(words) or NO_CLASS

    def __repr__(self) -> str:
        origin = f" for {self.source}" if self.source else ""
        return f"<MultiLabelResult: {self.summary}{origin}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `boxwood classify --json` prints them."""
        row = {
            "file_name": self.source,
            "classes": self.names,
            "probabilities": dict(zip(self.classes, self.probabilities.tolist(), strict=True)),
            "best_classes": self.best_names,
            "sure": self.is_sure,
            "novelty": self.novelty,
        }
        if self.samples is None:
            return row
        spreads = self.samples.std(axis=0).tolist()
        return row | {"spreads": dict(zip(self.classes, spreads, strict=True))}


@dataclass(frozen=True, slots=True, eq=False)
class Location:
    """Where in an image the evidence for a class lies, as `Classifier.locate` returns it."""

    heat: NDArray[np.float32] = field(repr=False)  # (rows, columns) from 0 to 1, over the image
    peak: tuple[float, float]  # x and y, in pixels
    box: tuple[float, float, float, float]  # x0, y0, x1, y1
