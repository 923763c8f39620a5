"""Images of a turned bar with a red end, and a detector that reads its shapes from the pixels."""

from dataclasses import dataclass, field

import numpy as np

import boxwood
from boxwood.learning.calibration import PlattScaling
from boxwood.models.card import ModelCard
from boxwood.models.letterbox import Letterbox
from boxwood.models.settings import DetectorSettings
from boxwood.structures.detections import Detections
from boxwood.structures.keypoints import Skeleton
from boxwood.structures.tiling import Tiling

SIZE = 320, 256
LENGTH, WIDTH = 120, 24
SHAPES = "masks", "rotated_boxes", "keypoints"
SKELETON = Skeleton(("=cap", "tail"), edges=((0, 1),))


def bar_image(centre=(160, 128), degrees=30):
    """White, but red in its last 20 pixels along the angle."""
    y, x = np.indices(SIZE[::-1]) + 0.5 - np.reshape(centre[::-1], (2, 1, 1))
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    along, across = x * cos + y * sin, y * cos - x * sin
    inside = (abs(along) < LENGTH / 2) & (abs(across) < WIDTH / 2)
    white = inside & (along < LENGTH / 2 - 20)
    return np.dstack([inside, white, white]) * np.uint8(255)


@dataclass
class BarBackend:
    shapes: tuple[str, ...]
    score: float
    tiling: Tiling = field(default_factory=Tiling)
    settings: DetectorSettings = field(default_factory=DetectorSettings)
    input = Letterbox(*SIZE)

    def predict(self, rgb, size_range):
        padded, to_image = self.input.apply(rgb)
        inside = padded[..., 0] > 160
        if is_blank := not inside.any():  # it gives no rows, but every output, as a network does
            padded = bar_image()
            inside = padded[..., 0] > 160
        points = np.argwhere(inside)[:, ::-1] + 0.5
        box = np.r_[points.min(axis=0) - 0.5, points.max(axis=0) + 0.5].astype(int)
        centre = points.mean(axis=0)
        cap = points[padded[inside][:, 1] < 100].mean(axis=0)
        degrees = np.degrees(np.arctan2(*(cap - centre)[::-1]))
        shapes = {
            "masks": inside[box[1] : box[3], box[0] : box[2]].astype(float),
            "rotated_boxes": [*centre, LENGTH, WIDTH, degrees],
            "keypoints": [[*cap, 1], [*(2 * centre - cap), 0.9]],
        }
        row = {"boxes": box, "scores": self.score, "labels": 0}
        row |= {name: shapes[name] for name in self.shapes}
        outputs = {name: np.array([value])[: 0 if is_blank else 1] for name, value in row.items()}
        return Detections.from_network(outputs, SIZE).transform(to_image)


def bar_detector(*shapes, name="bar", score=5.0, skeleton=SKELETON):
    skeleton = skeleton if "keypoints" in shapes else None
    card = ModelCard("anchor-free", (name,), (PlattScaling(1.0, 0.0, 0.5),), skeleton=skeleton)
    return boxwood.Detector(BarBackend(shapes, score), card)
