"""Spreading work over the machines of a Ray cluster. Ray is imported only once one is named."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from boxwood.errors import UsageError
from boxwood.runtime.extras import require_extra

if TYPE_CHECKING:
    from boxwood.cluster.nodes import Cluster


@contextmanager
def connect(address: str | None, device: str | None = None) -> Iterator["Cluster | None"]:
    """The cluster at HOST:PORT, that which "auto" finds, a new "local" one; or none for None."""
    if address is None:
        yield None
        return
    if device not in (None, "cpu"):
        raise UsageError("A cluster's workers run on CPUs. Leave out --device or --cluster.")
    require_extra("cluster", "--cluster")
    from boxwood.cluster.connection import connection

    with connection(address.strip()) as cluster:
        yield cluster
