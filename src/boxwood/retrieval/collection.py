"""The features of every image in a folder, and their file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwood.errors import ModelError
from boxwood.features.channels import Floats
from boxwood.io.model_file import read_model_file, write_model_file
from boxwood.retrieval.signatures import BITS, MOST_BRANCHES, Features, Signatures, Vocabulary


class Entry(NamedTuple):
    name: str  # the path from the folder, with forward slashes
    size: int  # bytes
    modified: int  # nanoseconds
    digest: str  # of the contents


class Record(NamedTuple):
    entry: Entry
    features: Features
    words: NDArray[np.uint16] | None = None  # None until a vocabulary has been applied


@dataclass(frozen=True, eq=False)
class Collection:
    folder: Path
    entries: tuple[Entry, ...]
    counts: NDArray[np.int64]  # (images,) features; they follow each other in the arrays below
    places: Floats
    signatures: Signatures
    words: NDArray[np.uint16]
    projection: Floats
    vocabulary: Vocabulary

    @classmethod
    def of(
        cls,
        folder: Path,
        records: Sequence[Record],
        projection: Floats,
        vocabulary: Vocabulary | None,
    ) -> Self:
        """A vocabulary is learnt if there is none, or if the collection has outgrown it."""
        places, signatures = map(np.concatenate, zip(*(r.features for r in records), strict=True))
        counts = np.array([len(record.features.places) for record in records])
        is_new = np.repeat([record.words is None for record in records], counts)
        words = np.zeros(len(places), np.uint16)
        if vocabulary and Vocabulary.branches_for(len(places)) < 1.5 * len(vocabulary.branches):
            words[~is_new] = np.concatenate(
                [words[:0], *(r.words for r in records if r.words is not None)]
            )
        else:
            vocabulary, is_new[:] = Vocabulary.backend(signatures), True
        words[is_new] = vocabulary.words(signatures[is_new])[:, 0]
        entries = tuple(record.entry for record in records)
        return cls(folder, entries, counts, places, signatures, words, projection, vocabulary)

    def record(self, row: int) -> Record:
        own = slice(self._starts[row], self._starts[row + 1])
        return Record(
            self.entries[row], Features(self.places[own], self.signatures[own]), self.words[own]
        )

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *self.counts.cumsum().tolist()]

    def save(self, path: Path) -> None:
        """The folder is noted from the index's own place too, so that the two can move together."""
        arrays = {
            name: getattr(self, name)
            for name in ("counts", "places", "signatures", "words", "projection")
        }
        arrays |= {"branches": self.vocabulary.branches, "leaves": self.vocabulary.leaves}
        folder, beside = self.folder.resolve(), path.resolve().parent
        ways = [os.path.relpath(folder, beside)] if folder.anchor == beside.anchor else []
        ways = [Path(way).as_posix() for way in [*ways, str(folder)]]
        write_model_file(path, arrays, {"index": {"folders": ways, "entries": self.entries}})

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays, metadata = read_model_file(path, "index")
        if "index" not in metadata:
            raise ModelError(f"{path}: is a model, and no index. Make one with `boxwood index`.")
        try:
            entries = msgspec.convert(metadata["index"]["entries"], tuple[Entry, ...])
            folders = [
                Path(os.path.normpath(path.parent / way)) for way in metadata["index"]["folders"]
            ]
            total, branches = int(arrays["counts"].sum()), len(arrays["branches"])
            expected: dict[str, object] = {
                "counts": ((len(entries),), np.int64),
                "places": ((total, 2), np.float32),
                "signatures": ((total, BITS // 64), np.uint64),
                "words": ((total,), np.uint16),
                "projection": ((128, BITS), np.float32),
                "branches": ((branches, BITS), np.float32),
                "leaves": ((branches, branches, BITS), np.float32),
            }
            if {name: (one.shape, one.dtype) for name, one in arrays.items()} != expected or not (
                0 < branches <= MOST_BRANCHES
                and arrays["counts"].min() >= 0
                and arrays["words"].max(initial=0) < branches**2
                and not any(Path(e.name).anchor or ".." in Path(e.name).parts for e in entries)
            ):
                raise ValueError("its arrays do not fit its list of images")
            folder = max(
                folders, key=lambda one: sum((one / e.name).exists() for e in entries[:20])
            )
        except (LookupError, TypeError, ValueError) as error:
            raise ModelError(f"{path}: is damaged ({error}). Delete it and index again.") from error
        *parts, branch_centres, leaves = (arrays[name] for name in expected)
        return cls(folder, entries, *parts, Vocabulary(branch_centres, leaves))  # type: ignore[call-arg, arg-type]
