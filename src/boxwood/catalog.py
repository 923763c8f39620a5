"""The table of methods. A method's module is imported when it is first used."""

import importlib
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast

from boxwood.errors import UsageError
from boxwood.methods.actions import settings as actions
from boxwood.methods.anomaly import settings as anomaly
from boxwood.methods.classifiers import settings as classifiers
from boxwood.methods.sliding import settings as sliding
from boxwood.nn import settings as neural
from boxwood.runtime.extras import require_extra

if TYPE_CHECKING:
    from boxwood.data.dataset import TaskName
    from boxwood.io.model_file import Arrays
    from boxwood.models.backends import Backend
    from boxwood.models.context import Hardware


class MethodModule(Protocol):
    """The two functions that a method's module defines."""

    def train(self, *arguments: Any) -> Any:
        """Train a backend. The arguments and the result are those of the method's task:

        - detect: `(train, val, settings, context)` gives a `DetectorBackend` and a `History`.
          `val` may steer choices, but is never trained on.
        - classify: `(data, settings, context)` gives a `FitResult` for the `ClassifierData`.
        - inspect: `(data, settings, context)` gives an `AnomalyFit` for the `AnomalyData`.
        - actions: `(data, settings, context)` gives a `ClipFit` for the `ClipData`.
        """

    def load(
        self,
        arrays: "Arrays",
        structure: dict[str, Any],
        settings: Any,
        classes: int,
        hardware: "Hardware",
    ) -> "Backend":
        """Undo `Backend.export`. Parts that do not fit together raise ValueError or KeyError."""


@dataclass(frozen=True, slots=True)
class Method:
    """One row of the table."""

    name: str
    task: "TaskName"
    summary: str
    defaults: Any  # its settings: a frozen dataclass, whose AT_LOAD may change after training
    module_name: str  # within `boxwood.methods`
    extra: str | None = None  # what must be installed besides the base package
    is_network: bool = False  # it trains by steps and keeps checkpoints
    is_single_machine: bool = False  # a network that cannot use a cluster
    unexportable: str | None = "it runs without PyTorch as it is"  # why it has no ONNX export
    runs_on_torch: bool = False  # a network whose model file holds no graph for ONNX Runtime

    @property
    def module(self) -> MethodModule:
        require_extra(self.extra, f"The method {self.name}")
        return cast(MethodModule, importlib.import_module(f"boxwood.methods.{self.module_name}"))


_network = partial(Method, extra="neural", is_network=True, unexportable=None)
_USES_SELECTIVE_SEARCH = "its regions come from selective search, which ONNX cannot express"
_TAKES_CLIPS = "a clip model needs Boxwood to sample and preprocess its frames"

# What "auto" can take. The others are the methods of well-known papers, to compare with.
RECOMMENDED = "anchor-free", "detr", "acf", "cnn", "bow", "patchcore", "two-stream"

