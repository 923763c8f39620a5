"""Running a detector over files on a cluster."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from boxwood.machine.progress import track
from boxwood.media.inputs import InputPicture
from boxwood.media.sources import is_video
from boxwood.workflows.cluster import connected
from boxwood.workflows.loading import BUILT_IN, ModelSource
from boxwood.workflows.running import Result, Run

if TYPE_CHECKING:
    from boxwood.workflows.cluster.nodes import Cluster

_LONGEST_SHARE = 64  # pictures of one task: what a lost worker costs
_SHARES_A_WORKER = 8  # at least, so that all finish together


@dataclass(frozen=True, slots=True)
class Remote:
    """A detector that each worker of a cluster opens for itself."""

    cluster: "Cluster"
    source: ModelSource
    threads: int  # of each worker

    def over_files(self, run: Run, files: list[InputPicture]) -> Generator[Result, None, None]:
        """What `run.over_files` gives, in the same order."""
        if not files:
            return
        model = [path for path in self.source.files if path not in BUILT_IN.values()]
        some = [one.path for one in (files[0], files[-1]) if one.path.exists()]
        self.cluster.need_shared([*model, *some], run.drawings)
        size = len(files) * self.threads // (_SHARES_A_WORKER * self.cluster.cores)
        shares = list(_shares(files, min(max(size, 1), _LONGEST_SHARE)))
        work = _Work(self.source, self.threads, run.threshold, run.frames, run.drawings)
        total = None if any(is_video(one.path) for one in files) else len(files)
        with closing(self.cluster.stream(work, shares, self.threads)) as results:
            yield from track(results, "Detecting", total)


@contextmanager
def remotely(
    source: ModelSource, address: str | None, threads: int | None
) -> Iterator[Remote | None]:
    with connected(address, source.device) as cluster:
        yield Remote(cluster, replace(source, device="cpu"), threads or 1) if cluster else None


@dataclass(frozen=True)
class _Work:
    source: ModelSource
    threads: int
    threshold: float | None
    frames: range
    drawings: Path | None

    def __call__(self, files: list[InputPicture]) -> Iterator[Result]:
        return self._run.over_files(files)

    @cached_property
    def _run(self) -> Run:
        return Run(self.source.detector(self.threads), self.threshold, self.frames, self.drawings)


def _shares(files: list[InputPicture], size: int) -> Iterator[list[InputPicture]]:
    """Runs of pictures; a video is one share, since its frames are counted from its start."""
    for are_videos, group in groupby(files, lambda one: is_video(one.path)):
        run, step = list(group), 1 if are_videos else size
        yield from (run[start : start + step] for start in range(0, len(run), step))
