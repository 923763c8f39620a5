"""Every command on a small and a large input, from its start to its exit. Not for Windows.

    python benchmarks/commands.py [COMMAND...]

Prints a table of CPU seconds and peak memory, on one thread. The small input is run twice, so that
kernels are compiled before the run that counts. The networks are the tiny ones of `tests/golden`,
so their rows show the cost of reading, preprocessing and writing.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import DATA, frames
from PIL import Image, ImageEnhance, ImageOps
from startup import measure

GOLDEN = Path(__file__).resolve().parents[1] / "tests" / "golden" / "v2"
PATHS = {"data": DATA.resolve(), "golden": GOLDEN}
VIDEO = "{data}/video/pets09_s2l1/vtest.avi"


@dataclass(frozen=True)
class Case:
    """A command line with `{input}` in it, and by their descriptions the inputs to put there."""

    line: str
    inputs: dict[str, str]
    before: str = ""  # a command line that prepares the input, and is not timed

    @property
    def command(self) -> str:
        return self.line.split()[0]

    def run(self, given: str) -> str:
        """CPU time and peak memory, as a cell. Outputs are removed, so that nothing is resumed."""
        for line in filter(None, [self.before, self.line]):
            words = line.replace("{input}", given).split()
            seconds, _, megabytes = measure([word.format(**PATHS) for word in words])
        shutil.rmtree("out", ignore_errors=True)
        for path in Path().glob("out.*"):
            path.unlink()
        return f"{seconds:.1f} s, {megabytes:.0f} MB"


def labelled(*counts: int) -> dict[str, str]:
    return {f"{count:,} images": f"set{count}" for count in counts}


def unlabelled(count: int) -> dict[str, str]:
    return {"1 image": "set20/images/0.jpg", f"{count:,} images": f"set{count}/images"}


INDEX = "index {input} --out out.index --threads 1"
FRAMES = {"10 frames": ":10", "795 frames": ":795"}
CASES = [
    Case("--help", {"": ""}),
    Case("methods", {"": ""}),
    Case("info people", {"": ""}),
    Case("demo --out out --threads 1", {"62 images": ""}),
    Case("check {input} --threads 1", labelled(20, 5000)),
    Case("convert {input} out --to coco --threads 1", labelled(20, 5000)),
    Case(f"label {VIDEO} --frames {{input}} --model people --out out --threads 1", FRAMES),
    Case(
        "train {input} --method softmax --out out.boxwood --threads 1",
        {"40 images": "classes20", "1,000 images": "classes500"},
    ),
    Case("eval {input} --model people --threads 1", labelled(20, 500)),
    Case(
        "compare {input} --methods knn,softmax --out out --threads 1",
        {"40 images": "classes20", "1,000 images": "classes500"},
    ),
    Case("detect {input} --out out.csv --threads 1", unlabelled(500)),
    Case(f"track {VIDEO} --frames {{input}} --line 384,0,384,575 --threads 1", FRAMES),
    Case(
        "classify {input} --model {golden}/cnn.boxwood --out out.csv --threads 1", unlabelled(500)
    ),
    Case(
        "inspect {input} --model {golden}/patchcore.boxwood --out out.csv --threads 1",
        unlabelled(500),
    ),
    Case(
        "segment {input} --model {golden}/../v3/unet.boxwood --out out.csv --threads 1",
        unlabelled(500),
    ),
    Case("export {golden}/anchor-free.boxwood out.onnx --threads 1", {"": ""}),
    Case(INDEX, labelled(20, 100)),
    Case("search out.index set20/images/0.jpg", labelled(20, 100), before=INDEX),
    Case(
        "calibrate {input} --board 9x6 --out out.yml --threads 1",
        {"13 images": "{data}/chessboard/left*.jpg", "13 of 5 megapixels": "boards"},
    ),
    Case(
        "stitch {input} --out out.jpg --threads 1",
        {"6 images": "{data}/panorama_ntua", "6 of 3 megapixels": "views"},
    ),
    Case(
        "normals {input} --lights lights.txt --out out --threads 1",
        {"4 images": "lit640", "4 of 5 megapixels": "lit2560"},
    ),
]


def write_inputs() -> None:
    """Folders of links to 20 photographs of 640 x 480: with YOLO labels, and in two classes."""
    for number, rgb in enumerate(frames()):
        Image.fromarray(rgb).save(f"{number}.jpg", quality=90)
    for count in 20, 100, 500, 5000:
        images, labels = (Path(f"set{count}", name) for name in ("images", "labels"))
        images.mkdir(parents=True)
        labels.mkdir()
        Path(f"set{count}", "classes.txt").write_text("person\n")
        for number in range(count):
            os.link(f"{number % 20}.jpg", images / f"{number}.jpg")
            (labels / f"{number}.txt").write_text("0 0.3 0.5 0.2 0.6\n0 0.7 0.5 0.2 0.6\n")
    for count in 20, 500:
        for name, source in ("person", "pos"), ("other", "neg"):
            folder = Path(f"classes{count}", name)
            folder.mkdir(parents=True)
            for path in sorted((PATHS["data"] / "inria_crops" / source).iterdir())[:count]:
                shutil.copy(path, folder)


def write_geometry_inputs() -> None:
    """Chessboards and a panorama's views at four times their size, and images under four lights."""
    for folder, pattern in ("boards", "chessboard/left*.jpg"), ("views", "panorama_ntua/*.jpg"):
        Path(folder).mkdir()
        for path in PATHS["data"].glob(pattern):
            ImageOps.scale(Image.open(path), 4).save(Path(folder, path.name), quality=90)
    Path("lights.txt").write_text("1 0 1\n0 1 1\n-1 0 1\n0 -1 1\n")
    for width in 640, 2560:
        Path(f"lit{width}").mkdir()
        image = ImageOps.scale(Image.open("0.jpg"), width / 640)
        for number in range(4):
            dimmed = ImageEnhance.Brightness(image).enhance(1 - number / 20)
            dimmed.save(f"lit{width}/{number}.jpg", quality=90)


def main(commands: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs()
        write_geometry_inputs()
        print("| Command | Small input | | Large input | |\n|---|---|---|---|---|")
        for case in CASES:
            if commands and case.command not in commands:
                continue
            case.run(next(iter(case.inputs.values())))
            cells = []
            for description, given in case.inputs.items():
                cells += description, case.run(given)
            cells += [""] * (4 - len(cells))
            print(f"| `{case.command}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
