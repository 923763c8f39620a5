"""`coco` as it is converted, against the same network on PyTorch at its own size.

    python benchmarks/pretrained.py

Both are scored on every second validation image of `coco_mini`, and timed on a few of those.
"""

from dataclasses import replace

from common import DATA, milliseconds

import boxwood
from boxwood.backends.huggingface_backend import HubDetector
from boxwood.backends.huggingface_torch import TorchRunner
from boxwood.io.pretrained_folder import download
from boxwood.models.context import Hardware
from boxwood.models.source import HUB_NAMES


def main() -> None:
    converted = boxwood.load("coco", threads=1, device="cpu")
    runner = TorchRunner.open(download(HUB_NAMES["coco"]), "coco", None, Hardware(1, "cpu"))
    original = replace(converted, backend=HubDetector(runner, runner.names, converted.settings))
    models = {"converted": converted, "PyTorch": original}

    data = boxwood.read_dataset(DATA / "coco_mini").split("val")
    data = data.subset(sorted(data.samples, key=lambda sample: sample.name)[::2])
    images = [sample.read() for sample in data.samples[::12]]
    times = milliseconds({name: model.detect for name, model in models.items()}, images, rounds=2)
    for name, model in models.items():
        ap = boxwood.evaluate(model, data).figures["ap"]
        print(f"{name:10} mAP {ap:.3f} {times[name]:6.0f} ms")


if __name__ == "__main__":
    main()
