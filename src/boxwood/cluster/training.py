"""Training one network on several workers, with Ray Train."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from boxwood.cluster import temporary_folder_near
from boxwood.cluster.nodes import Cluster, describe_cause
from boxwood.cluster.ray_adapter import without_sigint_handler
from boxwood.cluster.remote_call import RemoteCall
from boxwood.errors import BoxwoodError, ClusterError
from boxwood.models.context import DistributedContext, Hardware, TrainContext
from boxwood.models.model import Model
from boxwood.models.source import ModelSource
from boxwood.runtime.events import progress
from boxwood.runtime.text import plural
from boxwood.tasks.loading import load_model

log = logging.getLogger(__name__)


def train_on_cluster(
    cluster: Cluster,
    train: Callable[[TrainContext], Model],
    context: TrainContext,
    workers: int | None,
    threads: int | None,
) -> Model:
    """Call `train` on every worker, each with its own rank, and return rank 0's model.

    Args:
        workers: By default one per node, and two where there is one node.
        threads: Cores per worker. By default each node's cores are divided among its workers.
    """
    workers = workers or min(max(len(cluster.nodes), 2), cluster.cores)
    workers_per_node = math.ceil(workers / len(cluster.nodes))
    threads = threads or max(min(cluster.node_cores) // workers_per_node, 1)
    cluster.require_cores(workers, threads)
    log.info("Training on %s with %s each.", plural(workers, "worker"), plural(threads, "core"))
    seconds_left, hardware = context.seconds_left(), Hardware(threads, "cpu")

    with temporary_folder_near(context.checkpoint or Path()) as scratch:
        cluster.require_shared([], scratch.parent)
        result = scratch / "trained.boxwood"

        def work(rank: int) -> list[None]:
            from boxwood.nn.distributed import process_group

            group = DistributedContext(rank, workers)
            with process_group(group, scratch / "rendezvous"):
                own = replace(context, hardware=hardware, distributed=group)
                model = train(own.lasting(seconds_left))
            if rank == 0:
                model.save(result)
            return []

        call = RemoteCall(work)

        def on_worker() -> list[bytes]:
            messages = list(call.run(ray.train.get_context().get_world_rank()))
            list(call.results(messages))  # re-raises any error, so that the other workers stop
            return messages

        trainer = DataParallelTrainer(
            on_worker,
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                resources_per_worker={"CPU": threads},
                placement_strategy="SPREAD",
            ),
            run_config=ray.train.RunConfig(storage_path=str(scratch)),
        )
        with (
            progress("Training on the cluster", None),
            cluster.translating_errors(),
            without_sigint_handler(trainer),
        ):
            try:
                list(call.results(trainer.fit().return_value))
            except ray.train.TrainingFailedError as error:
                raise _translate_failure(error, cluster, context) from error
        model = load_model(ModelSource(result, device="cpu"), context.threads)
        return replace(model, source=None)  # its file is about to be removed


def _translate_failure(error: Exception, cluster: Cluster, context: TrainContext) -> BoxwoodError:
    failures = [*getattr(error, "worker_failures", {}).values(), error]
    if own_errors := [one for one in failures if isinstance(one, BoxwoodError)]:
        return own_errors[0]
    can_resume = context.checkpoint and context.checkpoint.exists()
    return ClusterError(
        f"A worker of the cluster at {cluster.address} failed ({describe_cause(failures[0])}). "
        f"Check the nodes, and run this again{' with --resume' if can_resume else ''}."
    )