METHODS = {
    method.name: method
    for method in [
        Method(
            "acf",
            "detect",
            "Boosted trees on colour and gradient channels. The fastest.",
            sliding.BoostedSettings(),
            "sliding.boosted",
        ),
        Method(
            "ldcf",
            "detect",
            "Boosted trees on channels passed through learnt, decorrelating filters.",
            sliding.LdcfSettings(),
            "sliding.boosted",
        ),
        Method(
            "checkerboards",
            "detect",
            "Boosted trees on channels passed through step and checkerboard filters.",
            sliding.CheckerboardsSettings(),
            "sliding.boosted",
        ),
        Method(
            "hog-svm",
            "detect",
            "A linear SVM on histograms of oriented gradients. The classic baseline.",
            sliding.HogSvmSettings(),
            "sliding.hog_svm",
        ),
        Method(
            "haar",
            "detect",
            "Viola and Jones's cascade of Haar-like features, on grey images.",
            sliding.HaarSettings(),
            "sliding.haar",
        ),
        _network(
            "anchor-free",
            "detect",
            "A small network that predicts a box from each cell. The quick default.",
            neural.AnchorFreeSettings(),
            "detectors.anchor_free",
        ),
        _network(
            "retinanet",
            "detect",
            "Anchors on a feature pyramid, trained with the focal loss.",
            neural.RetinaNetSettings(),
            "detectors.retinanet",
        ),
        _network(
            "ssd",
            "detect",
            "Default boxes on the backbone's feature maps, with hard-negative mining.",
            neural.SsdSettings(),
            "detectors.ssd",
        ),
        _network(
            "yolo-v1",
            "detect",
            "The 2016 paper: a coarse grid, one object per cell. Not Ultralytics' model.",
            neural.YoloV1Settings(),
            "detectors.yolo_v1",
        ),
        _network(
            "yolo-v2",
            "detect",
            "The 2017 paper: clustered anchors on one level. Not Ultralytics' model.",
            neural.YoloSettings(),
            "detectors.yolo_v2",
        ),
        _network(
            "yolo-v3",
            "detect",
            "The 2018 paper: clustered anchors on three levels. Not Ultralytics' model.",
            neural.YoloSettings(),
            "detectors.yolo_v3",
        ),
        _network(
            "rcnn",
            "detect",
            "Selective search, a network on each warped region, and SVMs. Slow.",
            neural.RcnnSettings(),
            "detectors.rcnn",
            unexportable=_USES_SELECTIVE_SEARCH,
            runs_on_torch=True,
        ),
        _network(
            "fast-rcnn",
            "detect",
            "Selective search, with regions pooled from one pass of the network.",
            neural.FastRcnnSettings(),
            "detectors.fast_rcnn",
            unexportable=_USES_SELECTIVE_SEARCH,
            runs_on_torch=True,
        ),
        _network(
            "faster-rcnn",
            "detect",
            "A network proposes regions, and a second stage classifies each.",
            neural.FasterRcnnSettings(),
            "detectors.faster_rcnn",
        ),
        _network(
            "rfcn",
            "detect",
            "Proposed regions vote from position-sensitive maps.",
            neural.RfcnSettings(),
            "detectors.rfcn",
        ),
        _network(
            "mask-rcnn",
            "detect",
            "Faster R-CNN that also draws a mask for each object.",
            neural.MaskRcnnSettings(),
            "detectors.mask_rcnn",
        ),
        _network(
            "detr",
            "detect",
            "A pretrained transformer detector, fitted to your classes. For few images. Slow.",
            neural.DetrSettings(),
            "detectors.detr",
            extra="hub",
            is_single_machine=True,
            runs_on_torch=True,  # only `export` traces it
        ),
        _network(
            "cnn",
            "classify",
            "A pretrained network, fine-tuned on your classes. The most accurate.",
            neural.CnnSettings(),
            "classifiers.cnn",
        ),
        Method(
            "bow",
            "classify",
            "Bags of visual words in a spatial pyramid, and an SVM.",
            classifiers.BowSettings(),
            "classifiers.bow",
        ),
        Method(
            "gmm",
            "classify",
            "Mixtures of local features and a small network. Shows where the object is.",
            classifiers.GmmSettings(),
            "classifiers.gmm",
            extra="opencv",
        ),
        Method(
            "knn",
            "classify",
            "The nearest training images vote.",
            classifiers.KnnSettings(),
            "classifiers.global_features",
        ),
        Method(
            "svm",
            "classify",
            "A linear SVM for each class against the rest.",
            classifiers.SvmSettings(),
            "classifiers.global_features",
        ),
        Method(
            "softmax",
            "classify",
            "Multinomial logistic regression.",
            classifiers.SoftmaxSettings(),
            "classifiers.global_features",
        ),
        Method(
            "mlp",
            "classify",
            "A network with one hidden layer.",
            classifiers.MlpSettings(),
            "classifiers.global_features",
        ),
        Method(
            "patchcore",
            "inspect",
            "The distance of each patch to a coreset of good ones. The quick default.",
            anomaly.PatchCoreSettings(),
            "anomaly.patchcore",
            extra="neural",
            unexportable=None,
        ),
        _network(
            "flow",
            "inspect",
            "The likelihood of each patch under a normalising flow.",
            anomaly.FlowSettings(),
            "anomaly.flow",
            is_single_machine=True,
        ),
        _network(
            "vae",
            "inspect",
            "What a variational autoencoder fails to reconstruct. For aligned parts.",
            anomaly.VaeSettings(),
            "anomaly.vae",
            is_single_machine=True,
        ),
        _network(
            "gan",
            "inspect",
            "What a GAN with an encoder fails to reconstruct. For aligned parts.",
            anomaly.GanSettings(),
            "anomaly.gan",
            is_single_machine=True,
        ),
        Method(
            "frame-pool",
            "actions",
            "A 2D network on frames, averaged. The baseline: it cannot see their order.",
            actions.FramePoolSettings(),
            "actions.frame_pool",
            extra="neural",
            unexportable=_TAKES_CLIPS,
        ),
        _network(
            "lstm",
            "actions",
            "An LSTM on the features of frames, and on their motion.",
            actions.LstmSettings(),
            "actions.lstm",
            is_single_machine=True,
            unexportable=_TAKES_CLIPS,
        ),
        _network(
            "two-stream",
            "actions",
            "One network on frames and one on optical flow, fused late. The default.",
            actions.TwoStreamSettings(),
            "actions.two_stream",
            is_single_machine=True,
            unexportable=_TAKES_CLIPS,
        ),
        _network(
            "i3d",
            "actions",
            "A 2D network inflated in time, on optical flow. Can pretrain on unlabelled clips.",
            actions.I3dSettings(),
            "actions.i3d",
            is_single_machine=True,
            unexportable=_TAKES_CLIPS,
        ),
    ]
}


def get_method(name: str) -> Method:
    """The method of this name, in any case."""
    if name.lower() not in METHODS:
        raise UsageError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name.lower()]
