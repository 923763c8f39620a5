import pytest

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("gains", [(0.85, 0.85, 0.85), (1.15, 1.15, 1.15), (1.05, 1, 0.95)])
def test_a_clipped_background_does_not_change_with_the_light(gains):
    """The part is 3% brighter than the good ones, which is taken for light too."""
    import torch

    from boxwood.nn.drift import CELLS, LightCorrection

    def image(level):
        planes = torch.full((1, 3, 64, 64), 255.0)
        planes[..., 16:48, 16:48] = level
        return planes

    light = LightCorrection((64, 64))
    light.fit(light.thumbnails(image(100)), torch.ones(CELLS, CELLS, dtype=torch.bool))
    relit = (image(103) * torch.tensor(gains).view(1, 3, 1, 1)).clamp(max=255)
    assert (light(relit)[0] - light(image(100))[0]).abs().max() < 1
