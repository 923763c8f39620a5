"""Every detector side by side, as a Markdown table and a chart.

python benchmarks/accuracy.py METHOD first120 --seeds 0 --keep DIR      for each method
python benchmarks/choosing.py DIR CHART.png
"""

import sys
from pathlib import Path

from common import frames, milliseconds
from networks import test_images

import boxwood
from boxwood.catalog import METHODS
from boxwood.report.scatter import save_scatter

if __name__ == "__main__":
    folder, chart = map(Path, sys.argv[1:])
    paths = {name: folder / f"{name}-first120-0.boxwood" for name in METHODS}
    models = {name: boxwood.load(p, threads=1) for name, p in paths.items() if p.exists()}
    times = milliseconds({name: m.detect for name, m in models.items()}, frames()[-4:], rounds=3)
    data, points = test_images("first120"), {}
    print("| Method | mAP | mAP50 | Training, s | ms per image | MB |\n|---|---|---|---|---|---|")
    for name, model in models.items():
        scores = boxwood.evaluate(model, data)
        seconds, size = model.card.training["seconds"], paths[name].stat().st_size / 1e6
        figures = f"{scores.ap:.3f} | {scores.ap50:.3f} | {seconds:.0f} | {times[name]:.3g}"
        print(f"| `{name}` | {figures} | {size:.2g} |")
        points[name] = times[name], scores.ap
    save_scatter(chart, points, ("Milliseconds for 640 x 480, one thread", "mAP on Penn-Fudan"))
