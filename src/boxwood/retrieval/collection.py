"""The features of every image in a folder, and their file."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwood.errors import ModelError
from boxwood.features.channels import Floats
from boxwood.io.model_file import read_model_file, write_model_file
from boxwood.retrieval.signatures import BITS, MAX_BRANCHES, Features, Signatures, Vocabulary, Words


class Entry(NamedTuple):
    """What identifies an indexed file and its version."""

    name: str  # the path from the folder, with forward slashes
    size: int  # bytes
    modified: int  # nanoseconds
    digest: str  # of the contents


class Record(NamedTuple):
    """One indexed image."""

    entry: Entry
    features: Features
    words: Words | None = None  # None until a vocabulary has been applied


@dataclass(frozen=True, eq=False)
class Collection:
    """The features and visual words of all indexed images."""

    folder: Path
    entries: tuple[Entry, ...]
    counts: NDArray[np.int64]  # (images,) features; they follow each other in the arrays below
    positions: Floats
    signatures: Signatures
    words: Words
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
        """Join records. A vocabulary is fitted if there is none, or the collection outgrew it."""
        positions = np.concatenate([record.features.positions for record in records])
        signatures = np.concatenate([record.features.signatures for record in records])
        counts = np.array([len(record.features.positions) for record in records])
        is_new = np.repeat([record.words is None for record in records], counts)
        words = np.zeros(len(positions), np.uint16)
        if vocabulary and Vocabulary.branches_for(len(positions)) < 1.5 * len(vocabulary.branches):
            known = [record.words for record in records if record.words is not None]
            words[~is_new] = np.concatenate([words[:0], *known])
        else:
            vocabulary, is_new[:] = Vocabulary.fit(signatures), True
        words[is_new] = vocabulary.words(signatures[is_new])[:, 0]
        entries = tuple(record.entry for record in records)
        return cls(folder, entries, counts, positions, signatures, words, projection, vocabulary)

    def record(self, row: int) -> Record:
        """The image at index `row`."""
        rows = slice(self._starts[row], self._starts[row + 1])
        features = Features(self.positions[rows], self.signatures[rows])
        return Record(self.entries[row], features, self.words[rows])

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *self.counts.cumsum().tolist()]

    def save(self, path: Path) -> None:
        """Write the index, with a relative path to the folder so that both can move together."""
        arrays = asdict(self.vocabulary)
        arrays |= {"projection": self.projection, "counts": self.counts}
        arrays |= {"places": self.positions, "signatures": self.signatures, "words": self.words}
        folder, parent = self.folder.resolve(), path.resolve().parent
        folders = [folder.as_posix()]
        if folder.anchor == parent.anchor:
            folders.insert(0, Path(os.path.relpath(folder, parent)).as_posix())
        write_model_file(path, arrays, {"index": {"folders": folders, "entries": self.entries}})

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read and validate an index file."""
        arrays, metadata = read_model_file(path, "index")
        if "index" not in metadata:
            raise ModelError(f"{path}: is a model, not an index. Make one with `boxwood index`.")
        try:
            entries = msgspec.convert(metadata["index"]["entries"], tuple[Entry, ...])
            saved = metadata["index"]["folders"]
            folders = [Path(os.path.normpath(path.parent / folder)) for folder in saved]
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
            actual = {name: (array.shape, array.dtype) for name, array in arrays.items()}
            if actual != expected or not (
                0 < branches <= MAX_BRANCHES
                and arrays["counts"].min() >= 0
                and arrays["words"].max(initial=0) < branches**2
                and not any(Path(e.name).anchor or ".." in Path(e.name).parts for e in entries)
            ):
                raise ValueError("its arrays do not fit its list of images")
            folder = max(folders, key=lambda f: sum((f / e.name).exists() for e in entries[:20]))
        except (LookupError, TypeError, ValueError) as error:
            raise ModelError(f"{path}: is damaged ({error}). Delete it and index again.") from error
        *parts, branch_centres, leaves = (arrays[name] for name in expected)
        return cls(folder, entries, *parts, Vocabulary(branch_centres, leaves))  # type: ignore[call-arg, arg-type]
