"""Label formats and files of detections. Only this package converts between box conventions."""

from boxwood.formats.crops import read_backgrounds
from boxwood.formats.reading import FORMATS, read_dataset

__all__ = ["FORMATS", "read_backgrounds", "read_dataset"]
