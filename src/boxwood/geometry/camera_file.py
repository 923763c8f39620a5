"""Camera files in the three forms of OpenCV's FileStorage: YAML, XML and JSON.

They are read and written without OpenCV, so that `track` needs none.
"""

import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from boxwood.data.formats.parsing import read_json, read_xml, read_yaml
from boxwood.errors import DataError, UsageError
from boxwood.geometry.camera import MAX_COEFFICIENTS, PIXEL_CENTRE, Camera, Floats, Lens, Size
from boxwood.io.files import OutputKind, atomic_write

log = logging.getLogger(__name__)


Entries = Mapping[str, str | float | Floats]

_MARKER = "Boxwood"  # one word, since a space would make a list of it in XML
_MAX_BYTES = 20 * 2**20
_MAX_SIDE = 100_000  # pixels
# The names in OpenCV's samples, in ROS and in common scripts, as `_read_entries` spells them.
_MATRIX_KEYS = "cameramatrix", "intrinsicmatrix", "mtx", "k"
_DISTORTION_KEYS = "distortioncoefficients", "distcoeffs", "distcoeff", "distortion", "dist", "d"
_SIZE_KEYS = "imagesize", "cameraresolution", "resolution"
_YAML_DIRECTIVE = re.compile(r"%YAML[: ][\d.]+")  # OpenCV's "%YAML:1.0" is not valid YAML
_YAML_SEPARATOR, _YAML_KEY = re.compile(r"^---\s*$", re.M), re.compile(r"^\s*\w+:", re.M)
_POINT_OFFSET = np.array([PIXEL_CENTRE, PIXEL_CENTRE, 0, 0])
_LENS_FACTS = "square_size", "board_width", "board_height", "nframes", "avg_reprojection_error"

CAMERA = OutputKind("a camera file", lambda path: _read_entries(path)["generator"] == _MARKER)


def check_camera_name(path: Path) -> None:
    """Refuse an extension from which OpenCV could not tell the format."""
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"{path}: the name must end in .yml, .yaml, .xml or .json.")


def write_camera(camera: Camera, path: Path, facts: Entries) -> None:
    """Write a camera and facts of its calibration, under the keys of OpenCV's own sample."""
    width, height = camera.size
    entries: dict[str, Any] = {"generator": _MARKER, "image_width": width, "image_height": height}
    if camera.lens:
        entries["camera_matrix"] = camera.lens.matrix
        entries["distortion_coefficients"] = camera.lens.distortion[:, None]
    if camera.ground is not None:
        entries["ground_homography"] = camera.ground
    if camera.ground_points is not None:
        entries["ground_points"] = camera.ground_points - _POINT_OFFSET
    if camera.ignores_exif:
        entries["ignores_exif"] = 1
    with atomic_write(path) as temporary:
        temporary.write_text(_WRITERS[path.suffix.lower()]({**entries, **facts}), "utf-8")


def read_camera(path: Path) -> Camera:
    """Read a file that Boxwood, OpenCV or ROS wrote."""
    entries = _read_entries(path)
    try:
        lens, ground = _lens(entries), _numbers(entries, "groundhomography")
        if lens is None and ground is None:
            raise ValueError("has no camera_matrix")
        if ground is not None:
            if ground.size != 9 or not np.linalg.det(ground.reshape(3, 3)):
                raise ValueError("its ground_homography is not an invertible 3 x 3 matrix")
            ground = ground.reshape(3, 3)
        points = _numbers(entries, "groundpoints")
        if points is not None:
            if points.size % 4:
                raise ValueError("its ground_points are not rows of four numbers")
            points = points.reshape(-1, 4) + _POINT_OFFSET
        ignores_exif = entries.get("ignoresexif") in (1, "1")
        camera = Camera(_size(entries), lens, ground, str(path), points, ignores_exif)
        return _crop_to_roi(camera, entries.get("roi"))
    except ValueError as error:
        raise DataError(f"{path}: {error}. Correct it, or run `boxwood calibrate`.") from error


def read_lens_facts(path: Path) -> dict[str, float]:
    """What a file of Boxwood's records of how its lens was calibrated."""
    entries = _read_entries(path)
    values = {key: entries.get(key.replace("_", "")) for key in _LENS_FACTS}
    return {key: json.loads(str(value)) for key, value in values.items() if _is_number(value)}


