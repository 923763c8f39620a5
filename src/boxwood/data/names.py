"""Normalising the names of splits and classes, and matching image paths."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


_CONTENTS = "(?:images?|imgs?|labels?|masks?|annotations?)"
_SPLIT_SPELLINGS = re.compile(
    rf"(?:{_CONTENTS}[-_ ]|visdrone.*?-(?:det|mot|vid)-)?([a-z]+?)"
    rf"(?:[-_]?\d{{4}}|[-_ ]?{_CONTENTS}|-dev)?"
)
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_OTHER_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")


@lru_cache(maxsize=1024)  # called for every folder of every image
def standard_split(name: str) -> str | None:
    """`train`, `val` or `test`, for a name such as `Valid`, `train2017` or `test_images`."""
    spelling = _SPLIT_SPELLINGS.fullmatch(name.strip().casefold())
    return _SPLIT_NAMES.get(spelling[1]) if spelling else None


def split_in_name(name: str) -> str | None:
    """The split that one of a name's words stands for, as in `instances_val2017`."""
    return next(filter(None, map(standard_split, reversed(re.split(r"[-_.]", name)))), None)


def clean_class_name(name: str) -> str:
    """The name without invisible differences, such as a no-break space."""
    visible = _OTHER_SPACES.sub(" ", _INVISIBLE.sub("", name))
    return unicodedata.normalize("NFC", visible).strip()


def _reversed_parts(path: str) -> list[str]:
    """The file name and then its folders from the inside out, in lower case."""
    plain = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return posixpath.normpath(plain).split("/")[::-1]


class PathIndex:
    """Finds paths by their longest common ending, in constant time."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = list(paths)
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        self._by_folder: dict[tuple[str, ...], dict[str, list[int]]] = {}
        for row, path in enumerate(self._paths):
            name = _reversed_parts(path)[0]
            self._by_name[name].append(row)
            self._by_stem[name.rpartition(".")[0]].append(row)

    def match(self, path: str) -> list[int]:
        """The indices of the best matches for `path`, which may lack its extension and folders."""
        parts = _reversed_parts(path)
        rows = self._by_name.get(parts[0]) or self._by_stem.get(parts[0], [])
        for depth in range(1, len(parts)):
            if len(rows) < 2:
                break
            closer = self._group(rows, tuple(parts[:depth])).get(parts[depth])
            if not closer:
                break
            rows = closer
        if len(rows) == 2:  # the two names may differ only in letter case
            name = "/" + posixpath.basename(path)
            return [row for row in rows if name in "/" + self._paths[row]] or rows
        return rows

    def _group(self, rows: list[int], ending: tuple[str, ...]) -> dict[str, list[int]]:
        """`rows`, which all have this ending, by the folder that comes before it."""
        if ending not in self._by_folder:
            groups = self._by_folder[ending] = defaultdict(list)
            for row in rows:
                groups["".join(_reversed_parts(self._paths[row])[len(ending) :][:1])].append(row)
        return self._by_folder[ending]


def shared_ending(first: str, second: str) -> int:
    """How many folders two paths have in common, counted outwards from the file."""
    pairs = list(zip(_reversed_parts(first)[1:], _reversed_parts(second)[1:], strict=False))
    differences = (depth for depth, (a, b) in enumerate(pairs) if a != b)
    return next(differences, len(pairs))
