"""Reading a site file. Values are read as their key's type, so a camera may be called `no`."""

import dataclasses
import re
import types
import zoneinfo
from collections.abc import Iterator
from datetime import tzinfo
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
import tzlocal
import yaml

from boxwood.data.text import read_text
from boxwood.errors import UsageError
from boxwood.io.files import expand_home
from boxwood.io.source import PathLike
from boxwood.watch.mistakes import Mistakes, suggest
from boxwood.watch.secrets import Environment, Secret
from boxwood.watch.site import Key, Shape, Site, SiteSpec

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000  # once its aliases are expanded

_SWITCHES = {"yes": True, "true": True, "on": True, "no": False, "false": False, "off": False}
_MERGE_TAG, _NULL_TAG = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"
_SEPARATORS = re.compile(r"[\s,;()]+")
_KINDS: dict[type[yaml.Node], str] = {
    yaml.MappingNode: "keys with values",
    yaml.SequenceNode: "a list",
    yaml.ScalarNode: "a single value",
}


def read_site(path: PathLike) -> Site:
    """Read a site file. A `UsageError` names every key or value that is not allowed."""
    file = expand_home(str(path))
    reader = _Reader(file)
    spec: SiteSpec = reader.read(_compose(file), SiteSpec, ())
    reader.mistakes.raise_any()
    with reader.mistakes.at("timezone"):
        timezone = _timezone(spec.timezone)
    if not spec.cameras:
        reader.mistakes.add(("cameras",), "is empty. Add a camera's name, and its source.")
    reader.mistakes.raise_any()
    data = file.parent / expand_home(spec.data or f"{file.stem}-data")
    name = spec.name or file.stem
    return Site(file, spec, name, data, timezone, reader.environment, reader.lines)


def _compose(path: Path) -> yaml.Node:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path}: is over the limit of 1 MB for a site file. Check the path.")
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
    try:
        node: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a password.
        line = error.problem_mark.line if error.problem_mark else 0
        remedy = "Indent with spaces, and quote a value that has any of : # { } [ ] * & in it."
        message = f"{path}:{line + 1}: is not valid YAML ({error.problem}). {remedy}"
        raise UsageError(message) from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{path}: is not a YAML file. Check the path.") from None
    if node is None:
        raise UsageError(f"{path}: is empty. It needs `cameras`, each with a `source`.")
    return node


def _timezone(name: str | None) -> tzinfo:
    if name is None:
        try:
            return tzlocal.get_localzone()
        except (LookupError, ValueError):
            message = "is needed, since this machine's is unclear. Give one such as Europe/Berlin."
            raise UsageError(message) from None
    try:
        return zoneinfo.ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        remedy = suggest(name, zoneinfo.available_timezones())
        if not remedy.endswith("?"):
            remedy = "Give one such as Europe/Berlin."
        raise UsageError(f"{name} is not a time zone. {remedy}") from None


class _TooManyValuesError(Exception):
    """Ends the reading, which a `UsageError` would not."""


