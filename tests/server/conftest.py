import pytest
from served import gated_model


@pytest.fixture(autouse=True)
def no_token_in_the_environment(monkeypatch):
    monkeypatch.delenv("BOXWOOD_TOKEN", raising=False)


@pytest.fixture
def gated():
    return gated_model()
