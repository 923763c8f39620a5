"""Settings of the classifiers on hand-crafted features."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from boxwood.models.settings import ClassifierSettings, Passes

Features = Annotated[
    str,
    Meta(
        pattern=r"^(pixels|hue|hog|lbp)(\+(pixels|hue|hog|lbp)){0,3}$",
        description="pixels, hue, hog or lbp; or several, joined by +.",
    ),
]
HiddenUnits = Annotated[int, Meta(ge=2, le=4096, description="Units in the hidden layer.")]
ImageSize = Annotated[
    int, Meta(ge=32, le=1024, description="Images are resized to this many pixels squared.")
]


@dataclass(frozen=True, slots=True)
class GlobalFeatureSettings(ClassifierSettings):
    """Settings of the methods that use one descriptor of the whole image."""

    features: Features = "pixels"
    size: Annotated[
        Annotated[int, Meta(ge=16, le=256)] | None,
        Meta(description="The side that images are resized to. Unset: their own, up to 64."),
    ] = None


@dataclass(frozen=True, slots=True)
class KnnSettings(GlobalFeatureSettings):
    """Settings of `knn`."""

    distance: Annotated[
        Literal["l1", "l2"] | None, Meta(description="l1 or l2. Unset: by cross-validation.")
    ] = None


@dataclass(frozen=True, slots=True)
class SoftmaxSettings(GlobalFeatureSettings):
    """Settings of `softmax`."""

    penalty: Annotated[
        Literal["l2", "l1", "elastic-net"], Meta(description="l2, l1 or elastic-net.")
    ] = "l2"


@dataclass(frozen=True, slots=True)
class SvmSettings(SoftmaxSettings):
    """Settings of `svm`."""

    features: Features = "hog+hue"


@dataclass(frozen=True, slots=True)
class MlpSettings(GlobalFeatureSettings):
    """Settings of `mlp`."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (*ClassifierSettings.AT_LOAD, "passes")

    hidden: HiddenUnits = 256
    passes: Passes = 0


@dataclass(frozen=True, slots=True)
class BowSettings(ClassifierSettings):
    """Settings of `bow`."""

    sampling: Annotated[
        Literal["dense", "sift", "harris"],
        Meta(description="Where patches are taken: dense, sift (key points) or harris (corners)."),
    ] = "dense"
    descriptor: Annotated[
        Literal["sift", "hog", "colour"], Meta(description="sift, hog or colour.")
    ] = "sift"
    space: Annotated[
        Literal["grey", "rgb", "opponent", "normalised-rgb", "hue", "c1c2c3", "l1l2l3"],
        Meta(description="grey, rgb, opponent, normalised-rgb, hue, c1c2c3 or l1l2l3."),
    ] = "grey"
    correction: Annotated[
        Literal["grey-world", "white-patch"] | None,
        Meta(description="Colour constancy: grey-world or white-patch."),
    ] = None
    counts: Annotated[
        Literal["soft", "hard"], Meta(description="soft shares a patch among words; hard does not.")
    ] = "soft"
    words: Annotated[int, Meta(ge=2, le=20_000, description="The vocabulary's size.")] = 800
    levels: Annotated[
        int, Meta(ge=1, le=4, description="Levels of the spatial pyramid; 1 ignores position.")
    ] = 3
    size: ImageSize = 256


@dataclass(frozen=True, slots=True)
class GmmSettings(ClassifierSettings):
    """Settings of `gmm`."""

    components: Annotated[
        int, Meta(ge=1, le=512, description="Components per SIFT mixture; others get a sixth.")
    ] = 50
    hidden: HiddenUnits = 64
    size: ImageSize = 256
