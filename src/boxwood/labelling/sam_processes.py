"""SAM 2 in background processes, so that neither its imports nor its work hold a server's GIL."""

from functools import cache
from pathlib import Path

from boxwood.io.images import Rgb
from boxwood.models.segmenter import Embedding, Masks, Prompt, SegmenterBackend
from boxwood.runtime.downloads import announce, fetch, find_cached
from boxwood.runtime.threads import thread_count
from boxwood.runtime.worker import Worker

REPOSITORY = "facebook/sam2.1-hiera-tiny"
DOWNLOAD_MEGABYTES = 156
_FILES = ["config.json", "model.safetensors"]
_ENCODER_NICENESS = 5  # after the editor, but before training


class SamProcesses:
    """A `SegmenterBackend` with one process for images and one for prompts.

    So a click is answered while the next image is being encoded. Neither keeps any state but the
    model, and one that has died is started again by the next call.
    """

    def __init__(self, folder: Path | None = None) -> None:
        """`folder` holds the model. By default it is the hub's, once that is downloaded."""
        self._folder = folder or find_cached(REPOSITORY, _FILES, _is_complete)
        self._encoder, self._decoder = Worker(_ENCODER_NICENESS), Worker(niceness=0)

    @property
    def is_downloaded(self) -> bool:
        """Whether `load` can be called without `download`."""
        return self._folder is not None

    def download(self) -> None:
        """Fetch the model. That runs in a process too, so that `close` need not wait for it."""
        announce(REPOSITORY)
        self._folder = self._encoder.submit(download_sam).future.result()

    def load(self) -> None:
        """Start both processes, and wait until they have the model."""
        workers = self._encoder, self._decoder
        for job in [worker.submit(_load, self._folder) for worker in workers]:
            job.future.result()

    def encode(self, rgb: Rgb) -> Embedding:
        """Wait for an image's embedding."""
        return self._encoder.submit(_encode, self._folder, rgb).future.result()

    def predict(self, embedding: Embedding, prompt: Prompt) -> Masks:
        """Wait for a prompt's masks."""
        job = self._decoder.submit(_predict, self._folder, embedding, prompt)
        return job.future.result()

    def close(self) -> None:
        """End the processes. Calls that are waiting raise `Cancelled`."""
        self._encoder.close()
        self._decoder.close()


def download_sam() -> Path:
    """The model's folder, after a download if it is not cached."""
    return fetch(REPOSITORY, _FILES, _is_complete, "Check the connection, and try again.")


def _is_complete(folder: Path) -> bool:
    return all((folder / name).is_file() for name in _FILES)


# The rest runs in the background processes.


@cache
def _segmenter(folder: Path) -> SegmenterBackend:
    from boxwood.backends.sam import load_sam

    return load_sam(folder, threads=max(1, thread_count(None) // 2))  # the rest may be training


def _load(folder: Path) -> None:
    _segmenter(folder)


def _encode(folder: Path, rgb: Rgb) -> Embedding:
    return _segmenter(folder).encode(rgb)


def _predict(folder: Path, embedding: Embedding, prompt: Prompt) -> Masks:
    return _segmenter(folder).predict(embedding, prompt)
