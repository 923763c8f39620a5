import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which is not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("BOXWOOD_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"needs the real data sets: set BOXWOOD_DATA ({folder} is not a folder)")
    return folder.resolve()
