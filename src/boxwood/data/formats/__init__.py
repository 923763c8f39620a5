"""Label formats and files of detections. Only this package converts between box conventions."""

from boxwood.data.formats.crops import read_backgrounds
from boxwood.data.formats.predictions import read_predictions
from boxwood.data.formats.reading import FORMATS, read_dataset
from boxwood.data.formats.writing import RESULT_SUFFIXES, ResultWriter, open_counts, open_results

__all__ = [
    "FORMATS",
    "RESULT_SUFFIXES",
    "ResultWriter",
    "open_counts",
    "open_results",
    "read_backgrounds",
    "read_dataset",
    "read_predictions",
]
