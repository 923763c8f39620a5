"""The settings of the clip classifiers. Each extends `ClipSettings`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from boxwood.errors import UsageError
from boxwood.models.settings import ClipSettings, ClipWindow
from boxwood.nn.settings import DEFAULT_BACKBONE, BackboneName, Batch, Pretrained, Rate, Weights

if TYPE_CHECKING:
    from boxwood.features.optical_flow import Bytes

Side = Annotated[
    int,
    Meta(ge=64, le=512, multiple_of=32, description="The side that frames are stretched to."),
]
Width = Annotated[int, Meta(ge=4, le=128, description="Channels of the first motion layer.")]
Members = Annotated[
    int, Meta(ge=1, le=16, description="Motion networks to average; each leaves out a fold.")
]


@dataclass(frozen=True, slots=True)
class FramePoolSettings(ClipSettings):
    """The settings of `frame-pool`."""

    size: Side = 128
    window: ClipWindow = 24
    backbone: BackboneName = DEFAULT_BACKBONE
    pretrained: Pretrained = True
    weights: Weights = None

    def preprocess(self, frames: "Iterator[Bytes]") -> "Iterator[Bytes]":
        from boxwood.features.optical_flow import brighten

        return map(brighten, frames)


@dataclass(frozen=True, slots=True)
class MotionSettings(FramePoolSettings):
    """The settings that `lstm`, `two-stream` and `i3d` share."""

    mirror: Annotated[
        bool | None,
        Meta(description="Augment by horizontal flips. Unset: unless they confuse your classes."),
    ] = None
    members: Members = 4
    batch: Batch = 16
    rate: Rate = 4e-3


@dataclass(frozen=True, slots=True)
class LstmSettings(MotionSettings):
    """The settings of `lstm`."""

    width: Width = 16
    hidden: Annotated[int, Meta(ge=4, le=1024, description="Units of the LSTM.")] = 64

    def preprocess(self, frames: "Iterator[Bytes]") -> "Iterator[Bytes]":
        """(H, W, 6): each brightened frame, and the one before it."""
        import numpy as np

        previous = None
        for frame in FramePoolSettings.preprocess(self, frames):
            yield np.dstack([frame, frame if previous is None else previous])
            previous = frame


@dataclass(frozen=True, slots=True)
class FlowSettings(MotionSettings):
    """The settings of the methods that see optical flow."""

    size: Side = 160
    stack: Annotated[int, Meta(ge=1, le=64, description="Flow fields in each snippet.")] = 8

    def __post_init__(self) -> None:
        if self.window % self.stack:
            raise UsageError(
                f"window={self.window} must be a multiple of stack={self.stack}. Change either."
            )

    def preprocess(self, frames: "Iterator[Bytes]") -> "Iterator[Bytes]":
        from boxwood.features.optical_flow import with_flow

        return with_flow(frames)


@dataclass(frozen=True, slots=True)
class TwoStreamSettings(FlowSettings):
    """The settings of `two-stream`."""

    width: Width = 24


@dataclass(frozen=True, slots=True)
class I3dSettings(FlowSettings):
    """The settings of `i3d`."""

    backbone: BackboneName = "resnet18.a1_in1k"
    members: Members = 2
    batch: Batch = 8
    rate: Rate = 1e-3
    stack: Annotated[
        int, Meta(ge=1, le=64, description="Flow fields that are averaged into each input frame.")
    ] = 3
    crop: Annotated[
        int, Meta(ge=16, le=224, multiple_of=8, description="The side of the network's input.")
    ] = 24
    convolution: Annotated[
        Literal["full", "pseudo", "depthwise"],
        Meta(description="The kind of 3D convolution. pseudo: 2D, and then 1D in time."),
    ] = "pseudo"
    inflate: Annotated[
        Literal["all", "top", "bottom"], Meta(description="The layers that are 3D, by halves.")
    ] = "all"
    unlabelled: Annotated[
        str | None, Meta(description="A folder of clips for self-supervised pretraining.")
    ] = None
