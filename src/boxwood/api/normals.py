"""Measuring a surface's normals, albedo and relief from images under known lights."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from boxwood.data.formats.frames import in_natural_order
from boxwood.errors import DataError, UsageError
from boxwood.geometry.camera import Floats
from boxwood.geometry.light_checks import check_order, check_slopes, find_dead_lamps
from boxwood.geometry.lights import are_coplanar, match_images, read_lights, split_lights
from boxwood.geometry.photometric import Surface, fit_pixels
from boxwood.io.drawing import DRAWING, save_drawing
from boxwood.io.files import (
    OutputKind,
    atomic_write,
    check_outputs,
    expand_home,
    reporting_write_errors,
)
from boxwood.io.images import read_full_depth
from boxwood.io.names import safe_name
from boxwood.io.pixels import FULL_RANGE, measure_white
from boxwood.io.source import Inputs, PathLike, find_files
from boxwood.runtime.events import EventHandler, listening, track
from boxwood.runtime.text import abbreviate, plural
from boxwood.runtime.threads import limit_blas_threads, ordered_map, thread_count

log = logging.getLogger(__name__)

_CHUNK_SAMPLES = 2**16  # pixels times lights in one fit, which then stays in the CPU's cache
_CHECKED_SAMPLES = 2**20  # pixels times lights, against which the lights are checked
_MIN_WORKING = 4  # lamps with which to go on, when others are dead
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


def normals(
    inputs: Inputs | NDArray[Any],
    lights: PathLike | ArrayLike,
    out: PathLike | None = None,
    *,
    name: str | None = None,
    gamma: float | None = None,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Surface:
    """Photometric stereo that is robust to shadows and highlights, as `boxwood normals` does it.

    Args:
        inputs: One image for each light, from a fixed camera: files, a folder or a pattern; or
            a (lights, H, W) array of any numeric type.
        lights: A file or an array with a row for each image: x (right), y (up), z (towards the
            camera), and optionally an intensity.
        out: A folder for normals.npy, normals.png, albedo.png and relief.png.
        name: The part's name. The files then go to `relief/NAME.png` and so on.
        gamma: The power that makes brightness linear: by default 2.2 for JPEG and HEIC, else 1.
        threads: Cores to use; all of them if not given.
        force: Replace files that are not earlier output of the same kind.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
    """
    if gamma is not None and not 0.1 <= gamma <= 10:
        raise UsageError(f"gamma must be from 0.1 to 10; got {gamma:g}.")
    title, protected, names = "The lights", [], list[str]()
    if isinstance(lights, str | Path):
        title, protected = str(lights), [expand_home(str(lights))]
        lights, names = read_lights(protected[0])
    directions, intensities = split_lights(np.array(lights, np.float64), title)
    fit = partial(_fit, directions, intensities, title, thread_count(threads))
    outputs = [] if out is None else _output_paths(Path(out), name)
    planned = list(zip(outputs, (_ARRAY, DRAWING, DRAWING, DRAWING), strict=False))
    with listening(on_event):
        if isinstance(inputs, np.ndarray):
            _check_array(inputs, len(directions))
            check_outputs(planned, protected, force=force)
            flat = inputs.reshape(len(inputs), -1)
            white = _white(flat[..., None]) if flat.dtype in (np.uint8, np.uint16) else None
            names = [f"image {number + 1}" for number in range(len(flat))]
            surface = fit(names, lambda part: flat[:, part], inputs.shape[1:], white, gamma or 1)
        else:
            paths = _find_images(inputs, out)
            check_outputs(planned, [*protected, *paths], force=force)
            paths = match_images(names, paths, title) if names else paths
            if len(paths) != len(directions):
                raise DataError(
                    f"{title}: has {len(directions)} lights, for {plural(len(paths), 'image')} "
                    f"({abbreviate(path.name for path in paths)}). Give one image for each light."
                )
            scratch = Path(tempfile.gettempdir())
            with reporting_write_errors(scratch), tempfile.TemporaryFile() as file:
                stack = _ImageStack(file, paths)
                names, gamma = [path.name for path in paths], gamma or _guess_gamma(paths)
                surface = fit(names, stack.read, stack.shape, stack.white, gamma)
    if outputs:
        _save(surface, *outputs)
    return surface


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


def _check_array(images: NDArray[Any], count: int) -> None:
    if images.ndim != 3 or len(images) != count or not images.size:
        raise UsageError(f"The images must be grey, shaped ({count}, H, W); got {images.shape}.")
    if not all(np.isfinite(image).all() for image in images):
        raise UsageError("The images hold NaN or infinity. Replace those values with 0.")


def _find_images(inputs: Inputs, out: PathLike | None) -> list[Path]:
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


def _fit(
    directions: Floats,
    intensities: Floats,
    title: str,
    threads: int,
    names: Sequence[str],
    read: _ReadPixels,
    shape: tuple[int, ...],
    white: int | None,
    gamma: float,
) -> Surface:
    """Fit every pixel, a chunk at a time. `white` is the sample at which the sensor clips."""
    total, step = shape[0] * shape[1], max(256, _CHUNK_SAMPLES // len(directions))
    vectors, albedo = np.empty((total, 3), np.float32), np.empty(total, np.float32)

    def linear(samples: NDArray[Any]) -> Floats:
        brightness = np.maximum(samples, 0, dtype=np.float64) / (white or 1)
        return np.asarray(brightness**gamma / intensities[:, None])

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
        for _ in track(ordered_map(fit_chunk, chunks, threads), "Fitting", len(slices)):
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
    """The rows of the lights whose images are lit, if enough are."""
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


def _output_paths(folder: Path, name: str | None) -> list[Path]:
    if name is None:
        return [folder / file for file in _FILES]
    return [folder / file.stem / (safe_name(name) + file.suffix) for file in map(Path, _FILES)]


def _save(surface: Surface, array: Path, normal_map: Path, albedo: Path, relief: Path) -> None:
    with atomic_write(array) as temporary, temporary.open("wb") as file:
        np.save(file, surface.normals)
        file.write(_ARRAY_MARKER)
    save_drawing(Image.fromarray(surface.normal_map()), normal_map)
    levels = (surface.albedo.clip(0, 1) * FULL_RANGE + 0.5).astype(np.uint16)
    save_drawing(Image.fromarray(levels), albedo)
    save_drawing(Image.fromarray(surface.relief()), relief)
