"""Which people count in each subset of the Caltech benchmark (Dollár et al., PAMI 2012)."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import NamedTuple

from boxwood.data.dataset import Dataset
from boxwood.data.formats.draft import Draft, Entry
from boxwood.structures.detections import BoxFlag

FRAME_SIZE = (640, 480)
_BORDER = 5  # pixels; a person any nearer to the frame's edge does not count
_LABELS = ("person", "person?", "people", "ignore")
_UNOCCLUDED = (inf, inf)


class Subset(NamedTuple):
    """The ranges of height and visibility in which a person is scored."""

    heights: tuple[float, float]  # pixels; the upper end is left out
    visibility: tuple[float, float]  # visible area over whole area; both ends are included


SUBSETS = {
    "reasonable": Subset((50, inf), (0.65, inf)),
    "all": Subset((20, inf), (0.2, inf)),
    "large": Subset((100, inf), _UNOCCLUDED),
    "near": Subset((80, inf), _UNOCCLUDED),
    "medium": Subset((30, 80), _UNOCCLUDED),
    "far": Subset((20, 30), _UNOCCLUDED),
    "no-occlusion": Subset((50, inf), _UNOCCLUDED),
    "partial-occlusion": Subset((50, inf), (0.65, 1)),
    "heavy-occlusion": Subset((50, inf), (0.2, 0.65)),
}
SUBSET_CHOICES = ("auto", "as-written", *SUBSETS)


@dataclass(frozen=True, eq=False, repr=False)
class CaltechDataset(Dataset):
    """A subset of the benchmark, which the `caltech` protocol scores by the benchmark's rules."""

    heights: tuple[float, float] = (0, inf)  # pixels, of the people who count


class Pedestrian(NamedTuple):
    """One box as the benchmark's files give it, in pixels."""

    label: str
    left: float
    top: float
    width: float
    height: float
    visible_area: float | None  # None where no visible part was drawn
    is_ignored: bool
    place: int


def choose_subset(draft: Draft, *, is_benchmark: bool) -> Subset | None:
    """The subset that the options ask for, or None to keep every label as it is written."""
    name = draft.options.subset
    subset = SUBSETS.get("reasonable" if name == "auto" and is_benchmark else name)
    if subset:
        draft.add_class("person")
        draft.dataset_type = partial(CaltechDataset, heights=subset.heights)
        draft.ignores_most_boxes = True
    return subset


def add_frame(
    draft: Draft,
    entry: Entry,
    size: tuple[int, int],
    boxes: list[Pedestrian],
    subset: Subset | None,
) -> None:
    """Add a frame. People outside the subset become ignore regions."""
    image = draft.add_image(entry)
    for box in boxes:
        corners = box.left, box.top, box.left + box.width, box.top + box.height
        if subset is None:
            flag = BoxFlag.REGION if box.is_ignored else BoxFlag.OBJECT
            draft.add_box(image, box.label, corners, box.place, flag)
        elif box.label.lower() not in _LABELS:
            message = (
                f"'{box.label}' is not a label of the Caltech benchmark; dropped. "
                "To keep every label, add --read subset=as-written."
            )
            draft.note("other label", entry.file, f"{entry.unit} {box.place}", message)
        else:
            flag = BoxFlag.OBJECT if _is_in_subset(box, size, subset) else BoxFlag.REGION
            draft.add_box(image, "person", corners, box.place, flag)


def _is_in_subset(box: Pedestrian, size: tuple[int, int], subset: Subset) -> bool:
    area = box.width * box.height
    if box.label.lower() != "person" or box.is_ignored or area <= 0:
        return False
    visibility = inf if box.visible_area is None else box.visible_area / area
    return (
        min(box.left, box.top) >= _BORDER
        and box.left + box.width <= size[0] - _BORDER
        and box.top + box.height <= size[1] - _BORDER
        and subset.heights[0] <= box.height < subset.heights[1]
        and subset.visibility[0] <= visibility <= subset.visibility[1]
    )
