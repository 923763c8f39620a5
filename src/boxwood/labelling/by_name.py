"""The studio's proposals before its first round: a zero-shot detector looks for the class names."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Self

import msgspec

from boxwood.data.phash import phash
from boxwood.errors import PictureError, UsageError
from boxwood.io.image_sample import spread
from boxwood.io.images import Rgb, read_image
from boxwood.labelling.active_learning import Proposal
from boxwood.labelling.store import Store
from boxwood.learning.name_thresholds import Verdict
from boxwood.models.detector import Detector
from boxwood.models.pretrained import PretrainedFiles
from boxwood.models.queries import Query, parse_queries
from boxwood.models.source import ZERO_SHOT_MODEL, ModelSource
from boxwood.runtime.extras import is_installed, require_extra
from boxwood.tasks.finding import fit_to_images
from boxwood.tasks.loading import as_detector, load_model

DOWNLOAD_MEGABYTES = 610  # of the default model

_KEY = "by_name"  # in the project's settings, once the user has agreed
_THRESHOLD_IMAGES = 16  # few, since the first proposals wait for them


class _Agreement(msgspec.Struct, frozen=True):
    model: str = ZERO_SHOT_MODEL
    descriptions: dict[int, str] = {}  # by class id; other classes go by their names


def agree(store: Store, source: ModelSource | None = None) -> None:
    """Turn proposals by name on. The names of `source` that the project lacks become classes."""
    if store.task != "detect":
        raise UsageError(
            f"{store.folder}: has one class for each image, and --find proposes boxes. "
            "Start another project with --no-labels --out FOLDER."
        )
    require_extra("hub", "Finding by name")
    with store.writing():
        if source is None:
            store.set_value(_KEY, store.get_value(_KEY, _Agreement()))
            return
        ids = {one.name.casefold(): one.id for one in store.classes()}
        descriptions = {}
        for query in source.queries:
            class_id = ids.get(query.name.casefold()) or store.add_class(query.name)
            if query.description != query.name:
                descriptions[class_id] = query.description
        model = source.name if source.repository else str(source.path.resolve())
        store.set_value(_KEY, _Agreement(model, descriptions))


def can_offer(store: Store) -> bool:
    """Whether the project and the install allow proposals by name."""
    return store.task == "detect" and bool(store.class_ids()) and is_installed("hub")


@cache
def needs_download() -> bool:
    """Whether the default model was missing when this was first asked."""
    source = ModelSource(ZERO_SHOT_MODEL, queries=parse_queries("object"))
    return not PretrainedFiles(source).is_downloaded


@dataclass(frozen=True, slots=True)
class NameSearch:
    """The model and the names that a project's proposals come from."""

    model: str
    queries: tuple[Query, ...]
    class_ids: tuple[int, ...]  # of each query

    @classmethod
    def of(cls, store: Store) -> Self | None:
        """None until the user has agreed, and while there is no class to look for."""
        stored = store.get_value(_KEY)
        if stored is None or store.task != "detect" or not (classes := store.classes()):
            return None
        agreement = msgspec.convert(stored, _Agreement, str_keys=True)
        queries = (Query(one.name, agreement.descriptions.get(one.id, one.name)) for one in classes)
        return cls(agreement.model, tuple(queries), tuple(one.id for one in classes))


def threshold_images(store: Store) -> tuple[Path, ...]:
    """Evenly spaced images, on which the thresholds are chosen."""
    paths = sorted(path for _, _, path, problem in store.files() if not problem)
    return tuple(map(Path, spread(paths, _THRESHOLD_IMAGES)))


def propose_by_name(
    search: NameSearch, sample: tuple[Path, ...], paths: Sequence[Path], threads: int
) -> tuple[list[Proposal | PictureError], list[str]]:
    """Each image's proposal or why it cannot be read, and the names that were not clearly found.

    This runs in the background process, which keeps the model. `sample` sets its thresholds.
    """
    detector, unclear = _load_once(search, sample, threads)
    results: list[Proposal | PictureError] = []
    for path in paths:
        try:
            rgb = read_image(path)
        except PictureError as error:
            results.append(error)
        else:
            found = detector.detect(rgb, keep_image=False)
            results.append(Proposal(found, None, None, uncertainty=0, hash=phash(rgb), novelty=1))
    return results, unclear


@lru_cache(maxsize=1)
def _load_once(
    search: NameSearch, sample: tuple[Path, ...], threads: int
) -> tuple[Detector, list[str]]:
    queries = parse_queries({query.name: query.description for query in search.queries})
    detector = as_detector(load_model(ModelSource(search.model, queries=queries), threads))
    images: list[Rgb] = []
    for path in sample:
        with suppress(PictureError):  # it is marked when it is opened
            images.append(read_image(path))
    detector, chosen = fit_to_images(detector, images)
    pairs = zip(search.queries, chosen, strict=True)
    return detector, [query.name for query, one in pairs if one.verdict is not Verdict.FOUND]
