"""Write the first clip classifier's file, a clip, and the answer that it gave.

    PYTHONPATH=tests python tests/golden/make_actions.py

They are never made again.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from clips import moving_square, write_clips
from generated import QUICK
from videos import write_video

import boxwood

FOLDER = Path(__file__).parent / "v2"

if __name__ == "__main__":
    with TemporaryDirectory() as data:
        out = FOLDER / "two-stream.boxwood"
        model = boxwood.train(write_clips(Path(data)), out=out, threads=1, **QUICK["two-stream"])
    clip = write_video(FOLDER / "square.mp4", moving_square(np.random.default_rng(99), "up"))
    (window, *_) = model.windows(boxwood.read_video(clip))
    answer = {"class": model.classify(clip).name, "logits": window.logits.tolist()}
    (FOLDER / "square.json").write_text(json.dumps(answer) + "\n")
