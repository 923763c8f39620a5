"""Networks beside their peers: one thread, interleaved.

    python benchmarks/networks.py export SET MODEL...   AP and time before and after export
    python benchmarks/networks.py yolo FILE.onnx YOLO.onnx
    python benchmarks/networks.py torchvision MODEL     a faster-rcnn model

YOLO.onnx is YOLO26n at the same input size, exported in an environment of its own, since
Ultralytics is AGPL:  YOLO("yolo26n.yaml").export(format="onnx", imgsz=(HEIGHT, WIDTH))
"""

import sys
from pathlib import Path

import numpy as np
from accuracy import SETS
from common import milliseconds

import boxwood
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


def yolo(ours, theirs):
    """Each graph alone. Ours also normalises and applies NMS, which YOLO's leaves to its caller."""
    backend, peer = (
        boxwood.load(ours, threads=1).backend,
        create_session(Path(theirs).read_bytes()),
    )
    inputs = [backend.letterbox.apply(s.read())[0][None] for s in test_images("bccd").samples[:10]]
    floats = [np.ascontiguousarray(one.transpose(0, 3, 1, 2) / 255, np.float32) for one in inputs]
    graphs = {
        "Boxwood": lambda n: backend.network.run(backend.network.outputs, inputs[n]),
        "YOLO26n": lambda n: peer.run(None, {"images": floats[n]}),
    }
    show(backend.letterbox, milliseconds(graphs, range(len(inputs))))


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
    {"export": export, "yolo": yolo, "torchvision": torchvision}[sys.argv[1]](*sys.argv[2:])
