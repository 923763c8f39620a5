from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.splits import HELD_OUT_SHARE, hold_out
from boxwood.structures.detections import Annotations


def dataset_with(labels):
    """A data set whose images hold objects with these lists of labels."""
    samples = [
        Sample(str(n), Path(str(n)), 9, 9, Annotations.of([(0, 0, 5, 5)] * len(one), one))
        for n, one in enumerate(labels)
    ]
    return Dataset(Path(), "made", ("a", "b", "c"), tuple(samples))


@given(st.lists(st.tuples(st.lists(st.integers(0, 2), max_size=4), st.integers(0, 9)), min_size=1))
def test_groups_stay_whole_and_training_keeps_half_of_each_class(images):
    labels, groups = zip(*images, strict=True)
    data, groups = dataset_with(labels), np.array(groups)
    held = hold_out(data, groups, seed=0)
    assert set(groups[held]).isdisjoint(groups[~held])
    val = data.subset(sample for sample, out in zip(data, held, strict=True) if out)
    assert (2 * val.object_counts() <= data.object_counts()).all()


def test_a_rare_class_and_empty_images_give_their_share():
    held = hold_out(dataset_with([[1]] * 20 + [[0]] * 100 + [[]] * 80), np.arange(200), seed=0)
    assert held[:20].mean() == held.mean() == HELD_OUT_SHARE
    assert held[120:].any()


def test_the_seed_fixes_the_choice():
    data = dataset_with([[0]] * 60)
    first, again, other = (hold_out(data, np.arange(60), seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
