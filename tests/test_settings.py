import numpy as np
import pytest

from boxwood.catalog import METHODS
from boxwood.errors import UsageError
from boxwood.settings import changed, describe, values_of
from boxwood.sliding.settings import BoostedSettings


def test_text_and_numpy_values_take_the_settings_type():
    changes = {"trees": "64", "mirror": "False", "rate": "0.25", "depth": np.int64(3)}
    expected = BoostedSettings(trees=64, mirror=False, rate=0.25, depth=3)
    assert changed(BoostedSettings(), changes) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [("trees", "0"), ("trees", "1.5"), ("trees", ""), ("rate", "nan"), ("boosting", "gentle")],
)
def test_impossible_values_are_refused(name, value):
    with pytest.raises(UsageError, match=f"{name}={value} is not allowed"):
        changed(BoostedSettings(), {name: value})


def test_numbers_and_none_can_be_typed_as_people_do():
    changes = {"rate": ".65", "min_size": "40.", "tile": "None"}
    assert changed(BoostedSettings(tile=512), changes) == BoostedSettings(rate=0.65, min_size=40)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean trees"):
        changed(BoostedSettings(), {"tres": 5})


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_defaults_are_explained_and_can_be_typed(method):
    typed = {name: str(value) for name, value in values_of(method.defaults).items()}
    assert changed(method.defaults, typed) == method.defaults
    assert all(describe(method.defaults).values())
