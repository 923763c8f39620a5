"""What a user may change about the classifiers on hand-made features."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from boxwood.models.settings import ClassifierSettings

Features = Annotated[
    str,
    Meta(
        pattern=r"^(pixels|hue|hog|lbp)(\+(pixels|hue|hog|lbp)){0,3}$",
        description="pixels, hue, hog or lbp; or several, joined by +.",
    ),
]


@dataclass(frozen=True, slots=True)
class WholeSettings(ClassifierSettings):
    features: Features = "pixels"
    size: Annotated[
        Annotated[int, Meta(ge=16, le=256)] | None,
        Meta(description="The side that images are brought to. Unset: theirs, up to 64."),
    ] = None


@dataclass(frozen=True, slots=True)
class KnnSettings(WholeSettings):
    distance: Annotated[
        Literal["l1", "l2"] | None, Meta(description="l1 or l2. Unset: by cross-validation.")
    ] = None


@dataclass(frozen=True, slots=True)
class SoftmaxSettings(WholeSettings):
    penalty: Annotated[
        Literal["l2", "l1", "elastic-net"], Meta(description="l2, l1 or elastic-net.")
    ] = "l2"


@dataclass(frozen=True, slots=True)
class SvmSettings(SoftmaxSettings):
    features: Features = "hog+hue"


@dataclass(frozen=True, slots=True)
class MlpSettings(WholeSettings):
    hidden: Annotated[int, Meta(ge=2, le=4096, description="Units in the hidden layer.")] = 256


@dataclass(frozen=True, slots=True)
class BowSettings(ClassifierSettings):
    sampling: Annotated[
        Literal["dense", "sift", "harris"],
        Meta(description="Where patches are taken: dense, sift (key points) or harris (corners)."),
    ] = "dense"
    descriptor: Annotated[
        Literal["sift", "hog", "colour"], Meta(description="Of a patch: sift, hog or colour.")
    ] = "sift"
    space: Annotated[
        Literal["grey", "rgb", "opponent", "normalised-rgb", "hue", "c1c2c3", "l1l2l3"],
        Meta(description="grey, rgb, opponent, normalised-rgb, hue, c1c2c3 or l1l2l3."),
    ] = "grey"
    correction: Annotated[
        Literal["grey-world", "white-patch"] | None,
        Meta(description="For the colour of the light: grey-world or white-patch."),
    ] = None
    counts: Annotated[
        Literal["soft", "hard"], Meta(description="soft shares a patch among words; hard does not.")
    ] = "soft"
    words: Annotated[int, Meta(ge=2, le=20_000, description="In the vocabulary.")] = 800
    levels: Annotated[
        int, Meta(ge=1, le=4, description="Of the spatial pyramid; 1 ignores where things are.")
    ] = 3
    size: Annotated[
        int, Meta(ge=32, le=1024, description="The root of the area that images are brought to.")
    ] = 256


@dataclass(frozen=True, slots=True)
class GmmSettings(ClassifierSettings):
    components: Annotated[
        int, Meta(ge=1, le=512, description="Of a class's SIFT mixtures; others have a sixth.")
    ] = 50
    hidden: Annotated[int, Meta(ge=2, le=4096, description="Units in the hidden layer.")] = 64
    size: Annotated[
        int, Meta(ge=32, le=1024, description="The root of the area that images are brought to.")
    ] = 256
