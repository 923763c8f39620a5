"""Photometric stereo on whole images: reading them, fitting in chunks, and saving the surface."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.formats.frames import in_natural_order
from boxwood.errors import DataError, UsageError
from boxwood.geometry.camera import Floats
from boxwood.geometry.light_checks import check_order, check_slopes, find_dead_lamps
from boxwood.geometry.lights import are_coplanar
from boxwood.geometry.photometric import Surface, fit_pixels
from boxwood.io.drawing import DRAWING, save_drawing
from boxwood.io.files import (
    OutputKind,
    atomic_write,
    reporting_write_errors,
)
from boxwood.io.images import read_full_depth
from boxwood.io.names import safe_name
from boxwood.io.pixels import FULL_RANGE, measure_white
from boxwood.io.source import Inputs, PathLike, find_files
from boxwood.runtime.events import track
from boxwood.runtime.text import abbreviate, plural
from boxwood.runtime.threads import limit_blas_threads, ordered_map

log = logging.getLogger(__name__)


_CHUNK_SAMPLES = 2**16  # pixels times lights in one fit, which then stays in the CPU's cache
_CHECKED_SAMPLES = 2**20  # pixels times lights, against which the lights are checked
_MIN_WORKING = 4  # working lamps needed to continue when others are dead
_PHOTO_SUFFIXES, _PHOTO_GAMMA = (".jpg", ".jpeg", ".jfif", ".heic", ".heif"), 2.2
_ARRAY_MARKER = b"Boxwood normals"  # after the array's data, where NumPy ignores it
_FILES = "normals.npy", "normals.png", "albedo.png", "relief.png"

# Gives (N, P) brightness for a slice of the flattened pixels.
_ReadPixels = Callable[[slice], NDArray[Any]]


def _is_our_array(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-len(_ARRAY_MARKER), 2)
        return file.read() == _ARRAY_MARKER


_ARRAY = OutputKind("a file of normals", _is_our_array)


class _ImageStack:
    """Grey images in a temporary file, so that memory does not grow with their number."""

    def __init__(self, file: IO[bytes], paths: Sequence[Path]) -> None:
        self._file, self._count = file, len(paths)
        self.white = 0
        for index, path in enumerate(track(paths, "Reading", len(paths))):
            samples = read_full_depth(path)
            described = f"{samples.shape[1]} x {samples.shape[0]} in {8 * samples.itemsize} bits"
            if index == 0:
                self.shape, first = samples.shape[:2], described
            if described != first:
                raise DataError(
                    f"{path}: is {described}, and {paths[0].name} is {first}. "
                    "Shoot all images with one fixed camera, and save them alike."
                )
            self.white = max(self.white, _white(samples))
            colours = np.moveaxis(samples, 2, 0)[: 3 if samples.shape[2] >= 3 else 1]
            grey = np.zeros(self.shape, np.float32)
            for colour in colours:
                grey += colour
            grey /= len(colours)
            file.write(grey.data)

    def read(self, pixels: slice) -> NDArray[np.float32]:
        """(images, P) a slice of the flattened pixels."""
        rows = []
        for index in range(self._count):
            self._file.seek(4 * (index * self.shape[0] * self.shape[1] + pixels.start))
            rows.append(np.frombuffer(self._file.read(4 * (pixels.stop - pixels.start)), "f4"))
        return np.array(rows)


def _white(samples: NDArray[Any]) -> int:
    return 255 if samples.dtype == np.uint8 else measure_white(samples)


def find_images(inputs: Inputs, out: PathLike | None) -> list[Path]:
    """The images in natural order, without those that an earlier run wrote among them."""
    paths = [file.path for file in find_files(inputs, videos=False)]
    if out is not None:
        folder = Path(out).resolve()
        paths = [p for p in paths if not (folder in p.resolve().parents and DRAWING.matches(p))]
    # A shell sorts 10.png before 2.png. Any other order was typed on purpose.
    is_sorted = any(paths == sorted(paths, key=key) for key in (None, str, _collation_key))
    return in_natural_order(paths) if is_sorted else paths


def _collation_key(path: Path) -> str:
    """Sorts as a shell does in most locales: without case or punctuation."""
    return "".join(filter(str.isalnum, str(path))).casefold()


def _guess_gamma(paths: Sequence[Path]) -> float:
    if paths[0].suffix.lower() not in _PHOTO_SUFFIXES:
        return 1
    log.info("Photographs are taken to have a gamma of 2.2. For a linear camera, give --gamma 1.")
    return _PHOTO_GAMMA


@dataclass(frozen=True, slots=True, eq=False)
class SurfaceFit:
    """Fits a surface to one image for each of N lights."""

    directions: Floats  # (N, 3) unit vectors
    intensities: Floats  # (N,)
    title: str  # of the lights, in messages
    threads: int

    def of_array(self, images: NDArray[Any], gamma: float | None) -> Surface:
        """The surface in (N, H, W) grey images of any numeric type."""
        count = len(self.directions)
        if images.ndim != 3 or len(images) != count or not images.size:
            raise UsageError(
                f"The images must be grey, shaped ({count}, H, W); got {images.shape}."
            )
        if not all(np.isfinite(image).all() for image in images):
            raise UsageError("The images hold NaN or infinity. Replace those values with 0.")
        flat = images.reshape(count, -1)
        white = _white(flat[..., None]) if flat.dtype in (np.uint8, np.uint16) else None
        names = [f"image {number + 1}" for number in range(count)]
        return self._fit(names, lambda part: flat[:, part], images.shape[1:], white, gamma or 1)

    def of_files(self, paths: Sequence[Path], gamma: float | None) -> Surface:
        """The surface in image files, which are in the order of the lights."""
        names, count = [path.name for path in paths], len(self.directions)
        if len(paths) != count:
            raise DataError(
                f"{self.title}: has {count} lights, for {plural(len(paths), 'image')} "
                f"({abbreviate(names)}). Give one image for each light."
            )
        with reporting_write_errors(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
            stack, gamma = _ImageStack(file, paths), gamma or _guess_gamma(paths)
            return self._fit(names, stack.read, stack.shape, stack.white, gamma)

    def _fit(
        self,
        names: Sequence[str],
        read: _ReadPixels,
        shape: tuple[int, ...],
        white: int | None,
        gamma: float,
    ) -> Surface:
        """Fit every pixel, a chunk at a time. `white` is the sample at which the sensor clips."""
        directions, title = self.directions, self.title
        total, step = shape[0] * shape[1], max(256, _CHUNK_SAMPLES // len(directions))
        vectors, albedo = np.empty((total, 3), np.float32), np.empty(total, np.float32)

        def linear(samples: NDArray[Any]) -> Floats:
            brightness = np.maximum(samples, 0, dtype=np.float64) / (white or 1)
            return np.asarray(brightness**gamma / self.intensities[:, None])

        sample = linear(_sample_rows(read, shape, len(directions)))
        working = _working_lamps(sample, directions, names)
        directions = directions[working]
        check_order(sample[working], directions, [names[row] for row in working], title)
        del sample

        def fit_chunk(chunk: tuple[slice, NDArray[Any]]) -> None:
            pixels, samples = chunk
            is_clipped = samples[working] >= (0.995 * white if white else np.inf)
            fitted = fit_pixels(linear(samples)[working], directions, is_clipped)
            albedo[pixels] = lengths = np.linalg.norm(fitted, axis=0)
            vectors[pixels] = (fitted / np.where(lengths > 0, lengths, 1)).T

        slices = [slice(start, min(start + step, total)) for start in range(0, total, step)]
        chunks = ((pixels, read(pixels)) for pixels in slices)
        with limit_blas_threads(1):
            for _ in track(ordered_map(fit_chunk, chunks, self.threads), "Fitting", len(slices)):
                pass
        if not albedo.any():
            raise DataError("The images are black. Check that the lights were on.")
        surface = Surface(vectors.reshape(*shape, 3), albedo.reshape(shape))
        check_slopes(surface, title)
        return surface


def _sample_rows(read: _ReadPixels, shape: tuple[int, ...], lights: int) -> NDArray[Any]:
    """(N, P) the pixels of some evenly spaced rows."""
    height, width = shape
    step = min(height * width * lights // _CHECKED_SAMPLES + 1, height)
    starts = range(step // 2 * width, height * width, step * width)
    return np.hstack([read(slice(start, start + width)) for start in starts])


def _working_lamps(sample: Floats, directions: Floats, names: Sequence[str]) -> NDArray[np.intp]:
    """The indices of the lamps that are not dead. Refuses too few."""
    is_dead = find_dead_lamps(sample, directions)
    working = np.flatnonzero(~is_dead)
    if is_dead.any():
        dark = abbreviate(names[row] for row in np.flatnonzero(is_dead).tolist())
        fault = f"{dark}: far darker than the other images, as under a dead lamp"
        if len(working) < _MIN_WORKING or are_coplanar(directions[working]):
            raise DataError(
                f"{fault}, and too few lights are left. Check the lamp, and shoot again. If it is "
                "only weak, give each light's intensity as a fourth number."
            )
        log.warning("%s. The other %d lights are used.", fault, len(working))
    return working


def surface_outputs(folder: Path, name: str | None) -> list[tuple[Path, OutputKind]]:
    """The path and the kind of each file of `save_surface`, in its order."""
    paths = [folder / file for file in _FILES]
    if name is not None:
        paths = [folder / path.stem / (safe_name(name) + path.suffix) for path in paths]
    return list(zip(paths, (_ARRAY, DRAWING, DRAWING, DRAWING), strict=True))


def save_surface(
    surface: Surface, array: Path, normal_map: Path, albedo: Path, relief: Path
) -> None:
    """Write the normals as an array, and three images."""
    with atomic_write(array) as temporary, temporary.open("wb") as file:
        np.save(file, surface.normals)
        file.write(_ARRAY_MARKER)
    save_drawing(Image.fromarray(surface.normal_map()), normal_map)
    levels = (surface.albedo.clip(0, 1) * FULL_RANGE + 0.5).astype(np.uint16)
    save_drawing(Image.fromarray(levels), albedo)
    save_drawing(Image.fromarray(surface.relief()), relief)
