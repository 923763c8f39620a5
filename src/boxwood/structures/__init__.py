"""Boxes, masks, NMS and tiling; the detections and the annotations of one image."""
