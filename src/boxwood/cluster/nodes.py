"""A Ray cluster that this process has joined, and the ways to run work on it."""

import logging
import os
import pickle
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from boxwood.cluster import temporary_folder_near
from boxwood.cluster.ray_adapter import first_sentence
from boxwood.cluster.remote_call import RemoteCall
from boxwood.errors import BoxwoodError, ClusterError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_RETRIES = 3  # of a task whose worker died
_STARTUP_TIMEOUT = 180  # seconds; Ray would restart a broken worker forever


class Cluster:
    """The live nodes of a cluster that have CPUs."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.nodes = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1]
        self.node_cores = [int(node["Resources"]["CPU"]) for node in self.nodes]
        self.cores = sum(self.node_cores)
        if not self.nodes:
            raise ClusterError(f"The cluster at {address} has no node with a CPU. Add one.")

    def require_cores(self, workers: int, threads: int) -> None:
        """Refuse workers that do not fit, since Ray would wait for larger nodes forever."""
        if sum(cores // threads for cores in self.node_cores) < workers:
            raise UsageError(
                f"The cluster at {self.address} has no room for {workers} x {threads} cores: its "
                f"nodes have {', '.join(map(str, self.node_cores))}. Ask for fewer."
            )

    def require_shared(self, read: Sequence[Path], written: Path | None = None) -> None:
        """Refuse unless every node sees the files `read`, and new files in the folder `written`."""
        with ExitStack() as stack:
            paths = {path: path for path in read}
            if written:
                paths[stack.enter_context(temporary_folder_near(written))] = written
            call = RemoteCall(_missing_paths)
            tasks = []
            for node in self.nodes:
                on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                tasks.append(_submit(call, list(paths), 0, on_node))
            for node, task in zip(self.nodes, tasks, strict=True):
                with self.translating_errors():
                    missing = list(call.results(ray.get(task, timeout=_STARTUP_TIMEOUT)))
                if missing:
                    raise ClusterError(
                        f"{paths[missing[0]]}: is not visible to the node {node['NodeName']}. "
                        "Put it on storage that every node has at the same path."
                    )

    def stream(
        self, work: Callable[[Item], Iterable[Result]], items: Sequence[Item], threads: int
    ) -> Generator[Result, None, None]:
        """Every item's results, in order and exactly once, through Ray Data."""
        import ray.data

        self.require_cores(1, threads)
        call = RemoteCall(work)
        attempts = ray.remote(_AttemptCounter).options(max_restarts=-1).remote()
        count = attempts.count.options(max_task_retries=-1)
        too_many_deaths = ClusterError(
            f"{1 + _RETRIES} workers of the cluster at {self.address} died on the same "
            "files. Give each more memory with a higher --threads, or run without --cluster."
        )

        def run(row: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
            if ray.get(count.remote(row["item"])) > 1 + _RETRIES:
                return iter([{"message": pickle.dumps(too_many_deaths)}])
            return ({"message": message} for message in call.run(pickle.loads(row["item"])))

        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        rows = [{"item": pickle.dumps(item)} for item in items]
        with self.translating_errors():
            dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
            dataset.context.execution_options.preserve_order = True
            dataset.context.enable_progress_bars = False
            # Tasks, not actors: a dead node's actors would hold their work until it came back.
            messages = dataset.flat_map(run, num_cpus=threads)
            yield from call.results(row["message"] for row in messages.iter_rows())

    def map_unordered(
        self, work: Callable[[Item], Result], items: Sequence[Item], threads: int
    ) -> Iterator[tuple[Item, Result | BoxwoodError]]:
        """Yield each item with its result or its error, as they finish."""
        self.require_cores(1, threads)
        call = RemoteCall[Item, Result](lambda item: [work(item)])
        pending = {_submit(call, item, threads, "SPREAD"): item for item in items}
        while pending:
            (task,), _ = ray.wait(list(pending))
            outcome: Result | BoxwoodError
            try:
                with self.translating_errors():
                    (outcome,) = call.results(ray.get(task))
            except BoxwoodError as error:
                outcome = error
            yield pending.pop(task), outcome

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Raise Ray's errors in the block as `ClusterError`."""
        try:
            yield
        except RayError as error:
            raise ClusterError(
                f"The cluster at {self.address} could not do the work ({describe_cause(error)}). "
                "Check that every node has this Boxwood with the same extras, and enough memory."
            ) from error


class _AttemptCounter:
    """Counts the attempts at each item, since Ray Data would retry one forever."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def count(self, item: bytes) -> int:
        """Record an attempt, and return how many there have been."""
        self._counts[hash(item)] += 1
        return self._counts[hash(item)]


def describe_cause(error: BaseException) -> str:
    """The innermost cause as one sentence, without Ray's wrappers and tracebacks."""
    while isinstance(inner := getattr(error, "cause", None) or error.__cause__, BaseException):
        error = inner
    return f"{type(error).__name__}: {first_sentence(str(error))}"


def _submit(call: RemoteCall[Item, Any], item: Item, cores: int, strategy: object) -> Any:
    task = ray.remote(lambda: list(call.run(item)))
    return task.options(num_cpus=cores, max_retries=_RETRIES, scheduling_strategy=strategy).remote()


def _missing_paths(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not os.path.exists(path)]  # noqa: PTH110 - never raises
