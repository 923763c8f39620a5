"""The bytes of an ONNX export: recognising one, and its checksum. Neither needs a runtime."""

import json
import re
import zlib
from pathlib import Path

from boxwood.errors import ModelError
from boxwood.io.files import OutputKind

# A `metadata_props` entry in protobuf's encoding: field 1 is its key, and field 2 its value.
_METADATA = re.compile(rb'\n\x07boxwood\x12.{1,5}?(\{"format_version")', re.DOTALL)
# Field 14 of the model, 53 bytes long. Appending a repeated field to a message adds an element.
_CHECKSUM_START = b"\x72\x35\n\x10boxwood_checksum\x12\x21"
_CHECKSUM_BYTES = 55


def export_kind(task: str) -> OutputKind:
    """The kind of output that an export for this task may replace."""

    def recognise(path: Path) -> bool:
        contents = path.read_bytes()
        if not (found := _METADATA.search(contents)):
            return False
        metadata, _ = json.JSONDecoder().raw_decode(contents[found.start(1) :].decode("latin-1"))
        return bool(metadata["card"]["task"] == task)

    return OutputKind(f"an ONNX export for the task '{task}'", recognise)


def with_checksum(contents: bytes) -> bytes:
    """Add a last metadata entry that holds the length and the CRC-32 of everything before it."""
    return contents + _checksum_entry(contents)


def verify_checksum(path: Path, contents: bytes) -> None:
    """Refuse an export that was damaged in place.

    A file of another length was rewritten by a tool, such as a quantiser, and is not checked.
    """
    expected = _checksum_entry(memoryview(contents)[:-_CHECKSUM_BYTES])
    stored = contents[-_CHECKSUM_BYTES:]
    if stored[:-8] == expected[:-8] and stored != expected:
        raise ModelError(
            f"{path}: is damaged, since its contents do not match its checksum. "
            "Copy it again, or export it again."
        )


def _checksum_entry(contents: bytes | memoryview) -> bytes:
    return _CHECKSUM_START + f"bytes:{len(contents):012} crc32:{zlib.crc32(contents):08x}".encode()