def _is_number(value: object) -> bool:
    return bool(re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?(e-\d+)?", str(value)))


def _read_entries(path: Path) -> dict[str, Any]:
    """The top-level values, by their keys in lower case and without underscores."""
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise DataError(f"{path}: is over the limit of 20 MB for a camera file. Check the path.")
    document: object
    match path.suffix.lower():
        case ".xml":
            document = {element.tag: _xml_value(element) for element in read_xml(path)}
        case ".json":
            document = read_json(path, object)
        case _:
            document = read_yaml(path, _first_document)
    if not isinstance(document, dict):
        return {}
    return {key.lower().replace("_", ""): value for key, value in document.items()}


def _first_document(text: str) -> str:
    """The first of the messages that `rostopic echo` prints, or all of any other file."""
    documents = _YAML_SEPARATOR.split(_YAML_DIRECTIVE.sub("", text))
    return next(filter(_YAML_KEY.search, documents), documents[0])


def _crop_to_roi(camera: Camera, roi: object) -> Camera:
    """The camera of the window to which a ROS CameraInfo says that its images are cropped."""
    if not isinstance(roi, dict) or camera.lens is None:
        return camera
    window = [_numbers(roi, key) for key in ("x_offset", "y_offset", "width", "height")]
    x, y, width, height = (0 if value is None else int(value.sum()) for value in window)
    if min(width, height) <= 0:  # stands for the whole image
        return camera
    matrix = camera.lens.matrix - [[0, 0, x], [0, 0, y], [0, 0, 0]]
    return replace(camera, size=(width, height), lens=replace(camera.lens, matrix=matrix))


def _xml_value(element: Element) -> str:
    return element.findtext("data", element.text or "").strip()


def _numbers(entries: Mapping[str, Any], *keys: str) -> Floats | None:
    """The flattened numbers under the first of `keys` that is there."""
    key = next((key for key in keys if key in entries), None)
    if key is None:
        return None
    value = entries[key].get("data") if isinstance(entries[key], dict) else entries[key]
    try:
        numbers = np.array(value.split() if isinstance(value, str) else value, np.float64).ravel()
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise ValueError(f"its {key} holds something other than numbers")
    return numbers


def _lens(entries: Mapping[str, Any]) -> Lens | None:
    matrix, distortion = _numbers(entries, *_MATRIX_KEYS), _numbers(entries, *_DISTORTION_KEYS)
    if matrix is None:
        return None
    if not matrix.any():
        raise ValueError("its camera matrix is all zeros, as ROS gives for an uncalibrated camera")
    if distortion is not None and not distortion.size:  # ROS, for images without distortion
        distortion = np.zeros(5)
    is_fisheye = entries.get("distortionmodel") in ("equidistant", "fisheye")
    if is_fisheye or entries.get("fisheyemodel") in (1, "1", "true"):
        raise ValueError("uses the fisheye model, which Boxwood does not have")
    if matrix.size != 9 or min(matrix[0], matrix[4]) <= 0 or matrix[6:].tolist() != [0, 0, 1]:
        raise ValueError("its camera_matrix is not fx, 0, cx, 0, fy, cy, 0, 0, 1")
    if distortion is None or len(distortion) not in (4, 5, 8, 12, 14):
        raise ValueError("needs 4, 5, 8, 12 or 14 distortion_coefficients")
    if distortion[MAX_COEFFICIENTS:].any():
        raise ValueError("uses the tilted sensor model, which Boxwood does not have")
    return Lens(matrix.reshape(3, 3), distortion[:MAX_COEFFICIENTS])


def _size(entries: Mapping[str, Any]) -> Size:
    width = _numbers(entries, "imagewidth", "width")
    height = _numbers(entries, "imageheight", "height")
    size = _numbers(entries, *_SIZE_KEYS)
    if width is not None and height is not None and (size is None or "imagewidth" in entries):
        size = np.append(width, height)
    if size is None or len(size) != 2 or not 1 <= size.min() <= size.max() <= _MAX_SIDE:
        raise ValueError("needs the image_width and image_height at which it was calibrated")
    return int(size[0]), int(size[1])


def _matrix_fields(matrix: Floats) -> dict[str, Any]:
    rows, columns = matrix.shape
    return {"rows": rows, "cols": columns, "dt": "d", "data": matrix.ravel().tolist()}


def _as_yaml(entries: Entries) -> str:
    lines = ["%YAML:1.0", "---"]
    for key, value in entries.items():
        if isinstance(value, np.ndarray):
            lines.append(f"{key}: !!opencv-matrix")
            lines += [f"   {name}: {field}" for name, field in _matrix_fields(value).items()]
        else:
            lines.append(f"{key}: {value}")
    return "\n".join([*lines, ""])


def _as_xml(entries: Entries) -> str:
    lines = ['<?xml version="1.0"?>', "<opencv_storage>"]
    for key, value in entries.items():
        if isinstance(value, np.ndarray):
            fields = _matrix_fields(value)
            fields["data"] = " ".join(map(str, fields["data"]))
            lines.append(f'<{key} type_id="opencv-matrix">')
            lines += [f"  <{name}>{field}</{name}>" for name, field in fields.items()]
            lines.append(f"</{key}>")
        else:
            lines.append(f"<{key}>{value}</{key}>")
    return "\n".join([*lines, "</opencv_storage>", ""])


def _as_json(entries: Entries) -> str:
    def encode(matrix: Floats) -> dict[str, Any]:
        return {"type_id": "opencv-matrix"} | _matrix_fields(matrix)

    return json.dumps(entries, indent=2, default=encode) + "\n"


_WRITERS = {".yml": _as_yaml, ".yaml": _as_yaml, ".xml": _as_xml, ".json": _as_json}


def existing_camera(path: Path | None) -> Camera | None:
    """The camera in the file that is to be replaced, if it holds one."""
    if path and path.is_file():
        with suppress(DataError):
            return read_camera(path)
    return None


def keep_lens(earlier: Camera | None, size: Size, *, force: bool) -> Camera:
    """The camera to which to add a ground plane: with the earlier lens, if there is one."""
    if earlier is None or earlier.lens is None:
        return Camera(size)
    try:
        camera = earlier.resized(size)
    except DataError as error:
        if force:
            return Camera(size)
        raise DataError(f"{error} Or choose another name, or drop its lens with --force.") from None
    log.info("The lens in %s is kept.", earlier.name)
    return camera


def keep_ground_points(earlier: Camera, size: Size, *, force: bool) -> Floats | None:
    """The points of the earlier ground plane, which must be fitted again through a new lens."""
    with suppress(DataError):
        if (points := earlier.resized(size).ground_points) is not None:
            log.info("The ground plane in %s is kept, and fitted to the new lens.", earlier.name)
            return points
    if force:
        return None
    raise DataError(
        f"{earlier.name}: has a ground plane that cannot be carried over to the new lens. Give its "
        "points again with --ground, choose another name, or drop it with --force."
    )
