"""Where a model comes from: a file, a built-in name or the Hugging Face hub."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from boxwood.errors import ModelError, UsageError
from boxwood.models.queries import Query

BUILT_IN = {
    name: Path(__file__).parent / f"{name}.boxwood" for name in ("everyday", "people", "faces")
}
HUB_NAMES = {"coco": "facebook/detr-resnet-50"}  # short names for detectors that are downloaded
DEFAULT_MODEL = "everyday"  # of `detect`, `track` and `watch`
ZERO_SHOT_MODEL = "hf:google/owlvit-base-patch32"  # the default for finding by name


@dataclass(frozen=True, slots=True)
class ModelSource:
    """The arguments of `load`, with which another machine can open the same model."""

    model: str | os.PathLike[str]
    changes: Mapping[str, object] = field(default_factory=dict)  # to its settings
    device: str | None = None
    queries: tuple[Query, ...] = ()  # the classes of a zero-shot detector

    @property
    def name(self) -> str:
        """A name to show and to store, without this machine's folders."""
        return f"hf:{self.repository}" if self.repository else Path(self.model).resolve().name

    @property
    def repository(self) -> str | None:
        """OWNER/NAME for a model on the hub, and None for any other."""
        if not isinstance(self.model, str):
            return None
        if self.model in HUB_NAMES and not self._is_on_disk:
            return HUB_NAMES[self.model]
        if not self.model.startswith("hf:"):
            return None
        if Path(self.model.removeprefix("hf:"), "config.json").is_file():
            return None
        if not re.fullmatch(r"hf:\w[\w.-]*/\w[\w.-]*", self.model):
            raise UsageError(f"{self.model}: write it as in hf:facebook/detr-resnet-50.")
        return self.model.removeprefix("hf:")

    @property
    def path(self) -> Path:
        """The file or folder of a model that is not on the hub."""
        if not isinstance(self.model, str):
            return Path(self.model)
        return Path(BUILT_IN.get(self.model, self.model.removeprefix("hf:")))

    @property
    def files(self) -> list[Path]:
        """The files that no output may replace. A model on the hub has none outside its cache."""
        if self.repository:
            return []
        return sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]

    def check_exists(self) -> None:
        """Raise a `ModelError` if there is no such file or folder. The hub is not asked."""
        if not (self.repository or self._is_on_disk):
            raise ModelError(
                f"{self.model}: there is no such model file. Give one that `boxwood train` wrote, "
                f"{', '.join([*BUILT_IN, *HUB_NAMES])}, hf:OWNER/NAME, or a folder with a "
                "pretrained config.json."
            )

    @property
    def _is_on_disk(self) -> bool:
        return self.path.is_file() or (self.path / "config.json").is_file()
