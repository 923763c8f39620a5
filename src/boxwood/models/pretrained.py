"""A pretrained model's files, and its conversions. This loads ONNX Runtime, but no PyTorch."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from boxwood.io import pretrained_folder
from boxwood.io.conversion_cache import CachedConversion, Contents
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_file import to_onnx
from boxwood.io.onnx_graph import Graph
from boxwood.models.source import ModelSource
from boxwood.runtime.extras import has_module, require_extra
from boxwood.runtime.onnx_sessions import OnnxRunner


@dataclass(frozen=True)
class PretrainedFiles:
    """A detector's files, which are not needed while its conversion is cached."""

    source: ModelSource

    @property
    def name(self) -> str:
        """What messages and the model card call it."""
        return self.source.name if self.source.repository else os.fspath(self.source.model)

    @property
    def is_downloaded(self) -> bool:
        """Whether `folder` needs no network."""
        return not self.source.repository or self._revision is not None

    def folder(self) -> Path:
        """Its folder, which is downloaded first if need be."""
        require_extra("hub", f"{self.source.model}: a pretrained detector")
        repository, reads_text = self.source.repository, bool(self.source.queries)
        folder = self.source.path
        if repository:
            folder = pretrained_folder.download(repository, reads_text=reads_text)
        pretrained_folder.require_whole(folder, self.name, reads_text=reads_text)
        return folder

    def converted(self, variant: str, convert: Callable[[Path], Contents]) -> Contents:
        """The cached conversion. If there is none, `convert` makes it from the model's folder."""
        entry = CachedConversion(self.source.repository or str(self.source.path.resolve()), variant)
        if contents := entry.read(self._revision):
            return contents
        folder = self.folder()
        return entry.read_or_convert(self._revision or folder.name, lambda: convert(folder))

    @cached_property
    def _revision(self) -> str | None:
        """None for a model on the hub that is not in its client's cache."""
        if not self.source.repository:
            return pretrained_folder.folder_revision(self.source.path)
        if not has_module("huggingface_hub"):
            return None
        return pretrained_folder.downloaded_revision(
            self.source.repository, reads_text=bool(self.source.queries)
        )


def graph_runner(name: str, graph: Graph, arrays: Arrays, threads: int) -> OnnxRunner:
    """The runner of a converted graph. `name` is for errors."""

    def contents(outputs: tuple[str, ...]) -> bytes:
        tensors = graph.tensors(arrays, {})
        return to_onnx(graph.nodes, tensors, graph.input_types, dict.fromkeys(outputs))

    return OnnxRunner(Path(name), contents, threads)
