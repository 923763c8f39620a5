"""Overlapping images whose true placement is known."""

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation


def texture(rng, width, height, contrast=22):
    """Coloured noise at several scales."""
    layers = [
        cv2.resize(rng.normal(size=(height // n, width // n, 3)), (width, height), interpolation=2)
        for n in (4, 12, 40)
    ]
    return (128 + contrast * sum(layers)).clip(0, 255).astype(np.uint8)


def save_noisy(rng, pixels, path, noise=4):
    exposed = pixels * rng.uniform(0.75, 1.2) + rng.normal(0, noise, pixels.shape)
    Image.fromarray(exposed.clip(0, 255).astype(np.uint8)).save(path, compress_level=1)


def write_grid(rng, image, folder, count=4, overlap=0.2, noise=4, turn=0):
    """Cut count x count tiles, off the grid by a few pixels. Returns each file's 2 x 3 place."""
    folder.mkdir(parents=True)
    size = ((np.array(image.shape[1::-1]) - 12) / (count - (count - 1) * overlap)).astype(int)
    places = {}
    for number, cell in enumerate(rng.permutation(list(np.ndindex(count, count)))):
        place = cv2.getRotationMatrix2D((size / 2).tolist(), rng.uniform(-turn, turn), 1)
        place[:, 2] += cell * size * (1 - overlap) + rng.uniform(2, 10, 2)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        path = folder / f"{number}.png"
        save_noisy(rng, cv2.warpAffine(image, place, size.tolist(), flags=flags), path, noise)
        places[path.as_posix()] = place
    return places


def placement_error(mosaic, places):
    """The largest error at any tile's corner, after the best similarity from mosaic to truth."""
    found, true = [], []
    for name, placement in mosaic.placements.items():
        corners = np.multiply([(0, 0), (1, 0), (1, 1), (0, 1)], placement.size) - 0.5
        true.append((corners @ places[name][:, :2].T + places[name][:, 2]) @ (1, 1j))
        found.append(placement.corners @ (1, 1j))
    found, true = (np.ravel(points) - np.mean(points) for points in (found, true))
    return np.abs(found * np.vdot(found, true) / np.vdot(found, found) - true).max()


def write_views(rng, sphere, folder, angles, focal=300, size=(320, 240), barrel=0):
    """Photograph an equirectangular image, at each yaw and pitch in degrees."""
    folder.mkdir(parents=True)
    u, v = np.meshgrid(*(np.arange(side) - (side - 1) / 2 for side in size))
    u, v = np.array([u, v]) * (1 + barrel * (u**2 + v**2) / focal**2)
    rays, (height, width) = np.dstack([u, v, np.full_like(u, focal)]), sphere.shape[:2]
    for number, angle in enumerate(angles):
        turned = rays @ Rotation.from_euler("YX", angle, degrees=True).as_matrix().T
        x, y, z = np.moveaxis(turned, 2, 0).astype(np.float32)
        across = (np.arctan2(x, z) / (2 * np.pi) + 0.5) * width
        down = (np.arctan2(y, np.hypot(x, z)) / np.pi + 0.5) * height
        view = cv2.remap(sphere, across, down, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
        save_noisy(rng, view, folder / f"{number}.png")
