"""Reading and changing settings, which are frozen dataclasses with annotated fields."""

import dataclasses
import difflib
from collections.abc import Collection, Mapping
from typing import Any, TypeVar, get_type_hints

import msgspec

from boxwood.errors import UsageError

Settings = TypeVar("Settings")


def values_of(settings: Any) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}


def describe(settings: Any) -> dict[str, str]:
    """What each setting means."""
    hints = get_type_hints(type(settings), include_extras=True)
    return {name: hints[name].__metadata__[-1].description for name in values_of(settings)}


def changed(
    settings: Settings, changes: Mapping[str, object], *, allowed: Collection[str] | None = None
) -> Settings:
    """`settings` with `changes`, whose values may be text, as they are on a command line.

    Args:
        allowed: The settings that may still change, where the others are fixed by training.
    """
    values = values_of(settings)
    names = list(values if allowed is None else allowed)
    hints = get_type_hints(type(settings), include_extras=True)
    for name, value in changes.items():
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            cause = "is fixed once a model is trained" if name in values else "is not a setting"
            remedy = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."
            raise UsageError(f"{name} {cause}. {remedy}")
        try:
            plain = value.item() if hasattr(value, "item") else value  # NumPy's scalars
            values[name] = msgspec.convert(plain, hints[name], strict=False)
        except msgspec.ValidationError as error:
            meaning = describe(settings)[name]
            raise UsageError(
                f"{name}={value} is not allowed: {error}. {name}: {meaning}"
            ) from error
    return type(settings)(**values)
