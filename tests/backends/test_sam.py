import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_sam import save_random_sam

from boxwood.backends.sam import load_sam
from boxwood.errors import Cancelled, ModelError
from boxwood.labelling.sam_processes import SamProcesses
from boxwood.models.segmenter import Click, Prompt

NOISE = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
RGB = np.array(Image.fromarray(NOISE).resize((96, 48), Image.Resampling.BICUBIC))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_random_sam(tmp_path_factory.mktemp("sam"))


def test_masks_equal_those_through_the_librarys_own_processor(folder):
    segmenter = load_sam(folder, 1, mixed_precision=False)
    prompt = Prompt((Click(30, 20), Click(80, 9, positive=False)), box=(12, 6, 60, 42))
    masks = segmenter.predict(segmenter.encode(RGB), prompt)

    size = {"height": 64, "width": 64}
    inputs = transformers.Sam2Processor(transformers.Sam2ImageProcessor(size=size))(
        images=RGB,
        input_points=[[[[30, 20], [80, 9]]]],
        input_labels=[[[1, 0]]],
        input_boxes=[[[12, 6, 60, 42]]],
        return_tensors="pt",
    )
    for name in ("input_points", "input_boxes"):
        inputs[name] -= 0.5  # from pixel edges to pixel indices
    with torch.no_grad():
        expected = segmenter.network(**inputs).pred_masks[0, 0].numpy()
    assert masks.logits.shape == (4, 16, 16)
    np.testing.assert_allclose(masks.logits[:3], expected, atol=0.01 * expected.std())


def test_the_background_processes_give_the_same_masks_until_closed(folder):
    prompt, local = Prompt((Click(30, 20),)), load_sam(folder, 1)
    processes = SamProcesses(folder)
    try:
        processes.load()
        masks = processes.predict(processes.encode(RGB), prompt)
    finally:
        processes.close()
    expected = local.predict(local.encode(RGB), prompt).logits
    assert masks.logits.shape == (3, 16, 16)
    np.testing.assert_allclose(masks.logits, expected, atol=0.1 * expected.std())
    with pytest.raises(Cancelled):
        processes.encode(RGB)


def test_damaged_weights_are_refused(folder, tmp_path):
    path = shutil.copytree(folder, tmp_path / "sam") / "model.safetensors"
    weights = load_file(folder / path.name)
    del weights["mask_decoder.iou_token.weight"]
    save_file(weights, path)
    with pytest.raises(ModelError, match=r"lacks weights.*iou_token"):
        load_sam(path.parent, 1)
    path.write_bytes(b"cut short")
    with pytest.raises(ModelError, match="cannot be opened as SAM 2"):
        load_sam(path.parent, 1)
