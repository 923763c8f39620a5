"""The names that a zero-shot detector is asked to find."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from boxwood.errors import UsageError

MAX_QUERIES = 100
MAX_QUERY_LENGTH = 80  # characters of a name, and of a description

_EXAMPLE = 'Write it as in --find "pallet,cap=black plastic cap".'


@dataclass(frozen=True, slots=True)
class Query:
    """A class's name, and the words by which the model looks for it."""

    name: str
    description: str

    @property
    def prompt(self) -> str:
        """The text that a contrastive model, such as OWL-ViT, encodes."""
        return f"a photo of a {self.description}"


Find = str | Sequence[str | Query] | Mapping[str, str]


def parse_queries(find: Find) -> tuple[Query, ...]:
    """The queries of "NAME,NAME=DESCRIPTION", of a list of such items, or of a dictionary.

    Only a single string is split at its commas.
    """
    if isinstance(find, str):
        find = find.replace("\N{FULLWIDTH COMMA}", ",").split(",")
    if not isinstance(find, Sequence | Mapping) or not find:
        raise UsageError(f"find must give one or more names. {_EXAMPLE}")
    if len(find) > MAX_QUERIES:
        raise UsageError(f"find has {len(find)} names. Give at most {MAX_QUERIES}.")
    if isinstance(find, Mapping):
        queries = tuple(_query(name, description) for name, description in find.items())
    else:
        queries = tuple(map(_parse_item, find))
    _refuse_repeats([query.name for query in queries], "Give each name once.")
    _refuse_repeats([query.description for query in queries], "Describe each class differently.")
    return queries


def _parse_item(item: str | Query) -> Query:
    if isinstance(item, Query):
        return item
    if isinstance(item, str) and "=" in item:
        return _query(*item.split("=", 1))
    return _query(item, item)


def _query(name: str, description: str) -> Query:
    name = _clean(name, "name")
    # Class names are often identifiers, and the model knows words.
    return Query(name, _clean(_clean(description, "description").replace("_", " "), "description"))


def _clean(text: object, kind: str) -> str:
    """The text with single spaces, if it can be a name or a description."""
    if not isinstance(text, str):
        raise UsageError(f"find has the {kind} {text!r}, which is not text. {_EXAMPLE}")
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if not text:
        raise UsageError(f"find has an empty {kind}. {_EXAMPLE}")
    if len(text) > MAX_QUERY_LENGTH:
        raise UsageError(
            f"find has a {kind} of {len(text)} characters, {text[:30]!r}... "
            f"Give at most {MAX_QUERY_LENGTH}, and put commas between names."
        )
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise UsageError(f"find has the {kind} {text!r}, with a control character. Type it again.")
    return text


def _refuse_repeats(texts: Sequence[str], remedy: str) -> None:
    seen = set()
    for text in texts:
        if text.casefold() in seen:
            raise UsageError(f"find has {text!r} twice. {remedy}")
        seen.add(text.casefold())
