"""The forms of `i3d`, and what self-supervised pretraining adds, on arid6 and one thread.

python benchmarks/i3d.py defaults [--seeds 0 1 2]
python benchmarks/i3d.py forms        # each kind of 3D convolution, and partly 2D networks
python benchmarks/i3d.py pretraining  # 5 labelled clips a class
"""

import argparse
import time

import numpy as np
import torch
from accuracy import show
from common import DATA

import boxwood
from boxwood.methods.actions.i3d import InflatedStream
from boxwood.methods.actions.settings import I3dSettings

ARID = DATA / "arid6"
SHORT = {"members": 1, "steps": 300}
FORMS = [
    ("full", "all"),
    ("pseudo", "all"),
    ("depthwise", "all"),
    ("pseudo", "top"),
    ("pseudo", "bottom"),
]
LABELLED = 5  # clips a class
TIMED_CALLS = 10


def train_and_test(data, seed, **options):
    """The accuracy on the test clips, and the CPU time of training."""
    started = time.process_time()
    model = boxwood.train(data, "i3d", seed=seed, threads=1, **options)
    seconds = time.process_time() - started
    return {"accuracy": boxwood.evaluate(model, ARID, split="test").accuracy, "CPU s": seconds}


def costs(settings):
    """One flow stream's parameters, and PyTorch's CPU time for a training step and for a window."""
    stream = InflatedStream(settings, 6, None)
    flow = torch.randn(settings.batch, settings.window, 2, 40, 40)
    step = milliseconds(lambda: stream(flow, None).sum().backward())
    with torch.no_grad():
        window = milliseconds(lambda: stream.eval()(flow[:1], None))
    parameters = sum(one.numel() for one in stream.parameters())
    return {"parameters": parameters, "ms a step": step, "ms a window": window}


def milliseconds(function):
    """The median CPU time of a call."""
    times = [time.process_time()]
    for _ in range(TIMED_CALLS):
        function()
        times.append(time.process_time())
    return 1000 * float(np.median(np.diff(times)))


def defaults(seed):
    """The default settings, on all training clips."""
    show(f"seed {seed}", train_and_test(ARID, seed, split="train", minutes=5))


def forms(seed):
    """Each form, for the same number of steps."""
    for convolution, inflate in FORMS:
        form = {"convolution": convolution, "inflate": inflate}
        scores = train_and_test(ARID, seed, split="train", **SHORT, **form)
        show(f"{convolution}, {inflate}, seed {seed}", scores | costs(I3dSettings(**form)))


def pretraining(seed):
    """A few random labelled clips, with and without all training clips as unlabelled ones."""
    data, rng = boxwood.read_dataset(ARID).split("train"), np.random.default_rng(seed)
    chosen = []
    for name in data.classes:
        clips = [sample for sample in data if sample.path.parent.name == name]
        chosen += [clips[row] for row in rng.choice(len(clips), LABELLED, replace=False)]
    for name, options in ("without", {}), ("with", {"unlabelled": str(ARID / "train")}):
        show(f"{name}, seed {seed}", train_and_test(data.subset(chosen), seed, **SHORT, **options))


if __name__ == "__main__":
    experiments = {one.__name__: one for one in (defaults, forms, pretraining)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for one in arguments.seeds:
        experiments[arguments.experiment](one)
