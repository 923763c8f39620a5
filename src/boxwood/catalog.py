"""Every method, in one table. A method's module is imported when it is first used."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

from boxwood.errors import UsageError
from boxwood.machine.extras import need
from boxwood.neural import settings as neural
from boxwood.recognition import settings as recognition
from boxwood.settings import ClassifierSettings
from boxwood.sliding.settings import (
    BoostedSettings,
    CheckerboardsSettings,
    HogSvmSettings,
    LdcfSettings,
)

if TYPE_CHECKING:
    from boxwood.container import Arrays
    from boxwood.data.dataset import Dataset, Task
    from boxwood.model.examples import Examples, Learnt, Recogniser
    from boxwood.model.family import Finder, Hardware, History, Job


class Detecting(Protocol):
    def train(
        self, train: "Dataset", val: "Dataset", settings: Any, job: "Job"
    ) -> "tuple[Finder, History]":
        """Learn from `train`. `val` may steer choices, but is never learnt from."""

    def load(
        self,
        arrays: "Arrays",
        structure: dict[str, Any],
        settings: Any,
        classes: int,
        hardware: "Hardware",
    ) -> "Finder":
        """Undo `Finder.export`. Parts that do not fit together raise ValueError or KeyError."""


class Classifying(Protocol):
    def train(self, examples: "Examples", settings: Any, job: "Job") -> "Learnt": ...

    def load(
        self,
        arrays: "Arrays",
        structure: dict[str, Any],
        settings: Any,
        classes: int,
        hardware: "Hardware",
    ) -> "Recogniser":
        """Undo `Recogniser.export`, with the errors of `Detecting.load`."""


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    summary: str
    defaults: Any  # a frozen dataclass, whose AT_LOAD names what may change after training
    home: str
    extra: str | None = None  # what must be installed beside the base
    unexportable: str | None = None  # why ONNX cannot hold it

    @property
    def task(self) -> "Task":
        return "classify" if isinstance(self.defaults, ClassifierSettings) else "detect"

    @property
    def is_network(self) -> bool:
        return self.extra == "neural"

    @property
    def detecting(self) -> Detecting:
        return cast(Detecting, self._module())

    @property
    def classifying(self) -> Classifying:
        return cast(Classifying, self._module())

    def _module(self) -> object:
        need(self.extra, f"The method {self.name}")
        return importlib.import_module(f"boxwood.{self.home}")


_NO_NEED = "it runs without PyTorch as it is"
_NO_SEARCH = "its regions come from selective search, which ONNX cannot express"

METHODS = {
    method.name: method
    for method in [
        Method(
            "acf",
            "Boosted trees on colour and gradient channels. The fastest.",
            BoostedSettings(),
            "sliding.boosted",
            unexportable=_NO_NEED,
        ),
        Method(
            "ldcf",
            "Boosted trees on channels passed through learnt, decorrelating filters.",
            LdcfSettings(),
            "sliding.boosted",
            unexportable=_NO_NEED,
        ),
        Method(
            "checkerboards",
            "Boosted trees on channels passed through steps and checkerboards.",
            CheckerboardsSettings(),
            "sliding.boosted",
            unexportable=_NO_NEED,
        ),
        Method(
            "hog-svm",
            "A linear SVM on histograms of oriented gradients. The classic baseline.",
            HogSvmSettings(),
            "sliding.hog_svm",
            unexportable=_NO_NEED,
        ),
        Method(
            "anchor-free",
            "A small network that predicts a box from each cell. The quick default.",
            neural.AnchorFreeSettings(),
            "neural.one_stage.anchor_free",
            "neural",
        ),
        Method(
            "retinanet",
            "Anchors on a feature pyramid, trained with the focal loss.",
            neural.RetinaNetSettings(),
            "neural.one_stage.retinanet",
            "neural",
        ),
        Method(
            "ssd",
            "Default boxes straight on the backbone's levels, with hard negatives.",
            neural.SsdSettings(),
            "neural.one_stage.ssd",
            "neural",
        ),
        Method(
            "yolo-v1",
            "A coarse grid with one object a cell. For a few large objects.",
            neural.YoloV1Settings(),
            "neural.one_stage.yolo_v1",
            "neural",
        ),
        Method(
            "yolo-v2",
            "Clustered anchors on one level, with a passthrough from the finer one.",
            neural.YoloSettings(),
            "neural.one_stage.yolo_v2",
            "neural",
        ),
        Method(
            "yolo-v3",
            "Clustered anchors on three merged levels.",
            neural.YoloSettings(),
            "neural.one_stage.yolo_v3",
            "neural",
        ),
        Method(
            "rcnn",
            "Selective search, a network on each warped region, and SVMs. Slow.",
            neural.RcnnSettings(),
            "neural.two_stage.rcnn",
            "neural",
            _NO_SEARCH,
        ),
        Method(
            "fast-rcnn",
            "Selective search, with regions pooled from one pass of the network.",
            neural.FastRcnnSettings(),
            "neural.two_stage.fast_rcnn",
            "neural",
            _NO_SEARCH,
        ),
        Method(
            "faster-rcnn",
            "A network proposes regions, and a second stage judges each.",
            neural.FasterRcnnSettings(),
            "neural.two_stage.faster_rcnn",
            "neural",
        ),
        Method(
            "rfcn",
            "Proposed regions vote from position-sensitive maps.",
            neural.RfcnSettings(),
            "neural.two_stage.rfcn",
            "neural",
        ),
        Method(
            "mask-rcnn",
            "Faster R-CNN that also draws a mask for each object.",
            neural.MaskRcnnSettings(),
            "neural.two_stage.mask_rcnn",
            "neural",
        ),
        Method(
            "cnn",
            "A pretrained network, taught your classes. The most accurate.",
            neural.CnnSettings(),
            "neural.cnn",
            "neural",
        ),
        Method(
            "bow",
            "Bags of visual words in a spatial pyramid, and an SVM.",
            recognition.BowSettings(),
            "recognition.bow",
            None,
            _NO_NEED,
        ),
        Method(
            "gmm",
            "Mixtures of local features and a small network. Shows where the object is.",
            recognition.GmmSettings(),
            "recognition.gmm",
            "sift",
            _NO_NEED,
        ),
        Method(
            "knn",
            "The nearest training pictures vote.",
            recognition.KnnSettings(),
            "recognition.plain",
            None,
            _NO_NEED,
        ),
        Method(
            "svm",
            "A linear SVM for each class against the rest.",
            recognition.SvmSettings(),
            "recognition.plain",
            None,
            _NO_NEED,
        ),
        Method(
            "softmax",
            "Multinomial logistic regression.",
            recognition.SoftmaxSettings(),
            "recognition.plain",
            None,
            _NO_NEED,
        ),
        Method(
            "mlp",
            "A network with one hidden layer.",
            recognition.MlpSettings(),
            "recognition.plain",
            None,
            _NO_NEED,
        ),
    ]
}


def method_named(name: str) -> Method:
    if name.lower() not in METHODS:
        raise UsageError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name.lower()]
