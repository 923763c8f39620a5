"""Spreading work over the machines of a Ray cluster. Ray is imported only once one is named."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from boxwood.errors import OutputError, UsageError
from boxwood.runtime.extras import require_extra

if TYPE_CHECKING:
    from boxwood.cluster.nodes import Cluster


@contextmanager
def connect(address: str | None, device: str | None = None) -> Iterator["Cluster | None"]:
    """Join the cluster at HOST:PORT or "auto", or start a "local" one. None yields None."""
    if address is None:
        yield None
        return
    if device not in (None, "cpu"):
        raise UsageError("A cluster's workers run on CPUs. Leave out --device or --cluster.")
    require_extra("cluster", "--cluster")
    from boxwood.cluster.connection import connection

    with connection(address.strip()) as cluster:
        yield cluster


@contextmanager
def temporary_folder_near(place: Path) -> Iterator[Path]:
    """A temporary folder on the same storage as `place`, so that workers can reach it too."""
    place = place.absolute()
    try:
        near = next(filter(Path.is_dir, [place, *place.parents]))
        scratch = TemporaryDirectory(prefix=".boxwood-", dir=near, ignore_cleanup_errors=True)
    except OSError as error:
        raise OutputError(
            f"{place}: cannot be written ({error.strerror}). Choose another."
        ) from error
    with scratch as name:
        yield Path(name)
