"""The settings of the methods of semantic segmentation."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from msgspec import Meta

from boxwood.models.settings import Precision, SemanticSettings
from boxwood.nn.settings import (
    AnchorFreeSettings,
    BackboneName,
    BackboneRate,
    Batch,
    Pretrained,
    Rate,
    Weights,
    Width,
)


@dataclass(frozen=True, slots=True)
class UnetSettings(SemanticSettings):
    """The settings of `unet`."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (*SemanticSettings.AT_LOAD, "precision")

    backbone: BackboneName = AnchorFreeSettings().backbone
    pretrained: Pretrained = True
    weights: Weights = None
    start: Annotated[str | None, Meta(description="An earlier model to continue from.")] = None
    width: Width = 64
    crop: Annotated[
        int, Meta(ge=64, le=1024, multiple_of=32, description="The side of a training crop.")
    ] = 192
    mirror: Annotated[bool, Meta(description="Augment by horizontal flips.")] = True
    rotate: Annotated[
        bool | None, Meta(description="Augment by any rotation. Unset: if all regions are fine.")
    ] = None
    batch: Batch = 4
    rate: Rate = 2e-3
    backbone_rate: BackboneRate = 0.1
    precision: Precision = "auto"
