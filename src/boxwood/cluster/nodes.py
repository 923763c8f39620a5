"""A Ray cluster that this process has joined, and the ways to hand it work."""

import logging
import os
import pickle
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from boxwood.cluster.remote_call import RemoteCall
from boxwood.errors import BoxwoodError, ClusterError, OutputError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_RETRIES = 3  # of a task whose worker died
_FIRST_ANSWER = 180  # seconds; Ray restarts without end a worker that cannot start


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self.nodes = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1]
        self.node_cores = [int(node["Resources"]["CPU"]) for node in self.nodes]
        self.cores = sum(self.node_cores)
        if not self.nodes:
            raise ClusterError(f"The cluster at {address} has no node with a CPU. Add one.")

    def require_room(self, workers: int, threads: int) -> None:
        """Ray would wait for larger nodes without end."""
        if sum(cores // threads for cores in self.node_cores) < workers:
            raise UsageError(
                f"The cluster at {self.address} has no room for {workers} x {threads} cores: its "
                f"nodes have {', '.join(map(str, self.node_cores))}. Ask for fewer."
            )

    def require_shared(self, read: Sequence[Path], written: Path | None = None) -> None:
        """Refuse unless each node sees these files, and what is put into the folder `written`."""
        with ExitStack() as stack:
            paths = {path: path for path in read}
            if written:
                paths[stack.enter_context(scratch_near(written))] = written
            errand = RemoteCall(_unseen)
            tasks = [
                _remote(errand, list(paths), 0, NodeAffinitySchedulingStrategy(n["NodeID"], False))
                for n in self.nodes
            ]
            for node, task in zip(self.nodes, tasks, strict=True):
                with self.explaining():
                    unseen = list(errand.results(ray.get(task, timeout=_FIRST_ANSWER)))
                if unseen:
                    raise ClusterError(
                        f"{paths[unseen[0]]}: is not there for the node {node['NodeName']}. "
                        "Put it on storage that every node has at the same path."
                    )

    def stream(
        self, work: Callable[[Item], Iterable[Result]], items: Sequence[Item], threads: int
    ) -> Generator[Result, None, None]:
        """Every item's results, in order and each once, through Ray Data."""
        import ray.data

        self.require_room(1, threads)
        errand, starts = RemoteCall(work), ray.remote(_Starts).options(max_restarts=-1).remote()
        count = starts.count.options(max_task_retries=-1)
        deadly = ClusterError(
            f"{1 + _RETRIES} workers of the cluster at {self.address} died in turn of the files "
            "that come next. Give each more memory, with more --threads, or run without --cluster."
        )

        def run(row: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
            if ray.get(count.remote(row["item"])) > 1 + _RETRIES:
                return iter([{"message": pickle.dumps(deadly)}])
            return ({"message": message} for message in errand.run(pickle.loads(row["item"])))

        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        rows = [{"item": pickle.dumps(item)} for item in items]
        with self.explaining():
            shares = ray.data.from_items(rows, override_num_blocks=len(rows))
            shares.context.execution_options.preserve_order = True
            shares.context.enable_progress_bars = False
            # Tasks, not actors: a dead node's actors would hold their work until it came back.
            messages = shares.flat_map(run, num_cpus=threads)
            yield from errand.results(row["message"] for row in messages.iter_rows())

    def each(
        self, work: Callable[[Item], Result], items: Sequence[Item], threads: int
    ) -> Iterator[tuple[Item, Result | BoxwoodError]]:
        """A task for each item, as they finish. One that fails does not stop the others."""
        self.require_room(1, threads)
        errand = RemoteCall[Item, Result](lambda item: [work(item)])
        waiting = {_remote(errand, item, threads, "SPREAD"): item for item in items}
        while waiting:
            (task,), _ = ray.wait(list(waiting))
            outcome: Result | BoxwoodError
            try:
                with self.explaining():
                    (outcome,) = errand.results(ray.get(task))
            except BoxwoodError as error:
                outcome = error
            yield waiting.pop(task), outcome

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except RayError as error:
            raise ClusterError(
                f"The cluster at {self.address} could not do the work ({cause_of(error)}). "
                "Check that every node has this Boxwood with the same extras, and enough memory."
            ) from error


class _Starts:
    """Ray Data would hand the same work to one worker after another without end."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def count(self, item: bytes) -> int:
        self._counts[hash(item)] += 1
        return self._counts[hash(item)]


def cause_of(error: BaseException) -> str:
    """One sentence, from under Ray's wrappers and tracebacks."""
    while isinstance(inner := getattr(error, "cause", None) or error.__cause__, BaseException):
        error = inner
    text = str(error).strip().partition("\n")[0].partition(". ")[0]
    return f"{type(error).__name__}: {text}"


@contextmanager
def scratch_near(place: Path) -> Iterator[Path]:
    """A temporary folder on the storage that `place` is on, or will be."""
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


def _remote(errand: RemoteCall[Item, Any], item: Item, cores: int, where: object) -> Any:
    task = ray.remote(lambda: list(errand.run(item)))
    return task.options(num_cpus=cores, max_retries=_RETRIES, scheduling_strategy=where).remote()


def _unseen(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not os.path.exists(path)]  # noqa: PTH110 - never raises
