"""Made studio_v1. Run it only to add a project of a new format version, under a new name."""

from pathlib import Path

from PIL import Image

from boxwood.data.project.records import (
    Box,
    BoxKind,
    Edit,
    ImageRecord,
    ImageState,
    Origin,
    Outline,
)
from boxwood.data.project.store import Store

folder = Path(__file__).resolve().parent / "studio_v1"
(folder / "images").mkdir(parents=True)
corners = (1.0, 2.0, 11.5, 12.0)
with Store(folder, create=True) as store:
    store.set_path("source", folder.with_name("clip.mp4"))
    coin, key = store.add_class("coin"), store.add_class("clé")
    triangle = Outline(corners, ((1, 2, 11.5, 2, 11.5, 12),))
    imported = Box(corners, key, origin=Origin.IMPORTED, outline=triangle, track=7, area=52.5)
    for image in (
        ImageRecord(0, "a.png", ImageState.IMPORTED, 0, 16, 12, splits=("val",), boxes=(imported,)),
        *(ImageRecord(0, name, width=16, height=12) for name in ("b.png", "c.png", "d.png")),
    ):
        Image.new("RGB", (16, 12)).save(folder / "images" / image.name)
        store.add_image(image, folder / "images" / image.name)
    for image_id in 2, 4:
        store.propose(image_id, [Box(corners, coin, score=0.75)], priority=1)
    region = Box((0, 0, 4, 4), None, BoxKind.REGION)
    store.save(2, Edit(0, (*store.image(2).boxes, region), done=True))
    store.save(3, Edit(0, (Box(corners, coin),)))
