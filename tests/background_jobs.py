"""Jobs for a `Worker`, whose process cannot import a test's own module."""

import time

from boxwood.errors import DataError
from boxwood.runtime.events import progress


def work_for_ever():
    with progress("Training", 10) as reporter:
        reporter.update(4)
        time.sleep(600)


def refuse():
    raise DataError("too few boxes")
