"""Write the files of format 2: networks of format 1, saved again with their graphs.

    python tests/golden/make_v2.py

They are never made again. Their answers are those that PyTorch gave for the files of format 1.
"""

from pathlib import Path

import boxwood

FOLDER = Path(__file__).parent

if __name__ == "__main__":
    for name in "anchor-free.boxwood", "mask-rcnn.boxwood", "cnn.boxwood":
        boxwood.load(FOLDER / "v1" / name, threads=1).save(FOLDER / "v2" / name)
