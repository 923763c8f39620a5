"""A page of thumbnails, on which to see at a glance whether a teacher's labels are right."""

from pathlib import Path

from boxwood.data.dataset import Dataset
from boxwood.io.image_sample import spread
from boxwood.report.dataset import sample_card
from boxwood.report.page import write_page

MAX_IMAGES = 48


def write_contact_sheet(path: Path, data: Dataset, teacher: str) -> None:
    """Show evenly spaced images. Those without boxes are among them, so that misses show."""
    write_page(
        path,
        "contact_sheet.html",
        data=data,
        teacher=teacher,
        counts=data.counts_by_name(),
        ignored=data.box_count - int(data.object_counts().sum()),
        samples=[sample_card(sample, data) for sample in spread(data.samples, MAX_IMAGES)],
    )
