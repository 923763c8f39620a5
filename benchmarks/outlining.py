"""Click to outline: the box IoU of the offered outlines, and the CPU time on one thread.

python benchmarks/outlining.py [--images 12] [--float32]
"""

import argparse
import time
from collections import defaultdict

import numpy as np
from common import DATA

import boxwood
from boxwood.backends.sam import load_sam
from boxwood.labelling.sam_processes import download_sam
from boxwood.models.segmenter import Click, Prompt, rank_candidates
from boxwood.structures.boxes import iou

OBJECTS_PER_IMAGE = 6
JITTER = 0.08  # the standard deviation of a rough box's edges, over its size
NO_BOXES = np.empty((0, 4))


def measure(segmenter, samples, known_samples):
    """Lists of IoUs and of seconds, by name. `known_samples` stand for those labelled so far."""
    rng, results = np.random.default_rng(0), defaultdict(list)
    known_boxes = np.vstack([sample.truth.boxes for sample in known_samples])
    known_labels = np.concatenate([sample.truth.labels for sample in known_samples])

    def timed(name, function, *arguments):
        started = time.process_time()
        result = function(*arguments)
        results[name].append(time.process_time() - started)
        return result

    def ious(masks, size, prompt, known, truth):
        candidates = timed("seconds to trace", rank_candidates, masks, size, prompt, known)
        return [iou(each.box[None], truth[None]).item() for each in candidates] or [0]

    for sample in samples:
        embedding = timed("seconds to encode", segmenter.encode, sample.read())
        boxes, labels, size = sample.truth.boxes, sample.truth.labels, embedding.size
        for row in rng.permutation(len(boxes))[:OBJECTS_PER_IMAGE]:
            truth, known = boxes[row], known_boxes[known_labels == labels[row]]
            prompt = Prompt((Click(*(truth[:2] + truth[2:]) / 2),))
            masks = timed("seconds a click", segmenter.predict, embedding, prompt)
            offered = ious(masks, size, prompt, known, truth)
            results["click, nothing labelled"].append(ious(masks, size, prompt, NO_BOXES, truth)[0])
            results["click, first outline"].append(offered[0])
            results["click, best outline"].append(max(offered))

            rough = truth + rng.normal(0, JITTER, 4) * np.tile(truth[2:] - truth[:2], 2)
            prompt = Prompt(box=tuple(rough))
            masks = timed("seconds a box", segmenter.predict, embedding, prompt)
            offered = ious(masks, size, prompt, known, truth)
            results["rough box as drawn"].append(iou(rough[None], truth[None]).item())
            results["rough box, first outline"].append(offered[0])
            results["rough box, best outline"].append(max(offered))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=12, help="of each set")
    parser.add_argument("--float32", action="store_true", help="as on a CPU without bfloat16")
    options = parser.parse_args()
    segmenter = load_sam(download_sam(), 1, mixed_precision=not options.float32)
    for name in ("pennfudan", "bccd"):
        samples = sorted(boxwood.read_dataset(DATA / name).samples, key=lambda each: each.name)
        chosen = samples[:: len(samples) // options.images][: options.images]
        others = [sample for sample in samples if sample not in chosen]
        results = measure(segmenter, chosen, known_samples=others[:: len(others) // 10][:10])
        print(f"{name}: {len(results['seconds a click'])} objects, {segmenter.half or 'float32'}")
        for measured, values in sorted(results.items()):
            print(f"  {measured:26}{np.mean(values):.3f}")


if __name__ == "__main__":
    main()
