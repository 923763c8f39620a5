"""Search by example, in caltech4, scene15, coco_mini and matching together. One thread.

    python benchmarks/searching.py [INDEX] [--seed N]

A query is half of an image's area, turned up to 30 degrees, rescaled and saved as a poor JPEG.
The large index is the same images 11 times over, so that every list is 11 times as long.
"""

import argparse
import io
import time
from pathlib import Path
from tempfile import gettempdir

import cv2
import numpy as np
from common import DATA, milliseconds
from PIL import Image

import boxwood
from boxwood.io.images import read_image
from boxwood.retrieval.collection import Collection
from boxwood.retrieval.index import Index


def distort(rgb, rng):
    """A query: a random crop of half the area, rotated, rescaled and recompressed."""
    image = Image.fromarray(rgb)
    size = np.multiply(image.size, 0.5**0.5)
    corner = rng.random(2) * (image.size - size)
    image = image.crop((*corner, *(corner + size))).rotate(
        rng.uniform(-30, 30), Image.Resampling.BICUBIC
    )
    saved = io.BytesIO()
    image.resize(np.rint(size * 2 ** rng.uniform(-0.5, 0.5)).astype(int).tolist()).save(
        saved, "JPEG", quality=50
    )
    return np.asarray(Image.open(saved))


def second_views(index):
    """Print the matches of real photographs that were taken from other viewpoints."""
    matching = DATA / "matching"
    for query in [
        "box/box.png",
        "graf/img1.png",
        *(f"ukbench/ukbench0000{n}.jpg" for n in range(8)),
    ]:
        print(
            query, *(f"{m.path.stem} ({m.score})" for m in index.search(matching / query)), sep="  "
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "index", nargs="?", type=Path, default=Path(gettempdir(), "boxwood-search/index")
    )
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    cv2.setNumThreads(1)
    folder = given.index.parent / "images"
    folder.mkdir(parents=True, exist_ok=True)
    for name in "caltech4", "scene15", "coco_mini", "matching":
        if not (folder / name).exists():
            (folder / name).symlink_to(DATA.resolve() / name)
    started = time.process_time()
    index = boxwood.index(folder, given.index, threads=1)
    seconds, size = time.process_time() - started, given.index.stat().st_size
    print(f"{len(index)} images: {seconds:.0f} CPU s, {size / 1e6:.0f} MB")

    rng, collection = np.random.default_rng(given.seed), index.collection
    sources = [collection.entries[row] for row in rng.choice(len(index), 200, replace=False)]
    queries = [distort(read_image(folder / entry.name), rng) for entry in sources]
    # Some images are there twice, so matches are compared by their contents.
    digests = {folder / entry.name: entry.digest for entry in collection.entries}
    firsts = [[digests[match.path] for match in index.search(query, top=1)] for query in queries]
    right = np.mean([first == [entry.digest] for first, entry in zip(firsts, sources, strict=True)])
    print(f"The source is first in {right:.3f}; nothing is found in {firsts.count([])} of 200")
    second_views(index)
    unrelated = sorted((DATA / "voc100" / "JPEGImages").iterdir())[:50]
    print(f"{sum(bool(index.search(path)) for path in unrelated)} of 50 other images get a match")

    records = [collection.record(row) for row in range(len(index))] * 11
    large = Index(Collection.of(folder, records, collection.projection, collection.vocabulary))
    searches = {len(index): index.search, len(large): large.search}
    for count, spent in milliseconds(searches, queries[:15], 2).items():
        print(f"{count} images: {spent:.0f} ms a query")
