"""Measuring a surface's normals, albedo and relief from images under known lights."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood.errors import UsageError
from boxwood.geometry.lights import match_images, read_lights, split_lights
from boxwood.geometry.normals import SurfaceFit, find_images, save_surface, surface_outputs
from boxwood.geometry.photometric import Surface
from boxwood.io.files import (
    check_outputs,
    expand_home,
)
from boxwood.io.source import Inputs, PathLike
from boxwood.runtime.events import EventHandler, listening
from boxwood.runtime.threads import thread_count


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
    fit = SurfaceFit(
        *split_lights(np.array(lights, np.float64), title), title, thread_count(threads)
    )
    outputs = [] if out is None else surface_outputs(Path(out), name)
    with listening(on_event):
        if isinstance(inputs, np.ndarray):
            check_outputs(outputs, protected, force=force)
            surface = fit.of_array(inputs, gamma)
        else:
            paths = find_images(inputs, out)
            check_outputs(outputs, [*protected, *paths], force=force)
            surface = fit.of_files(match_images(names, paths, title) if names else paths, gamma)
    if outputs:
        save_surface(surface, *(path for path, _ in outputs))
    return surface
