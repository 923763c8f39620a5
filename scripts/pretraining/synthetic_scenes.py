"""Synthetic scenes for pretraining: many small, dense or faint objects with exact boxes.

Photographs with boxes show mostly people, vehicles and animals. Users' objects are as often cells,
parts, stains or things seen from above. A scene here has up to three kinds of object, each a
procedural shape or a cut-out from a photograph, pasted many times with variations.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from corpus import read_rgb

from boxwood.data.tile_cache import AnnotatedImage
from boxwood.structures.detections import Annotations, BoxFlag

SPRITE = 64  # pixels a side

# Each training process reads the textures itself, since they are too large to send to it.
read_texture = cache(read_rgb)


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng, side, cells, channels=1):
    """(side, side, channels) normal noise with this many independent cells along each side."""
    coarse = rng.standard_normal((cells, cells, channels), np.float32)
    fine = cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)
    return fine.reshape(side, side, channels)


def random_colour(rng):
    return np.float32(rng.uniform(10, 245) + rng.normal(0, rng.choice([3, 25, 70]), 3)).clip(0, 255)


def blob_mask(rng):
    """Anything from an ellipse to a star."""
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    radius, roughness = np.ones_like(angles), log_uniform(rng, 0.01, 0.5)
    for harmonic in rng.integers(2, 9, 3):
        radius += roughness / harmonic**0.5 * np.cos(harmonic * angles + rng.uniform(0, 6.3))
    points = np.c_[np.cos(angles), np.sin(angles)] * (radius / radius.max())[:, None]
    return cv2.fillPoly(blank_mask(), [to_pixels(points)], 255, cv2.LINE_AA)


def polygon_mask(rng):
    corners = rng.choice([3, 4, 4, 4, 4, 6])
    angles = (np.arange(corners) + 0.5 + rng.normal(0, 0.04, corners)) * 2 * np.pi / corners
    points = np.c_[np.cos(angles), np.sin(angles)]
    return cv2.fillPoly(blank_mask(), [to_pixels(points)], 255, cv2.LINE_AA)


def limbed_mask(rng):
    """A body with limbs on both sides, like an animal, an aircraft or a tool."""
    mask, middle = blank_mask(), SPRITE // 2
    cv2.ellipse(mask, (middle, middle), (int(rng.integers(3, 14)), 28), 0, 0, 360, 255, -1)
    for _ in range(rng.integers(1, 4)):
        start, end, reach = rng.integers([10, 4, 10], [54, 60, 28]).tolist()
        thickness = int(rng.integers(2, 9))
        for side in -1, 1:
            cv2.line(mask, (middle, start), (middle + side * reach, end), 255, thickness)
    return mask


def stroke_mask(rng):
    """A crack, a scratch or a fibre."""
    along = np.linspace(-0.9, 0.9, 8)
    across = np.cumsum(rng.normal(0, log_uniform(rng, 0.02, 0.25), 8)).clip(-0.9, 0.9)
    points, thickness = to_pixels(np.c_[across, along]), int(rng.integers(2, 8))
    return cv2.polylines(blank_mask(), [points], False, 255, thickness, cv2.LINE_AA)


def blank_mask():
    return np.zeros((SPRITE, SPRITE), np.uint8)


def to_pixels(points):
    return np.int32(SPRITE / 2 + (SPRITE / 2 - 2) * points)


def cut_out(rgb, mask):
    """The RGBA pixels within a boolean mask's bounding box."""
    x, y, width, height = cv2.boundingRect(np.uint8(mask))
    return np.dstack([rgb, np.uint8(255) * mask])[y : y + height, x : x + width]


