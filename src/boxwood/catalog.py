"""The table of methods. A method's module is imported when it is first used."""

import importlib
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast

from boxwood.errors import UsageError
from boxwood.methods.actions import settings as actions
from boxwood.methods.anomaly import settings as anomaly
from boxwood.methods.classifiers import settings as classifiers
from boxwood.methods.segmenters.settings import UnetSettings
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
        - segment: the same, with a `SemanticBackend`.
        - classify: `(data, settings, context)` gives a `FitResult` for the `ClassifierData`.
          For multi-label that is a `MultiLabelData`.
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
    defaults: Any  # its settings: a frozen dataclass, whose AT_LOAD may change after training
    summary: str
    task: "TaskName"
    package: str  # within `boxwood.methods`
    file: str | None = None  # its module there, unless that is named after the method
    extra: str | None = None  # what must be installed besides the base package
    is_network: bool = False  # it trains by steps and keeps checkpoints
    is_single_machine: bool = False  # it cannot use a cluster
    unexportable: str | None = "it runs without PyTorch as it is"  # why it has no ONNX export
    not_plain: str | None = None  # why its export cannot be a plain one
    runs_on_torch: bool = False  # a network whose model file holds no graph for ONNX Runtime
    is_few_shot: bool = False  # it adapts a large pretrained detector to a few images
    has_only_graph: bool = False  # it has no PyTorch form, so it runs on the CPU
    other_tasks: tuple["TaskName", ...] = ()  # that the same module learns too

    def for_task(self, task: "TaskName") -> "Method":
        """This method as one of `task`, if it learns that too; otherwise unchanged."""
        return replace(self, task=task) if task in self.other_tasks else self

    @property
    def module(self) -> MethodModule:
        require_extra(self.extra, f"The method {self.name}")
        path = f"boxwood.methods.{self.package}.{self.file or self.name.replace('-', '_')}"
        return cast(MethodModule, importlib.import_module(path))


_USES_SELECTIVE_SEARCH = "its regions come from selective search, which ONNX cannot express"
_NEEDS_NMS = "its second stage reads proposals that NMS has chosen"
_TAKES_CLIPS = "a clip model needs Boxwood to sample and preprocess its frames"

# What the methods of each family share.
_network = partial(Method, extra="neural", is_network=True, unexportable=None)
_sliding = partial(Method, task="detect", package="sliding")
_detector = partial(_network, task="detect", package="detectors")
_two_stage = partial(_detector, not_plain=_NEEDS_NMS)
_rcnn = partial(_detector, unexportable=_USES_SELECTIVE_SEARCH, runs_on_torch=True)
_classifier = partial(Method, task="classify", package="classifiers")
_anomaly = partial(_network, task="inspect", package="anomaly", is_single_machine=True)
_action = partial(
    _network, task="actions", package="actions", is_single_machine=True, unexportable=_TAKES_CLIPS
)

