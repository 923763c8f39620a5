"""`unet` on CrackForest: its crack IoU, and its speed beside a U-Net on ResNet-18.

pip install --no-deps --target PEER segmentation_models_pytorch
PYTHONPATH=PEER python benchmarks/segmenting.py [--minutes 5] [--model FILE]

The model is trained into FILE unless that exists. The peer has random weights, and is only timed.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import segmentation_models_pytorch as smp
import torch
from common import DATA, milliseconds

import boxwood


def peer():
    """From RGB bytes to a mask, as `segment` goes."""
    torch.set_num_threads(1)
    network = smp.Unet("resnet18", encoder_weights=None, classes=1).eval()
    network.to(memory_format=torch.channels_last)

    def segment(rgb):
        with torch.inference_mode():
            return (network(torch.tensor(rgb[None]).permute(0, 3, 1, 2) / 255)[0, 0] > 0).numpy()

    return segment


def main(path, minutes, seed):
    data = boxwood.read_dataset(DATA / "cracks")
    if not path.exists():
        boxwood.train(data, out=path, minutes=minutes, seed=seed, threads=1, device="cpu")
    models = {
        precision: boxwood.load(path, threads=1, device="cpu", precision=precision)
        for precision in ("auto", "float32")
    }
    images = [sample.read() for sample in data.split("test").samples[:4]]
    contenders = {name: model.segment for name, model in models.items()}
    contenders["measured"] = lambda rgb: models["auto"].segment(rgb).measurements
    times = milliseconds(contenders | {"peer": peer()}, images, rounds=4)
    facts = models["auto"].card.training
    print(f"{facts['steps']} steps in {facts['seconds']:.0f} s")
    for name, model in models.items():
        iou = boxwood.evaluate(model, data).classes["object"]["iou"]
        ratio = times["peer"] / times[name]
        print(
            f"{name}: crack IoU {iou:.3f}, {times[name]:.1f} ms, {ratio:.1f} times the peer's speed"
        )
    print(f"auto, with measurements: {times['measured']:.1f} ms; the peer: {times['peer']:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        main(options.model or Path(folder, "cracks.boxwood"), options.minutes, options.seed)
