"""Commands with --cluster, against a real cluster of two nodes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from generated import QUICK, as_options, write_shapes
from two_nodes import skip_reason, two_nodes
from videos import write_scenes

import boxwood

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if reason := skip_reason():
        pytest.skip(reason)
    with two_nodes(tmp_path_factory.mktemp("home")) as nodes:
        yield nodes


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def finish(process, status=0):
    try:
        out, log = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, log
    assert "Traceback" not in log
    return out, log


def test_detect_gives_the_same_although_a_worker_is_killed(cluster, model_file, run):
    images = write_shapes(Path("many"), train=130) / "images" / "train"
    (images / "5-broken.png").write_text("not an image")
    write_scenes(Path("clip.mp4"), 6)
    shutil.copy(images / "0.png", "trap.png")
    inputs = [images / "1*.png", "trap.png", "clip.mp4", images]
    detect = ["detect", *inputs, "--model", model_file, "--json"]
    summary = run(*detect, "--out", "here.jsonl", "--draw", "here", status=1).stdout

    # Whoever opens this image waits there, in the middle of its shard, until it is killed.
    Path("trap.png").rename("real.png")
    os.mkfifo("trap.png")
    process = cluster.boxwood(*detect, "--out", "there.jsonl", "--draw", "there")
    while process.poll() is None and len(list(Path("there").rglob("[!.]*.png"))) < 100:
        time.sleep(0.1)
    workers = list(cluster.workers("ray::FlatMap"))
    Path("real.png").replace("trap.png")
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
    out, log = finish(process, status=1)

    assert workers
    assert out == summary
    assert Path("there.jsonl").read_text() == Path("here.jsonl").read_text()
    assert len(Path("there.jsonl").read_text().splitlines()) == 130 + 1 + 6
    assert log.count("5-broken.png") == 1
    here, there = (
        {f.name: f.read_bytes() for f in Path(d).rglob("[!.]*.png")} for d in ("here", "there")
    )
    assert here == there


def test_work_that_kills_every_worker_is_given_up(cluster):
    program = """if True:
        import os, sys
        from boxwood.errors import ClusterError
        from boxwood.cluster import connect

        with connect(sys.argv[1]) as cluster:
            try:
                for result in cluster.stream(lambda n: os._exit(1) if n else [n], [0, 1], 1):
                    print(result)
            except ClusterError as error:
                print(error)
    """
    out, _ = finish(cluster.start(sys.executable, "-c", program, cluster.address))
    assert out.startswith("0\n4 workers of the cluster")


def test_label_gives_the_same(cluster, model_file, shapes, run):
    label = ["label", shapes / "images", "--model", model_file, "--out"]
    run(*label, "here")
    finish(cluster.boxwood(*label, "there"))
    assert Path("there/annotations.xml").read_text() == Path("here/annotations.xml").read_text()


def test_compare_goes_on_when_one_task_fails(cluster, shapes):
    methods = ["--methods", "acf,hog-svm,ssd", "--set", "ssd.backbone=none-such"]
    command = cluster.boxwood("compare", shapes, *methods, *as_options(QUICK["acf"]), "--json")
    result = json.loads(finish(command, status=1)[0])
    assert result["methods"].keys() == {"acf", "hog-svm"}
    assert "none-such" in result["failures"]["ssd"]
    assert result["val"]["scores"]["acf"]["ap50"] > 0.9


def test_two_workers_train_one_network(cluster, shapes):
    how = ["--method", "anchor-free", *as_options(QUICK["anchor-free"]), "--threads", "1"]
    out, _ = finish(cluster.boxwood("train", shapes, *how, "--out", "two.boxwood", "--json"))
    training = json.loads(out)["training"]
    assert (training["workers"], training["steps"]) == (2, QUICK["anchor-free"]["steps"])
    assert boxwood.evaluate(boxwood.load("two.boxwood"), shapes).ap50 > 0.5
    assert os.listdir() == ["two.boxwood"]  # noqa: PTH208


def test_workers_can_read_a_start_model_that_is_in_memory(cluster, shapes):
    """The driver's temporary folder is one that the workers cannot see."""
    program = """if True:
        import json, sys, boxwood
        from boxwood.errors import NothingLearntError
        data, address, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])

        def train(**options):
            try:
                return boxwood.train(data, "anchor-free", threads=1, **settings, **options)
            except NothingLearntError as error:  # two steps are too few to learn in
                return error.model

        print(train(start=train(), cluster=address).card.training["workers"])
    """
    Path("private").mkdir()
    hide = 'mount -t tmpfs none private && TMPDIR="$PWD/private" exec "$@"'
    driver = ["unshare", "--mount", "sh", "-c", hide, "sh", sys.executable, "-c", program]
    settings = json.dumps(QUICK["anchor-free"] | {"steps": 2})
    out, _ = finish(cluster.start(*driver, shapes, cluster.address, settings))
    assert out.split() == ["2"]
    assert os.listdir() == ["private"]  # noqa: PTH208


