"""Whole data sets in the layouts that other tools read: one file a format."""

from boxwood.data.formats.export import coco, csv, cvat, voc, yolo
from boxwood.data.formats.export.target import Target

TARGETS: dict[str, Target] = {
    "coco": coco.TARGET,
    "voc": voc.TARGET,
    "yolo": yolo.TARGET,
    "cvat": cvat.TARGET,
    "csv": csv.TARGET,
}
