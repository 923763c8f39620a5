"""Write the first anomaly detector's file, an image, and the answer that it gave.

    PYTHONPATH=tests python tests/golden/make_anomaly.py

They are never made again.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from defects import plate, write_mvtec
from generated import QUICK

import boxwood

FOLDER = Path(__file__).parent / "v2"

if __name__ == "__main__":
    with TemporaryDirectory() as data:
        out = FOLDER / "patchcore.boxwood"
        model = boxwood.train(write_mvtec(Path(data)), out=out, threads=1, **QUICK["patchcore"])
    image, _ = plate(np.random.default_rng(99), stained=True)
    image.save(FOLDER / "plate.png")
    (FOLDER / "plate.json").write_text(json.dumps(model.inspect(image).to_dict()) + "\n")