class _Reader:
    """Converts YAML's nodes to the types of `site.py`. A value with a mistake becomes None."""

    def __init__(self, path: Path) -> None:
        self.environment = Environment()
        self.lines: dict[Key, int] = {}
        self.mistakes = Mistakes(path, self.lines, self.environment)
        self._values = 0

    def read(self, node: yaml.Node, hint: Any, key: Key) -> Any:
        try:
            return self._read(node, hint, key)
        except (_TooManyValuesError, RecursionError):
            self.mistakes.add(key, f"expands past {MAX_VALUES:,} values. Remove its aliases.")
            return None

    def _read(self, node: yaml.Node, hint: Any, key: Key) -> Any:
        self._count()
        self.lines.setdefault(key, node.start_mark.line + 1)
        if get_origin(hint) in (Union, types.UnionType):
            hint = get_args(hint)[0]
        with self.mistakes.at(*key):
            if hint is Secret:
                return Secret(node.value, self._text(node))
            if hint is Shape:
                return list(self._numbers(node))
            if dataclasses.is_dataclass(hint):
                return self._spec(node, hint, key)
            if get_origin(hint) is dict:
                pairs = self._pairs(node, key).items()
                return {
                    name: self._read(one, get_args(hint)[1], (*key, name)) for name, one in pairs
                }
            if get_origin(hint) is list:
                return self._list(node, get_args(hint)[0], key)
            return _convert(self._text(node), hint)
        return None

    def _spec(self, node: yaml.Node, spec: Any, key: Key) -> Any:
        hints, given = get_type_hints(spec, include_extras=True), self._pairs(node, key)
        values, meant = {}, set()
        for name, value in given.items():
            if name not in hints:
                meant.add(remedy := suggest(name, hints))
                self.mistakes.add((*key, name), f"is not a known key. {remedy}")
            elif value.tag != _NULL_TAG:
                values[name] = self._read(value, hints[name], (*key, name))
        for field in dataclasses.fields(spec):
            is_needed = field.default is field.default_factory  # both are MISSING
            if is_needed and field.name not in values:
                values[field.name] = None
                if suggest(field.name, hints) not in meant:
                    self.mistakes.add((*key, field.name), "is missing. Add it.")
        return spec(**values)

    def _pairs(self, node: yaml.Node, key: Key) -> dict[str, yaml.Node]:
        """A mapping's values by name. Its own keys replace those that `<<` merges in."""
        if node.tag == _NULL_TAG:
            return {}
        _expect(node, yaml.MappingNode)
        merged: dict[str, yaml.Node] = {}
        own: dict[str, yaml.Node] = {}
        for name, value in node.value:
            self._count()
            if name.tag == _MERGE_TAG:
                for part in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._pairs(part, key) | merged
                continue
            if not (isinstance(name, yaml.ScalarNode) and name.value.strip()):
                raise UsageError("has a key that is not a name. Give each one.")
            self.lines[*key, name.value] = name.start_mark.line + 1
            if name.value in own:
                self.mistakes.add((*key, name.value), "is given twice. Remove or rename one.")
            own[name.value] = value
        return merged | own

    def _list(self, node: yaml.Node, hint: Any, key: Key) -> list[Any]:
        """A single item needs no brackets, and names may be separated by commas."""
        if isinstance(node, yaml.ScalarNode) and (hint is str or get_origin(hint) is Literal):
            return [_convert(name.strip(), hint) for name in self._text(node).split(",")]
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if hint is Shape and items and _is_one_shape(items):
            items = [node]
        return [self._read(item, hint, (*key, index)) for index, item in enumerate(items)]

    def _numbers(self, node: yaml.Node) -> Iterator[float]:
        self._count()
        if isinstance(node, yaml.SequenceNode):
            for item in node.value:
                yield from self._numbers(item)
        elif isinstance(node, yaml.MappingNode):
            raise UsageError("must be a list of pixels, as in [384, 0, 384, 576].")
        else:
            for number in filter(None, _SEPARATORS.split(self._text(node))):
                yield _convert(number, float)

    def _text(self, node: yaml.Node) -> str:
        _expect(node, yaml.ScalarNode)
        return self.environment.expand(node.value)

    def _count(self) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _TooManyValuesError


def _is_one_shape(items: list[yaml.Node]) -> bool:
    """Whether a list holds numbers or points, and so is one polygon and not several."""
    first = items[0]
    if isinstance(first, yaml.ScalarNode):
        return len(_SEPARATORS.split(first.value.strip())) <= 2
    return len(first.value) == 2 and isinstance(first.value[0], yaml.ScalarNode)


def _expect(node: yaml.Node, kind: type[yaml.Node]) -> None:
    if not isinstance(node, kind):
        raise UsageError(
            f"must be {_KINDS[kind]}, and is {_KINDS[type(node)]}. "
            "Check its indentation, and that a space follows each colon."
        )


def _convert(text: str, hint: Any) -> Any:
    """One value of a plain type, or one of a fixed set of words."""
    if hint is str:
        return text
    word = text.strip().lower()
    if hint is bool:
        if word not in _SWITCHES:
            raise UsageError(f"must be true or false; got {text}.")
        return _SWITCHES[word]
    is_enum = isinstance(hint, type) and issubclass(hint, StrEnum)
    if choices := list(hint) if is_enum else get_origin(hint) is Literal and get_args(hint):
        if word in _SWITCHES and "on" in choices:
            word = "on" if _SWITCHES[word] else "off"
        if word not in choices:
            raise UsageError(f"{text} is not known. {suggest(word, choices)}")
        return hint(word) if is_enum else word
    try:
        return msgspec.convert(float(word), hint, strict=False)
    except msgspec.ValidationError as error:
        expected = str(error).replace("`float`", "a number").replace("`int`", "a whole number")
        raise UsageError(f"{text} is not allowed. {expected}.") from None
    except ValueError:
        raise UsageError(f"{text} is not a number. Write it as in 2.5, without a unit.") from None
