"""What a user may change about the neural methods."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from boxwood.settings import DetectorSettings, Overlap

Size = Annotated[
    Annotated[int, Meta(ge=64, le=2048, multiple_of=32)] | None,
    Meta(description="The input's longer side, a multiple of 32. Unset: to suit your boxes."),
]
Width = Annotated[int, Meta(ge=8, le=1024, description="Channels of the layers on the backbone.")]
Tower = Annotated[int, Meta(ge=1, le=8, description="Convolutions before each prediction.")]
Rate = Annotated[float, Meta(gt=0, le=1e6, description="The highest learning rate.")]
Batch = Annotated[int, Meta(ge=2, le=1024, description="Pictures a step.")]


@dataclass(frozen=True, slots=True)
class NeuralSettings(DetectorSettings):
    overlap: Overlap = 0.5
    backbone: Annotated[str, Meta(description="A timm model, by name.")] = (
        "mobilenetv3_large_100.ra_in1k"
    )
    pretrained: Annotated[bool, Meta(description="Start from the backbone's own weights.")] = True
    weights: Annotated[
        str | None, Meta(description="A folder with the backbone's model.safetensors.")
    ] = None
    start: Annotated[str | None, Meta(description="An earlier model to continue from.")] = None
    size: Size = None
    width: Width = 64
    batch: Batch = 4
    rate: Rate = 2e-3
    backbone_rate: Annotated[
        float, Meta(ge=0, le=1, description="The backbone's share of that rate.")
    ] = 0.2
    frozen: Annotated[
        float, Meta(ge=0, le=1, description="The share of training before the backbone learns.")
    ] = 0.15


@dataclass(frozen=True, slots=True)
class AnchorFreeSettings(NeuralSettings):
    overlap: Overlap = 0.6
    tower: Tower = 2


@dataclass(frozen=True, slots=True)
class RetinaNetSettings(NeuralSettings):
    tower: Tower = 2


@dataclass(frozen=True, slots=True)
class SsdSettings(NeuralSettings):
    overlap: Overlap = 0.45
    width: Width = 128
    rate: Rate = 1e-3


@dataclass(frozen=True, slots=True)
class YoloSettings(NeuralSettings):
    overlap: Overlap = 0.45
    width: Width = 192


@dataclass(frozen=True, slots=True)
class YoloV1Settings(YoloSettings):
    grid: Annotated[int, Meta(ge=1, le=32, description="Cells along each side: S.")] = 7
    boxes: Annotated[int, Meta(ge=1, le=8, description="Boxes that a cell predicts: B.")] = 2
