"""Time anomalib's PatchCore on ResNet-18 for `anomalies.py`, in anomalib's own environment.

For each path on standard input, it prints the CPU seconds with anomalib's default memory bank, a
tenth of the training patches, and with one of 4,000. A search takes as long whichever patches the
bank holds, so it is filled with random numbers in place of a coreset.
"""

import sys
import time
from pathlib import Path

import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image
from torchvision.transforms.v2 import functional

SIZE, STRIDE, CHANNELS = 256, 8, 384
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

if __name__ == "__main__":
    torch.set_num_threads(1)
    model = PatchcoreModel(["layer2", "layer3"], "resnet18").eval()
    patches = len([*Path(sys.argv[1]).glob("train/good/*")]) * (SIZE // STRIDE) ** 2
    banks = [torch.randn(count, CHANNELS) for count in (patches // 10, 4000)]
    for line in sys.stdin:
        image, seconds = functional.to_image(Image.open(line.strip()).convert("RGB")), []
        for bank in banks:
            model.memory_bank = bank
            started = time.process_time()
            with torch.inference_mode():
                resized = functional.resize(image, [SIZE, SIZE]) / 255
                model(functional.normalize(resized, MEAN, STD)[None])
            seconds.append(time.process_time() - started)
        print(*seconds, flush=True)
