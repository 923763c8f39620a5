"""DETR labels frames 0 to 399 of PETS 2009 S2.L1, and students learn from those labels alone.

    python benchmarks/teaching.py DIR [METHOD...]

All are scored on frames 400 to 794 against the data set's own boxes. DIR keeps the teacher's
results there, which take a quarter of an hour. The times of `label` and `train` need idle cores.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from common import DATA, milliseconds
from defusedxml import ElementTree
from PIL import Image

import boxwood

PETS = DATA / "video" / "pets09_s2l1"
TEACHER = "hf:facebook/detr-resnet-50"


def ground_truth_frames(folder, start, stop):
    """Frames as lossless images, with the boxes of the data set's XML in a table."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for frame in boxwood.read_video(PETS / "vtest.avi", start=start, stop=stop):
            Image.fromarray(frame.read()).save(folder / f"{frame.number}.png", compress_level=1)
        rows = ["filename,class,xmin,ymin,xmax,ymax"]
        for frame in ElementTree.parse(PETS / "PETS2009-S2L1.xml").getroot()[start:stop]:
            for box in frame.iter("box"):
                x, y, w, h = (float(box.get(key)) for key in ("xc", "yc", "w", "h"))
                corners = f"{x - w / 2},{y - h / 2},{x + w / 2},{y + h / 2}"
                rows.append(f"{frame.get('number')}.png,person,{corners}")
        (folder / "boxes.csv").write_text("\n".join(rows))
    return boxwood.read_dataset(folder)


def time_command(*arguments):
    """Run a `boxwood` command, and return its wall time in seconds."""
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "boxwood", *map(str, arguments)], check=True)
    return time.monotonic() - started


if __name__ == "__main__":
    folder, methods = Path(sys.argv[1]), sys.argv[2:] or ["acf", "anchor-free"]
    test, pseudo_labels = ground_truth_frames(folder / "test", 400, 795), folder / "pseudo-labels"
    if not (found := folder / "teacher.jsonl").exists():
        time_command("detect", test.root, "--model", TEACHER, "--threshold", 0, "--out", found)
    shutil.rmtree(pseudo_labels, ignore_errors=True)
    chosen = ["--frames", ":400", "--classes", "person"]
    durations = {
        TEACHER: time_command(
            "label", PETS / "vtest.avi", *chosen, "--model", TEACHER, "--out", pseudo_labels
        )
    }
    models = {TEACHER: boxwood.load(TEACHER, threads=1)}
    for method in methods:
        path = folder / f"{method}.boxwood"
        durations[method] = time_command("train", pseudo_labels, "--method", method, "--out", path)
        models[method] = boxwood.load(path, threads=1)

    frames = [sample.read() for sample in test.samples[::80]]
    times = milliseconds({name: model.detect for name, model in models.items()}, frames, rounds=4)
    print("| Model | Seconds to label or train | AP50 | AP | ms per frame | Speed |")
    for name, model in models.items():
        scores = boxwood.evaluate(found if name == TEACHER else model, test)
        figures = f"{durations[name]:.0f} | {scores.ap50:.3f} | {scores.ap:.3f} | {times[name]:.1f}"
        print(f"| `{name}` | {figures} | {times[TEACHER] / times[name]:.0f}x |")
