"""Numbers, text, cells and structs from MATLAB's level 5 files: `.vbb` labels, `.mat` detectors.

SciPy's reader is not used, since one damaged byte can make it crash the interpreter.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from boxwood.data.text import MAX_LABEL_BYTES

_HEADER_BYTES = 128
_COMPRESSED = 15
_CELL, _STRUCT, _TEXT = 1, 2, 4  # classes of array
_NUMERIC = range(6, 16)
_NUMBERS = {1: "i1", 2: "u1", 3: "<i2", 4: "<u2", 5: "<i4", 6: "<u4", 7: "<f4", 9: "<f8"}
_NUMBERS |= {12: "<i8", 13: "<u8"}
_ENCODINGS = {1: "latin-1", 2: "latin-1", 4: "utf-16-le", 16: "utf-8", 17: "utf-16-le"}

# The exceptions that a damaged file can raise.
READ_ERRORS = (LookupError, RecursionError, TypeError, ValueError, struct.error, zlib.error)


def find_variable(content: bytes, name: bytes) -> memoryview:
    """The bytes of one variable in a file, for `read_flat` or `read_nested`."""
    if content[_HEADER_BYTES - 2 : _HEADER_BYTES] != b"IM":
        raise ValueError("it is not a MATLAB file of version 6 or 7")
    for kind, array in _elements(memoryview(content)[_HEADER_BYTES:]):
        if kind == _COMPRESSED:
            unpacked = zlib.decompressobj().decompress(array, MAX_LABEL_BYTES)
            [(_, array)] = _elements(memoryview(unpacked))
        if list(_elements(array))[2][1] == name:
            return array
    raise ValueError(f"it has no variable {name.decode()}")


def read_flat(array: memoryview) -> Any:
    """A string, or a flat list: of numbers, of a cell's arrays, or of a struct's arrays by field.

    Inner arrays are left unread, so that skipped frames cost nothing.
    """
    if not array:
        return []
    (_, flags), _shape, _name, *parts = _elements(array)
    if flags[0] == _CELL:
        return [inner for _, inner in parts]
    if flags[0] == _STRUCT:
        (_, length), (_, names), *parts = parts
        step = int.from_bytes(length, "little")
        fields = [bytes(names[n : n + step]).split(b"\0")[0] for n in range(0, len(names), step)]
        records = zip(*[(inner for _, inner in parts)] * len(fields), strict=True)
        return [dict(zip(fields, record, strict=True)) for record in records]
    kind, stored = parts[0]
    if flags[0] == _TEXT:
        return str(stored, _ENCODINGS[kind])
    return np.frombuffer(stored, _NUMBERS[kind]).tolist()


def read_nested(array: memoryview) -> Any:
    """A whole array: text, numbers without their axes of length 1, or one struct as a dict.

    Anything else, such as a cell, a function or an empty array, gives None.
    """
    if not array:
        return None
    (_, flags), (_, sides), _name, *parts = _elements(array)
    shape = np.frombuffer(sides, "<i4")
    if flags[0] == _STRUCT and (shape == 1).all():
        return {field.decode(): read_nested(inner) for field, inner in read_flat(array)[0].items()}
    if flags[0] == _TEXT:
        return read_flat(array)
    if flags[0] not in _NUMERIC or not shape.all():
        return None
    kind, stored = parts[0]
    return np.frombuffer(stored, _NUMBERS[kind]).reshape(shape, order="F").squeeze()


def _elements(content: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each element's type and bytes."""
    offset = 0
    while offset < len(content):
        kind, size = struct.unpack_from("<II", content, offset)
        if kind >> 16:  # a small element: its type, size and data share eight bytes
            kind, size, start, step = kind & 0xFFFF, kind >> 16, offset + 4, 8
        else:
            start, step = offset + 8, 8 + size + (0 if kind == _COMPRESSED else -size % 8)
        if start + size > len(content):
            raise ValueError("it ends too soon")
        yield kind, content[start : start + size]
        offset += step
