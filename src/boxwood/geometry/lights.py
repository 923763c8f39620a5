"""The lights of photometric stereo. x is to the right, y is up, and z is towards the camera."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from boxwood.errors import DataError
from boxwood.geometry.camera import Floats
from boxwood.geometry.tables import NumberTable, read_number_table
from boxwood.io.images import is_image
from boxwood.runtime.text import abbreviate

_MIN_CONDITION = 0.02  # the smallest singular value of the directions over the largest
_AXES = [rf"(?<![a-km-z]){axis}(?![a-z])" for axis in "xyz"]  # such as "x", "lx" or "dir_x"
_AZIMUTH, _INTENSITY = "^az|^tilt", "intens|bright|power|strength"


def read_lights(path: Path) -> tuple[Floats, list[str]]:
    """Read (N, 3) directions, or (N, 4) with intensities; and each light's image, if named."""
    table = read_number_table(path, 3)
    directions, intensities = _directions(table), table.columns(_INTENSITY)
    if directions is None:
        if table.values.shape[1] not in (3, 4):
            raise DataError(
                f"{path}: has {table.values.shape[1]} numbers in a row. Give a row of x y z for "
                "each light, or angles in degrees under the header: azimuth elevation"
            )
        lights = table.values
    else:
        lights = directions if intensities is None else np.hstack([directions, intensities])
    names = [PureWindowsPath(label).name for label in table.labels]
    return lights, names if all(is_image(Path(name)) for name in names) else []


def _directions(table: NumberTable) -> Floats | None:
    """(N, 3) from the columns that a header names."""
    if (angles := table.columns(_AZIMUTH, "^el")) is not None:
        azimuth, elevation = np.radians(angles).T
    elif (angles := table.columns(_AZIMUTH, "^slant|^zenith")) is not None:
        azimuth, elevation = np.radians(angles[:, 0]), np.radians(90 - angles[:, 1])
    else:
        return table.columns(*_AXES)
    across = np.cos(elevation)
    return np.column_stack([across * np.cos(azimuth), across * np.sin(azimuth), np.sin(elevation)])


def match_images(names: Sequence[str], images: Sequence[Path], lights: object) -> list[Path]:
    """The one image that each row of a lights file names."""
    matches = [[p for p in images if p.name.casefold() == name.casefold()] for name in names]
    if wrong := [name for name, found in zip(names, matches, strict=True) if len(found) != 1]:
        raise DataError(
            f"{lights}: names {abbreviate(wrong)}, which the inputs lack or have twice. "
            "Give the images of one part."
        )
    return [found[0] for found in matches]


def are_coplanar(directions: Floats) -> bool:
    """Whether (N, 3) lights lie too nearly in one plane with the part to fix its normals."""
    return bool(np.linalg.cond(directions) > 1 / _MIN_CONDITION)


def split_lights(lights: Floats, name: object) -> tuple[Floats, Floats]:
    """Check (N, 3) or (N, 4) lights, and return (N, 3) unit vectors and (N,) intensities."""
    if lights.ndim != 2 or lights.shape[1] not in (3, 4) or not np.isfinite(lights).all():
        raise DataError(f"{name}: each light needs x, y and z, and may have an intensity.")
    if len(lights) < 3:
        raise DataError(f"{name}: has only {len(lights)}. Shoot under three or more lights.")
    intensities = lights[:, 3] if lights.shape[1] == 4 else np.ones(len(lights))
    lengths = np.linalg.norm(lights[:, :3], axis=1)
    if len(dark := np.flatnonzero((lengths == 0) | (intensities <= 0))):
        raise DataError(f"{name}: light {dark[0] + 1} has no direction or intensity. Correct it.")
    directions = lights[:, :3] / lengths[:, None]
    if are_coplanar(directions):
        raise DataError(
            f"{name}: the lights lie in one plane with the part, so slopes across that plane "
            "cannot be seen. Shoot with lights all round the camera, 30 to 60 degrees off its axis."
        )
    if directions[:, 2].mean() < 0:
        raise DataError(
            f"{name}: the lights are behind the part. Give directions from the part to each "
            "light, with x to the right, y up and z towards the camera."
        )
    return directions, intensities / intensities.mean()
