"""What every neural detector is: a backbone, and layers on it with a loss and a way to decode."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from boxwood.models.letterbox import Letterbox
from boxwood.models.scale_search import TrainedScale
from boxwood.nn.anchors import Shape, Sizes
from boxwood.nn.backbone import Backbone
from boxwood.nn.decoding import Found
from boxwood.nn.matching import Targets
from boxwood.nn.proposing import Proposer

Anchors = tuple[tuple[Shape, ...], ...]  # the shapes of each level, from the finest


@dataclass(frozen=True, slots=True)
class Plan:
    """What is chosen from the user's boxes, and stored with the weights."""

    frame: Letterbox
    anchors: Anchors = ()
    measured_strides: bool = False  # see `Backbone`
    trained_scale: TrainedScale | None = None

    def __post_init__(self) -> None:
        sides = [side for level in self.anchors for shape in level for side in shape]
        if len(sides) > 1024 or not all(0 < side < math.inf for side in sides):
            raise ValueError("an anchor has no size, or there are too many")


class Network(nn.Module, ABC):
    STRIDES: ClassVar[tuple[int, ...]] = (8, 16, 32)  # of the backbone's features that it reads
    WHOLE_FRAMES: ClassVar[bool] = False  # it cannot learn from crops smaller than its input
    ZOOM: ClassVar[float] = 0.5  # how far training rescales images, as a power of two
    SIZE_STEPS: ClassVar[int] = 0  # by how many times 32 pixels a batch's size varies, either way
    NEEDS_MASKS: ClassVar[bool] = False

    proposer: Proposer | None = None  # where its regions come from, if it cannot propose its own

    def __init__(self, backbone: Backbone, plan: Plan, settings: Any, classes: int) -> None:
        super().__init__()
        self.backbone, self.plan, self.overlap = backbone, plan, settings.overlap

    @staticmethod
    def anchors_for(sizes: Sizes) -> Anchors:
        """Anchors for objects of these sizes in the input."""
        return ()

    def inputs(self, images: Tensor, targets: list[Targets]) -> tuple[Tensor, list[Targets]]:
        """What the backbone and the loss are given of a batch."""
        return images, targets

    @abstractmethod
    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        """The parts of the loss, given the backbone's features of a batch."""

    @abstractmethod
    def find(self, image: Tensor) -> Found:
        """The objects in (1, H, W, 3) RGB bytes."""
