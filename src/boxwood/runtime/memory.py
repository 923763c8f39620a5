"""How much memory there is, and memory that child processes share."""

import ctypes
import mmap
import os
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_CHUNK = 2**20


def total_memory() -> int:
    """The bytes of memory that the machine has, or that its container allows."""
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return 1024 * kilobytes.value
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # the file is absent, or says "max"
            total = min(total, int(Path(path).read_text()))
    return total


class SharedMemory:
    """Memory that the system frees when its last process ends, however that ends.

    That of `multiprocessing` outlives killed processes, and must fit a container's small /dev/shm.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.descriptors: tuple[int, ...] = ()  # that a child must inherit
        self._name = f"boxwood-{uuid.uuid4()}"
        if sys.platform != "win32":
            with tempfile.TemporaryFile() as file:
                for _ in range(0, size, _CHUNK):  # a hole would crash its writer on a full disk
                    file.write(bytes(_CHUNK))
                file.flush()
                self.descriptors = (os.dup(file.fileno()),)

    def map(self) -> mmap.mmap:
        """The bytes, in this process or in a child that was sent this object."""
        if sys.platform == "win32":
            return mmap.mmap(-1, self.size, self._name)
        return mmap.mmap(self.descriptors[0], self.size)

    def close(self) -> None:
        """Let no more children inherit it. Each map lasts while it is referred to."""
        for descriptor in self.descriptors:
            os.close(descriptor)
        self.descriptors = ()
