"""Files from the Hugging Face hub, through its cache."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from boxwood.errors import ModelError

log = logging.getLogger(__name__)


def fetch(
    repository: str, patterns: list[str], is_whole: Callable[[Path], bool], or_else: str
) -> Path:
    """The folder that holds a repository's files. The network is used only if they are not cached.

    Args:
        patterns: The files to take. Nothing else is downloaded.
        is_whole: Whether a folder has what is needed, which an interrupted download has not.
        or_else: The remedy, should the download fail.
    """
    import huggingface_hub.constants
    from huggingface_hub import snapshot_download

    if cached := find_cached(repository, patterns, is_whole):
        return cached
    announce(repository)
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # if it was imported before boxwood
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:  # the client lets its HTTP library's own errors through
        raise ModelError(
            f"{repository} cannot be downloaded ({type(error).__name__}). {or_else}"
        ) from error


def find_cached(
    repository: str, patterns: list[str], is_whole: Callable[[Path], bool]
) -> Path | None:
    """The folder that `fetch` would give without the network, if there is one."""
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        cached = Path(snapshot_download(repository, allow_patterns=patterns, local_files_only=True))
        if is_whole(cached):
            return cached
    return None


def announce(repository: str) -> None:
    """Tell the user of a download, before it starts."""
    log.info("Downloading %s from Hugging Face.", repository)


@contextmanager
def offline() -> Iterator[None]:
    """Prevent the Hugging Face client from making any request within the block."""
    from huggingface_hub import constants

    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