_ROWS = [
    _sliding(
        "acf",
        sliding.BoostedSettings(),
        "Boosted trees on colour and gradient channels. The fastest.",
        file="boosted",
    ),
    _sliding(
        "ldcf",
        sliding.LdcfSettings(),
        "Boosted trees on channels passed through learnt, decorrelating filters.",
        file="boosted",
    ),
    _sliding(
        "checkerboards",
        sliding.CheckerboardsSettings(),
        "Boosted trees on channels passed through step and checkerboard filters.",
        file="boosted",
    ),
    _sliding(
        "hog-svm",
        sliding.HogSvmSettings(),
        "A linear SVM on histograms of oriented gradients. The classic baseline.",
    ),
    _sliding(
        "haar",
        sliding.HaarSettings(),
        "Viola and Jones's cascade of Haar-like features, on grey images.",
    ),
    _detector(
        "anchor-free",
        neural.AnchorFreeSettings(),
        "A small network that predicts a box from each cell. The quick default.",
    ),
    _detector(
        "retinanet",
        neural.RetinaNetSettings(),
        "Anchors on a feature pyramid, trained with the focal loss.",
    ),
    _detector(
        "ssd",
        neural.SsdSettings(),
        "Default boxes on the backbone's feature maps, with hard-negative mining.",
    ),
    _detector(
        "yolo-v1",
        neural.YoloV1Settings(),
        "The 2016 paper: a coarse grid, one object per cell. Not Ultralytics' model.",
    ),
    _detector(
        "yolo-v2",
        neural.YoloSettings(),
        "The 2017 paper: clustered anchors on one level. Not Ultralytics' model.",
    ),
    _detector(
        "yolo-v3",
        neural.YoloSettings(),
        "The 2018 paper: clustered anchors on three levels. Not Ultralytics' model.",
    ),
    _rcnn(
        "rcnn",
        neural.RcnnSettings(),
        "Selective search, a network on each warped region, and SVMs. Slow.",
    ),
    _rcnn(
        "fast-rcnn",
        neural.FastRcnnSettings(),
        "Selective search, with regions pooled from one pass of the network.",
    ),
    _two_stage(
        "faster-rcnn",
        neural.FasterRcnnSettings(),
        "A network proposes regions, and a second stage classifies each.",
    ),
    _two_stage(
        "rfcn", neural.RfcnSettings(), "Proposed regions vote from position-sensitive maps."
    ),
    _two_stage(
        "mask-rcnn",
        neural.MaskRcnnSettings(),
        "Faster R-CNN that also draws a mask for each object.",
    ),
    _detector(
        "owl-vit",
        neural.OwlVitSettings(),
        "Finds your classes by name, and is refined on your boxes. For few images. Slow.",
        extra="hub",
        is_network=False,
        not_plain="it is a transformer, whose operators depend on its checkpoint",
        is_few_shot=True,
        has_only_graph=True,
    ),
    _detector(
        "detr",
        neural.DetrSettings(),
        "A pretrained transformer detector, fitted to your classes. Slow.",
        extra="hub",
        not_plain="it is a transformer, whose operators depend on its checkpoint",
        is_single_machine=True,
        is_few_shot=True,
    ),
    _network(
        "unet",
        UnetSettings(),
        "An encoder and a decoder with skip connections, which give each pixel a class.",
        task="segment",
        package="segmenters",
    ),
    _network(
        "cnn",
        neural.CnnSettings(),
        "A pretrained network, fine-tuned on your classes. The most accurate.",
        task="classify",
        package="classifiers",
        other_tasks=("multi-label",),
    ),
    _classifier(
        "bow", classifiers.BowSettings(), "Bags of visual words in a spatial pyramid, and an SVM."
    ),
    _classifier(
        "gmm",
        classifiers.GmmSettings(),
        "Mixtures of local features and a small network. Shows where the object is.",
        extra="opencv",
    ),
    _classifier(
        "knn",
        classifiers.KnnSettings(),
        "The nearest training images vote.",
        file="global_features",
    ),
    _classifier(
        "svm",
        classifiers.SvmSettings(),
        "A linear SVM for each class against the rest.",
        file="global_features",
    ),
    _classifier(
        "softmax",
        classifiers.SoftmaxSettings(),
        "Multinomial logistic regression.",
        file="global_features",
    ),
    _classifier(
        "mlp", classifiers.MlpSettings(), "A network with one hidden layer.", file="global_features"
    ),
    _anomaly(
        "patchcore",
        anomaly.PatchCoreSettings(),
        "The distance of each patch to a coreset of good ones. The quick default.",
        is_network=False,
    ),
    _anomaly(
        "flow", anomaly.FlowSettings(), "The likelihood of each patch under a normalising flow."
    ),
    _anomaly(
        "vae",
        anomaly.VaeSettings(),
        "What a variational autoencoder fails to reconstruct. For aligned parts.",
    ),
    _anomaly(
        "gan",
        anomaly.GanSettings(),
        "What a GAN with an encoder fails to reconstruct. For aligned parts.",
    ),
    _action(
        "frame-pool",
        actions.FramePoolSettings(),
        "A 2D network on frames, averaged. The baseline: it cannot see their order.",
        is_network=False,
    ),
    _action(
        "lstm", actions.LstmSettings(), "An LSTM on the features of frames, and on their motion."
    ),
    _action(
        "two-stream",
        actions.TwoStreamSettings(),
        "One network on frames and one on optical flow, fused late. The default.",
    ),
    _action(
        "i3d",
        actions.I3dSettings(),
        "A 2D network inflated in time, on optical flow. Can pretrain on unlabelled clips.",
    ),
]
METHODS = {method.name: method for method in _ROWS}
# What "auto" can take. The others are the methods of well-known papers, to compare with.
RECOMMENDED = "anchor-free", "owl-vit", "acf", "unet", "cnn", "bow", "patchcore", "two-stream"


def get_method(name: str) -> Method:
    """The method of this name, in any case."""
    if name.lower() not in METHODS:
        raise UsageError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name.lower()]
