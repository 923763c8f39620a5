import numpy as np
import pytest

from boxwood.data.project.records import Edit, ImageRecord
from boxwood.labelling.active_learning import Proposal
from boxwood.labelling.proposal_queue import ProposalQueue, spread_first_images
from boxwood.labelling.store import Store
from boxwood.structures.detections import Detections

HASHES = np.random.default_rng(0).integers(0, 256, (1001, 32), np.uint8)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path, create=True) as store:
        with store.writing():
            for number in range(1000):
                name = f"{number:04}.png"
                store.add_image(ImageRecord(0, name, width=9, height=9), tmp_path / name)
        yield store


def fill(queue, opened=None):
    """The ids that a model is run on, until the pool of 20 is full. It doubts only image 500."""
    ids = []
    while batch := queue.next_batch(20, opened):
        doubts = {id: float(id == 500) for id in batch}
        queue.record(
            {
                id: Proposal(Detections.empty(), None, None, doubts[id], HASHES[id], 1)
                for id in batch
            }
        )
        ids += batch
    return ids


def offered(store, count):
    return [image.id for image in store.images("todo", order="priority", limit=count)]


def test_the_pool_is_bounded_starts_with_what_is_seen_next_and_is_refilled(store):
    queue = ProposalQueue(store, [], number=1)
    ids = fill(queue, opened=500)
    assert ids[:5] == [500, 1, 2, 3, 4]
    assert sorted(offered(store, 20)) == sorted(ids)
    assert offered(store, 1) == [500]
    store.save(500, Edit(0, done=True))
    (added,) = fill(queue)
    assert added not in ids

    later = fill(ProposalQueue(store, [], number=2))
    assert sorted(offered(store, 20)) == sorted(later)


def test_the_first_images_come_from_all_over_the_project(store):
    spread_first_images(store)
    assert np.diff(sorted(offered(store, 5))).min() >= 50