def test_workers_step_as_one_with_the_whole_batch_would(cluster):
    """The oracle is plain PyTorch. Only the second worker uses `rare`."""
    program = """if True:
        import sys, pathlib, torch
        from boxwood.models.context import DistributedContext
        from boxwood.nn.distributed import all_reduce_mean, data_parallel_loss, process_group

        group = DistributedContext(int(sys.argv[1]), 2)
        torch.manual_seed(0)
        model = torch.nn.ModuleDict({n: torch.nn.Linear(3, 2) for n in ("idle", "usual", "rare")})
        x = torch.randn(2, 4, 3)

        def loss(rank, _):
            hidden = model.usual(x[rank])
            if rank == 0:
                return {"loss": hidden.square().mean()}
            return {"loss": model.rare(hidden[:, :1] * x[1]).sum()}

        model.loss = loss
        mean = (loss(0, None)["loss"] + loss(1, None)["loss"]) / 2
        whole = torch.autograd.grad(mean, [*model.parameters()], allow_unused=True)
        with process_group(group, pathlib.Path("rendezvous")):
            parallel_loss = data_parallel_loss(group, model)
            sum(parallel_loss(group.rank, None).values()).backward()
            assert all_reduce_mean(group, 10 * group.rank) == 5
        torch.testing.assert_close([one.grad for one in model.parameters()], [*whole])
    """
    for worker in [cluster.start(sys.executable, "-c", program, rank) for rank in range(2)]:
        finish(worker)


def test_storage_that_the_nodes_lack_is_named(cluster, model_file, shapes):
    Path("private").mkdir()
    hide = f'mount -t tmpfs none private && cp "{shapes}/images/test/0.png" private && exec "$@"'
    detect = ["-m", "boxwood", "detect", "private", "--model", model_file]
    alone = ["unshare", "--mount", "sh", "-c", hide, "sh", sys.executable]
    _, log = finish(cluster.start(*alone, *detect, "--cluster", cluster.address), status=1)
    assert "private/0.png: is not visible to the node" in log


def test_a_cluster_that_cannot_be_reached_is_named(cluster, shapes):
    _, log = finish(cluster.boxwood("detect", shapes, address="127.0.0.1:1"), status=1)
    assert "The cluster at 127.0.0.1:1 cannot be reached" in log


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_cluster_stays_on_loopback_by_itself(cluster, shapes):
    """Without the settings that guard the other tests; the namespace still does."""
    bare = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "GLOO_"))}
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-etrace=connect,bind,sendto", "-ocalls"]
    train = ["-m", "boxwood", "train", shapes, *as_options(QUICK["anchor-free"] | {"steps": 60})]
    finish(cluster.start(*trace, sys.executable, *train, "--cluster", "local", env=bare))
    calls = re.findall(
        r'(\w+)\(.*(?:inet_addr\(|inet_pton\(AF_INET6, )"(.+?)"', Path("calls").read_text()
    )
    assert ("connect", "127.0.0.1") in calls
    assert {address for _, address in calls} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.parametrize("address", ["head", "ray://head:10001", "head:99999", "-x:1 y"])
def test_an_invalid_address_is_refused(run, shapes, address):
    assert "HOST:PORT" in run("detect", shapes, f"--cluster={address}", status=2).stderr


def test_ray_is_not_imported_without_the_option(shapes, model_file):
    program = """if True:
        import sys
        from boxwood.cli import app
        data, model = sys.argv[1:]
        app(["detect", data, "--model", model], standalone_mode=False)
        app(["label", data, "--model", model, "--out", "out"], standalone_mode=False)
        import boxwood.api.compare, boxwood.api.train
        print("ray" in sys.modules, "torch" in sys.modules)
    """
    out = subprocess.check_output([sys.executable, "-c", program, shapes, model_file], text=True)
    assert out.splitlines()[-1] == "False False"