def as_sprite(rgba):
    """A cut-out in the middle of a small square."""
    room = max(rgba.shape[:2]) - np.array(rgba.shape[:2])
    square = np.pad(rgba, [*((one // 2, one - one // 2) for one in room), (0, 0)])
    return cv2.resize(square, (96, 96), interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class SceneGenerator:
    """Draws square scenes, whose objects all have one label."""

    photographs: list  # of a path and its objects' boxes, for textures and backgrounds
    sprites: list
    side: int
    label: int

    def __call__(self, rng):
        canvas = self.background(rng)
        owners = np.full(canvas.shape[:2], -1, np.int16)  # the object on top at each pixel
        boxes, areas = [], []
        for _ in range(rng.integers(1, 4)):
            sprite, size = self.sprite(rng, canvas), log_uniform(rng, 13, 130)
            count = max(round(log_uniform(rng, 0.7, min(30, 0.5 * (self.side / size) ** 2))), 1)
            turn = rng.choice([8, 8, 180])  # upright, or seen from above
            for _ in range(count):
                self.paste(rng, sprite, size, turn, canvas, owners, boxes, areas)
        visible = np.bincount(owners.ravel() + 1, minlength=len(boxes) + 1)[1:]
        flags = np.where(visible > 0.45 * np.array(areas), BoxFlag.OBJECT, BoxFlag.DIFFICULT)
        return AnnotatedImage(
            self.photograph(rng, canvas), Annotations.of(boxes, self.label, flags)
        )

    def texture(self, rng, side, avoid_objects):
        """(side, side, 3) a patch of a photograph."""
        while True:
            path, boxes = self.photographs[rng.integers(len(self.photographs))]
            rgb = read_texture(path)
            extent = int(min(*rgb.shape[:2], log_uniform(rng, 30, 220)))
            y, x = rng.integers(0, np.subtract(rgb.shape[:2], extent) + 1)
            overlap = np.minimum(boxes[:, 2:], (x + extent, y + extent))
            overlap = (overlap - np.maximum(boxes[:, :2], (x, y))).clip(0).prod(axis=1)
            if not (avoid_objects and overlap.any()):
                break
        patch = np.rot90(rgb[y : y + extent, x : x + extent], rng.integers(4))
        if avoid_objects and rng.random() < 0.6:  # a finer texture than enlarging would give
            patch = np.pad(patch, [(0, side - min(extent, side))] * 2 + [(0, 0)], "reflect")
        return np.float32(cv2.resize(np.ascontiguousarray(patch), (side, side)))

    def background(self, rng):
        if rng.random() < 0.6:
            canvas = self.texture(rng, self.side, avoid_objects=True)
            contrast = rng.uniform(0.3, 1)
            canvas = contrast * canvas + (1 - contrast) * random_colour(rng)
        else:
            canvas = random_colour(rng) + smooth_noise(rng, self.side, 3, 3) * rng.uniform(0, 12)
            canvas += smooth_noise(rng, self.side, int(log_uniform(rng, 8, 128))) * rng.uniform(
                0, 14
            )
        canvas = np.ascontiguousarray(canvas.clip(0, 255), np.float32)
        colour = random_colour(rng).tolist()
        for _ in range(rng.choice([0, 0, 2, 8])):  # edges that belong to no object
            centre, angle = rng.random(2) * self.side, rng.uniform(0, np.pi)
            reach = 2 * self.side * np.array([np.cos(angle), np.sin(angle)])
            ends = np.int32([centre - reach, centre + reach]).tolist()
            cv2.line(canvas, *ends, colour, int(log_uniform(rng, 1, 16)))
        return canvas

    def sprite(self, rng, canvas):
        """(S, S, 4) float RGB from 0 to 255, and alpha from 0 to 1."""
        if rng.random() < 0.35:
            return self.sprites[rng.integers(len(self.sprites))] / np.float32([1, 1, 1, 255])
        shape = rng.choice(
            [blob_mask, polygon_mask, limbed_mask, stroke_mask], p=[0.5, 0.2, 0.2, 0.1]
        )
        mask = shape(rng)
        colour = random_colour(rng)
        while np.abs(colour - canvas[::16, ::16].mean(axis=(0, 1))).max() < 25:
            colour = random_colour(rng)
        textured = rng.choice([0, 0.4, 0.9])
        rgb = textured * self.texture(rng, SPRITE, avoid_objects=False) + (1 - textured) * colour
        depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3)[..., None]
        rgb += (depth / depth.max() - 0.3) * rng.normal(0, 35)  # shading, or a rim
        rgb += smooth_noise(rng, SPRITE, rng.integers(2, 24)) * log_uniform(rng, 2, 30)
        alpha = np.float32(mask) / 255
        if rng.random() < 0.25:  # a stain, or something translucent
            alpha = cv2.GaussianBlur(alpha, (0, 0), rng.uniform(0.5, 2.5)) * rng.uniform(0.55, 1)
        return np.dstack([rgb, alpha]).astype(np.float32)

    def paste(self, rng, sprite, size, turn, canvas, owners, boxes, areas):
        """Draw one instance at a random place, unless it would mostly cover other objects."""
        scale = size / len(sprite) * 2 ** (rng.normal(0, 0.2) + rng.normal(0, 0.15, 2))
        extent = int(1.3 * scale.max() * len(sprite)) + 4
        angle = np.radians(rng.uniform(-turn, turn))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        sprite = cv2.resize(sprite, None, None, *scale, cv2.INTER_AREA)
        linear = rotation * (rng.choice([-1, 1]), 1)
        shift = extent / 2 - linear @ (np.array(sprite.shape[1::-1]) / 2)
        instance = cv2.warpAffine(sprite, np.c_[linear, shift], (extent, extent))

        left, top = rng.integers(0, self.side, 2) - extent // 2
        x0, y0 = max(left, 0), max(top, 0)
        x1, y1 = min(left + extent, self.side), min(top + extent, self.side)
        solid = instance[..., 3] > 0.4 * instance[..., 3].max()
        inside = slice(y0 - top, y1 - top), slice(x0 - left, x1 - left)
        shown, covered = solid[inside], owners[y0:y1, x0:x1]
        if shown.sum() < 12 or (covered[shown] >= 0).mean() > 0.25:
            return
        alpha, region = instance[inside][..., 3:], canvas[y0:y1, x0:x1]
        region += alpha * (instance[inside][..., :3] * rng.normal(1, 0.08) - region)
        covered[shown] = len(boxes)
        x, y, width, height = cv2.boundingRect(np.uint8(shown))
        boxes.append((x0 + x, y0 + y, x0 + x + width, y0 + y + height))
        areas.append(solid.sum())

    def photograph(self, rng, canvas):
        """Add what a camera would: uneven light, blur, noise and compression."""
        canvas *= 1 + smooth_noise(rng, self.side, 3) * rng.uniform(0, 0.12)
        canvas = cv2.GaussianBlur(canvas, (0, 0), log_uniform(rng, 0.3, 1.3))
        canvas += smooth_noise(rng, self.side, self.side // 2) * log_uniform(rng, 0.5, 7)
        rgb = canvas.clip(0, 255).astype(np.uint8)
        if rng.random() < 0.25:
            rgb = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        _, jpeg = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 96))])
        return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
