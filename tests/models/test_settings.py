import numpy as np
import pytest

from boxwood.catalog import METHODS
from boxwood.errors import UsageError
from boxwood.methods.sliding.settings import BoostedSettings
from boxwood.models.settings import apply_changes, describe_settings, settings_as_dict


def test_text_and_numpy_values_take_the_settings_type():
    changes = {"trees": "64", "mirror": "False", "rate": "0.25", "depth": np.int64(3)}
    expected = BoostedSettings(trees=64, mirror=False, rate=0.25, depth=3)
    assert apply_changes(BoostedSettings(), changes) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [("trees", "0"), ("trees", "1.5"), ("trees", ""), ("rate", "nan"), ("boosting", "gentle")],
)
def test_impossible_values_are_refused(name, value):
    with pytest.raises(UsageError, match=f"{name}={value} is not allowed"):
        apply_changes(BoostedSettings(), {name: value})


def test_numbers_and_none_can_be_typed_as_people_do():
    changes = {"rate": ".65", "min_size": "40.", "tile": "None"}
    assert apply_changes(BoostedSettings(tile=512), changes) == BoostedSettings(
        rate=0.65, min_size=40
    )


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean trees"):
        apply_changes(BoostedSettings(), {"tres": 5})


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_defaults_are_explained_and_can_be_typed(method):
    typed = {name: str(value) for name, value in settings_as_dict(method.defaults).items()}
    assert apply_changes(method.defaults, typed) == method.defaults
    assert all(describe_settings(method.defaults).values())
