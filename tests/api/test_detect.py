import numpy as np
import pytest
from generated import rows_of, scene

from boxwood.errors import PictureError

RGB = np.array(scene(np.random.default_rng(1))[0])
VIEWS = {
    "mirrored": RGB[:, ::-1],
    "upside down": RGB[::-1],
    "cropped": RGB[1:-1, 3:-2],
    "every other pixel": RGB.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "column-major": np.asfortranarray(RGB),
    "channels reversed": RGB[..., ::-1].copy()[..., ::-1],
    "read-only": np.broadcast_to(RGB, RGB.shape),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_gives_what_its_copy_gives(model, view):
    found = model.detect(view, threshold=0)
    assert len(found)
    assert rows_of(found) == rows_of(model.detect(view.copy(), threshold=0))


@pytest.mark.parametrize(
    "wrong", [None, 7, RGB[:0], RGB[None], RGB[..., :2], RGB.transpose(2, 0, 1), RGB / 255]
)
def test_what_is_not_an_image_is_refused(model, wrong):
    with pytest.raises(PictureError):
        model.detect(wrong)


def test_the_stored_thresholds_apply_unless_one_is_given(model):
    everything = model.detect(RGB, threshold=0)
    thresholds = np.array(list(model.thresholds.values()))[everything.labels]
    assert rows_of(model.detect(RGB)) == rows_of(everything[everything.scores >= thresholds])


def test_many_images_keep_their_order(model):
    one_by_one = [rows_of(model.detect(view)) for view in VIEWS.values()]
    assert list(map(rows_of, model.detect_many(VIEWS.values()))) == one_by_one
