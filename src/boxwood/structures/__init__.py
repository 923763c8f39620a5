"""Boxes, transforms, NMS and tiling; per-object fields; one image's detections and annotations."""
