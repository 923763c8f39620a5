"""Networks beside their peers: one thread, interleaved.

    python benchmarks/networks.py export SET MODEL...   AP and time before and after export
    python benchmarks/networks.py int8 SET MODEL        AP in float32 and in int8
    python benchmarks/networks.py yolo MODEL YOLO.onnx [SET]
    python benchmarks/networks.py torchvision MODEL     a faster-rcnn model

YOLO.onnx is YOLO26n at the same input size, exported in an environment of its own, since
Ultralytics is AGPL:  YOLO("yolo26n.yaml").export(format="onnx", imgsz=(HEIGHT, WIDTH))
"""

import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from accuracy import SETS
from common import milliseconds

import boxwood
from boxwood.learning.calibration import logistic
from boxwood.runtime.onnx_sessions import create_session
from boxwood.tasks.loading import on_pytorch


def test_images(name):
    """The test split of a named data set."""
    folder, _, test = SETS[name]
    return boxwood.read_dataset(folder).split(test)


def export(name, *paths):
    """Print each model's AP and latency from its stored graph, in PyTorch, and exported."""
    data = test_images(name)
    images = [sample.read() for sample in data.samples[:6]]
    for path in map(Path, paths):
        models = {"as loaded": boxwood.load(path, threads=1, device="cpu")}
        models["PyTorch"] = on_pytorch(models["as loaded"])
        boxwood.export(models["PyTorch"], path.with_suffix(".onnx"))
        models["ONNX"] = boxwood.load(path.with_suffix(".onnx"), threads=1)
        times = milliseconds({key: one.detect for key, one in models.items()}, images, rounds=3)
        for key, model in models.items():
            print(
                f"{path.stem} {key}: AP {boxwood.evaluate(model, data).ap:.4f}  {times[key]:.1f} ms"
            )


def int8(name, path):
    """Print a model's AP in float32 and in int8."""
    data = test_images(name)
    for precision in ("float32", "int8"):
        model = boxwood.load(path, threads=1, device="cpu", precision=precision)
        print(f"{precision}: AP {boxwood.evaluate(model, data).ap:.4f}")


def yolo(ours, theirs, name="bccd"):
    """Each graph alone. Ours also normalises and applies NMS, which YOLO's leaves to its caller."""
    model = boxwood.load(ours, threads=1, device="cpu")
    letterbox = model.backend.letterbox
    inputs = [letterbox.apply(s.read())[0][None] for s in test_images(name).samples[:10]]
    floats = [np.ascontiguousarray(one.transpose(0, 3, 1, 2) / 255, np.float32) for one in inputs]

    def own_graph(model, min_score):
        network = model.backend.network
        return lambda n: network.run(network.outputs, inputs[n], min_score)

    def peer_graph(contents):
        session = create_session(contents)
        return lambda n: session.run(None, {"images": floats[n]})

    threshold = min(logistic(model.min_raw_score()), 0.5)  # as `detect` applies it
    graphs = {
        "YOLO26n": peer_graph(Path(theirs).read_bytes()),
        "YOLO26n in int8": peer_graph(quantised(theirs, floats)),
        "Boxwood": own_graph(model, threshold),
        "Boxwood with every weak box": own_graph(model, 0),
    }
    if Path(ours).suffix != ".onnx":
        in_float = boxwood.load(ours, threads=1, device="cpu", precision="float32")
        graphs["Boxwood in float32"] = own_graph(in_float, threshold)
    # Each runs all images in a row, as on a video. Alone, a call would start with cold caches.
    passes = {key: lambda rows, run=run: [*map(run, rows)] for key, run in graphs.items()}
    times = milliseconds(passes, [range(len(inputs))], rounds=6)
    for key, time in times.items():
        ratio = times["YOLO26n"] / time
        print(f"{letterbox.size}, {key}: {time / len(inputs):.2f} ms; {ratio:.2f}x")


def quantised(path, inputs):
    """A peer's file in int8 by ONNX Runtime's own tool: static, per channel, uint8 activations."""
    from onnxruntime import quantization

    feeds = iter({"images": one} for one in inputs)
    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_static(
            path,
            output := Path(folder, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return output.read_bytes()


def torchvision(path):
    """The same backbone, size, pyramid, head widths and number of proposals."""
    import timm
    import torch
    from torchvision.models import detection
    from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign

    torch.set_num_threads(1)
    model = on_pytorch(boxwood.load(path, threads=1))
    settings, frame = model.settings, model.backend.letterbox

    class Pyramid(torch.nn.Module):
        out_channels = settings.width

        def __init__(self):
            super().__init__()
            self.body = timm.create_model(
                settings.backbone, features_only=True, out_indices=(2, 3, 4)
            )
            self.fpn = FeaturePyramidNetwork(self.body.feature_info.channels(), settings.width)

        def forward(self, images):
            return self.fpn(dict(zip("012", self.body(images), strict=True)))

    peer = detection.FasterRCNN(
        Pyramid(),
        min_size=min(frame.size),
        max_size=max(frame.size),
        rpn_anchor_generator=detection.rpn.AnchorGenerator(
            [(32,), (64,), (128,)], [(0.5, 1, 2)] * 3
        ),
        rpn_pre_nms_top_n_test=2 * settings.proposals,  # on each of three levels
        rpn_post_nms_top_n_test=settings.proposals,
        box_roi_pool=MultiScaleRoIAlign(["0", "1", "2"], 7, 1),
        box_head=detection.faster_rcnn.TwoMLPHead(49 * settings.width, settings.hidden),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(
            settings.hidden, len(model.classes) + 1
        ),
    )
    peer = peer.to(memory_format=torch.channels_last).eval()

    @torch.inference_mode()
    def run_peer(rgb):
        return peer([torch.tensor(rgb).permute(2, 0, 1) / 255])

    images = [sample.read() for sample in test_images("bccd").samples[:6]]
    show(frame, milliseconds({"Boxwood": model.detect, "torchvision": run_peer}, images, rounds=6))


def show(frame, times):
    """Print Boxwood's and a peer's latency at this input size, and their ratio."""
    ours, theirs = times.values()
    listed = ", ".join(f"{name} {time:.1f} ms" for name, time in times.items())
    print(f"{frame.width} x {frame.height}: {listed}; {theirs / ours:.2f}x")


if __name__ == "__main__":
    commands = {"export": export, "int8": int8, "yolo": yolo, "torchvision": torchvision}
    commands[sys.argv[1]](*sys.argv[2:])
