"""Which images of a project get one model's proposals, and the order in which they are offered."""

import random
from collections.abc import Mapping, Sequence

from boxwood.data.project.dataset import proposed_boxes
from boxwood.errors import PictureError
from boxwood.labelling.active_learning import Proposal, most_informative_first
from boxwood.labelling.store import Store

_BATCH = 4  # images; small, so that a newly opened image soon gets its proposals
_FIRST_IMAGES, _MIN_IMAGES_TO_SPREAD = 20, 50


def spread_first_images(store: Store) -> None:
    """Before there is a model, offer evenly spaced images first, since neighbours are alike."""
    files = sorted(store.files(), key=lambda file: file[1])
    if len(files) >= _MIN_IMAGES_TO_SPREAD:
        spread = [files[n * len(files) // _FIRST_IMAGES][0] for n in range(_FIRST_IMAGES)]
        # A stride that is coprime with their number spreads the first few of them too.
        store.prioritise({spread[7 * n % _FIRST_IMAGES]: -n for n in range(_FIRST_IMAGES)})


class ProposalQueue:
    """A bounded pool of images with one model's proposals, refilled at random.

    They are the untouched ones, and those that were finished before a class was added.
    """

    def __init__(self, store: Store, class_ids: Sequence[int], number: int) -> None:
        """Start an empty pool.

        Args:
            class_ids: The project's id for each of the model's classes.
            number: The model's round. Its images are offered before those of earlier rounds.
        """
        self._store, self._class_ids, self._number = store, class_ids, number
        self._pool: dict[int, Proposal] = {}
        self._seen: dict[int, int | None] = {}  # each image's revision then
        self._listed: object = None
        self._candidates: list[int] = []  # a stack, taken from the end

    def next_batch(self, size: int, opened: int | None) -> list[int]:
        """The ids to run the model on next, for a pool of `size`; none if that is full."""
        if self._listed != (listed := (self._store.count(), self._store.class_ids())):
            self._listed = listed
            self._list_candidates()
        if opened is not None and self._needs_proposals(opened):
            return [opened]
        self._pool = {id: one for id, one in self._pool.items() if self._takes_proposals(id)}
        count, batch = min(size - len(self._pool), _BATCH), list[int]()
        while len(batch) < count and self._candidates:
            id = self._candidates[-1]
            if id in batch or not self._needs_proposals(id):
                self._candidates.pop()
            else:
                batch.append(id)
        return batch

    def record(self, results: Mapping[int, Proposal | PictureError]) -> None:
        """Write proposals, mark unreadable images, and order the pool anew."""
        with self._store.writing():
            self._seen |= {id: self._store.proposable_revision(id) for id in results}
            for id, result in results.items():
                if isinstance(result, PictureError):
                    cause = str(result).removeprefix(f"{self._store.path(id)}: ")
                    self._store.set_problem(id, cause)
                elif self._write(id, result):
                    self._pool[id] = result
            ids, order = list(self._pool), most_informative_first(list(self._pool.values()))
            self._store.prioritise(
                {ids[row]: self._number - rank / len(ids) for rank, row in enumerate(order)}
            )

    def _takes_proposals(self, image_id: int) -> bool:
        return self._store.proposable_revision(image_id) is not None

    def _needs_proposals(self, image_id: int) -> bool:
        """Undoing every edit of an image also takes back the proposals that came meanwhile."""
        revision = self._store.proposable_revision(image_id)
        if revision is None or image_id not in self._seen:
            return revision is not None
        return revision != self._seen[image_id] and self._store.is_untouched(image_id)

    def _write(self, image_id: int, proposal: Proposal) -> bool:
        boxes = proposed_boxes(proposal.found, self._class_ids)
        class_id = None if proposal.label is None else self._class_ids[proposal.label]
        return self._store.propose(image_id, boxes, class_id=class_id, score=proposal.score)

    def _list_candidates(self) -> None:
        """Shuffle the images, with those that the studio is about to show in front."""
        self._candidates = sorted(file[0] for file in self._store.files())
        random.Random(self._number).shuffle(self._candidates)
        upcoming = self._store.images("proposable", order="priority", limit=_BATCH, outlines=False)
        self._candidates += [image.id for image in reversed(upcoming)]
