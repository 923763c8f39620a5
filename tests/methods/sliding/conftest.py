import numpy as np
import pytest
from skimage import data


@pytest.fixture(scope="session")
def photo():
    return np.ascontiguousarray(data.astronaut()[20:330:2, 100:402:2])
