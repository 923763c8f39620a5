"""The base class of every detection network."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from torch import Tensor, nn

from boxwood.models.letterbox import Letterbox
from boxwood.models.scale_search import TrainedScale
from boxwood.nn.anchors import Anchors, Sizes
from boxwood.nn.backbone import Backbone
from boxwood.nn.matching import Targets
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.postprocess import Predictions
from boxwood.nn.proposals import SelectiveSearch


class NetworkConfig(msgspec.Struct, frozen=True):
    """What is chosen from the user's boxes, and stored with the weights."""

    letterbox: Letterbox = msgspec.field(name="frame")
    anchors: Anchors = ()
    measured_strides: bool = False  # see `Backbone`
    trained_scale: TrainedScale | None = None
    # Of `anchor-free`, whose first release had a plain FPN and a sigmoid for each class.
    top_down_neck: bool = False
    has_objectness: bool = False

    def __post_init__(self) -> None:
        sides = [side for level in self.anchors for shape in level for side in shape]
        if len(sides) > 1024 or not all(0 < side < math.inf for side in sides):
            raise ValueError("an anchor has no size, or there are too many")


class DetectionNetwork(nn.Module, ABC):
    """A backbone and a head. A method defines its layers, `loss` and `predict`."""

    # Weights for the default settings, of all layers but the class predictors.
    PRETRAINED: ClassVar[Path | None] = None
    STRIDES: ClassVar[tuple[int, ...]] = (8, 16, 32)
    TRAINS_ON_CROPS: ClassVar[bool] = True  # it can learn from crops smaller than its input
    MIN_CROP: ClassVar[int] = 224  # pixels a side
    SCALE_JITTER: ClassVar[float] = 0.5  # how far training rescales images, as a power of two
    BLANK_SHARE: ClassVar[float] = 0.0  # of its crops, if it is trained from random weights
    SIZE_JITTER: ClassVar[int] = 0  # multi-scale training: a batch's side varies by 32 times this
    HAS_MASKS: ClassVar[bool] = False
    CPU_BFLOAT16: ClassVar[bool] = False  # it trains in mixed precision on CPUs that have it

    selective_search: SelectiveSearch | None = None  # for two-stage networks without an RPN

    def __init__(
        self, backbone: Backbone, config: NetworkConfig, settings: Any, num_classes: int
    ) -> None:
        super().__init__()
        self.backbone, self.config, self.settings = backbone, config, settings
        self.num_classes = num_classes

    @classmethod
    def backbone_strides(cls, settings: Any) -> tuple[int, ...]:
        """The strides of the backbone's features that the network reads."""
        return cls.STRIDES

    @staticmethod
    def choose_anchors(sizes: Sizes) -> Anchors:
        """Anchors for objects of these sizes in the input."""
        return ()

    def collate(self, images: Tensor, targets: list[Targets]) -> tuple[Tensor, list[Targets]]:
        """The data loader's last step, for networks whose `loss` takes other than whole images."""
        return images, targets

    def param_groups(self) -> list[ParamGroup]:
        """The head's parameters and the backbone's, with their learning rates."""
        settings = self.settings
        head = [p for name, p in self.named_parameters() if not name.startswith("backbone.")]
        backbone_lr = settings.rate * (settings.backbone_rate if settings.pretrained else 1)
        return [
            ParamGroup(head, settings.rate, use_muon=True),
            ParamGroup([*self.backbone.parameters()], backbone_lr, settings.frozen or 0.0),
        ]

    @abstractmethod
    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        """The terms of the loss for (B, H, W, 3) RGB bytes."""

    @abstractmethod
    def predict(self, image: Tensor) -> Predictions:
        """The detections in (1, H, W, 3) RGB bytes, after NMS."""
