"""Commands that join a cluster of three nodes. No node shares a cache or sees the driver's disk."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
from ray.cluster_utils import Cluster

import fscil_ray
from fscil_ray.distributed.runtime import QUIET, local_environment
from tests.helpers import TINY, as_arguments, space
from tests.ray.commands import (
    Command,
    assert_same_run,
    descendants,
    private_disk,
    stall_until_a_checkpoint_is_due,
)

NODE = {"num_gpus": 0, "object_store_memory": 200 * 2**20}
EXAMPLE_METHOD = Path(__file__).parents[2] / "docs/centre.py"
QUICK_TO_MISS_A_NODE = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0}


class Lab:
    def __init__(self, folder, home, images):
        self.folder, self.home, self.images = folder, home, images
        self.nodes, self.hosts = [], {"RayTrainWorker": set(), "StoreActor": set()}
        head = NODE | {"num_cpus": 0, "include_dashboard": False}
        with self._environment("head"):
            head["_system_config"] = QUICK_TO_MISS_A_NODE
            self.cluster = Cluster(initialize_head=True, head_node_args=head)

    def _environment(self, name):
        home, cache = str(self.home), str(self.folder / f"cache-{name}")
        return mock.patch.dict(os.environ, QUIET, HOME=home, RAY_TMPDIR=home, FSCIL_CACHE=cache)

    def add(self, count):
        for _ in range(count):
            with self._environment(len(self.nodes)):
                self.nodes.append(self.cluster.add_node(num_cpus=1, **NODE))

    def running(self, title):
        """The nodes with such a worker now."""
        raylets = {n: n.all_processes["raylet"][0].process.pid for n in self.cluster.worker_nodes}
        return [node for node, raylet in raylets.items() if descendants(title, raylet)]

    def look(self):
        """Notes where actors have run. Ray remembers even brief ones, but only their last node."""
        for actor in self.cluster.global_state.actor_table(None).values():
            there = (node for node in self.nodes if node.node_id == actor["Address"]["NodeID"])
            self.hosts.get(actor["ActorClassName"], set()).update(there)

    def kill(self, node):
        workers = descendants("", node.all_processes["raylet"][0].process.pid)
        for worker in workers:
            worker.kill()
        self.cluster.remove_node(node, allow_graceful=False)

    def command(self, *arguments):
        """The images, the cache and the user's method are on a disk that only the driver has."""
        disk = self.folder / "driver"
        images, plugin = map(shlex.quote, map(str, (self.images, EXAMPLE_METHOD)))
        prefix = private_disk(disk, then=f'cp -r {images} "$0/images" && cp {plugin} "$0"')
        environment = {"FSCIL_CACHE": str(disk / "cache"), "FSCIL_PLUGINS": str(disk / "centre.py")}
        arguments = (*arguments, "--address", self.cluster.address)
        return Command(self.folder, *arguments, prefix=prefix, environment=environment)


@pytest.fixture
def lab(tmp_path, images):
    with local_environment() as home:
        lab = Lab(tmp_path, home, images)
        try:
            yield lab
        finally:
            lab.cluster.shutdown()
    assert not list(tmp_path.glob("driver/*")), "a worker wrote to one of the driver's paths"


@pytest.mark.slow
def test_a_sweep_to_s3_spreads_over_the_nodes_and_survives_losing_one(lab, tmp_path, bucket):
    lab.add(3)
    config = {"workers": 2, "method.name": "centre", "train.epochs": 40}
    (tmp_path / "space.yaml").write_text(
        json.dumps(space({"protocol.shots": [2, 3]}, config=config))
    )
    out = bucket("sweeps/friday")
    sweep = lab.command("sweep", "space.yaml", "--data", "driver/images", "--out", out)
    sweep.watch(lambda: list(tmp_path.glob("cache-*/copies/*.arrow"))[1:])  # training has begun
    lab.look()
    first, _ = lab.running("RayTrainWorker")
    lab.kill(first)
    sweep.watch().assert_ended_cleanly()
    lab.look()

    assert len(lab.hosts["RayTrainWorker"]) == 3 and lab.hosts["StoreActor"] - {first}
    assert all(list(tmp_path.glob(f"cache-{n}/copies/*.arrow")) for n in range(3))
    result = fscil_ray.open_sweep(out)
    assert [bool(trial.test) for trial in result.trials] == [True, True]
    assert len({trial.training_seconds for trial in result.trials}) == 1  # one shared model
    names = {child.name for child in result.folder.iterdir()}
    tables = {"trials.parquet", "split.parquet"}
    logs = {"optuna.journal", "ray.log", "curves", "plugins"}
    assert names == {"manifest.json", "best.yaml", *logs, *tables}
    assert len((result.folder / "curves").iterdir()) == 2

    refused = lab.command("run", "driver/images", "--config", result.best_config, "--out", "out",
                          "--workers", 3)  # fmt: skip
    refused.watch().assert_ended_cleanly(2)
    assert "Asked for 3 CPU(s), one a worker; 2 available" in refused.stderr


@pytest.mark.slow
def test_a_run_that_loses_a_node_goes_on_from_its_checkpoint_to_the_same_numbers(lab, tmp_path):
    lab.add(3)
    settings = TINY | {"workers": 2, "method.name": "cosine", "train.epochs": 200}
    arguments = ["run", "driver/images", *as_arguments(settings), "--out"]
    lab.command(*arguments, "calm").watch().assert_ended_cleanly()
    run = lab.command(*arguments, "disturbed")
    checkpoints = Path(f"/proc/{run.process.pid}/cwd/driver/cache/checkpoints")
    run.watch(lambda: run.said(" left"))
    stall_until_a_checkpoint_is_due(descendants("RayTrainWorker"))
    run.watch(lambda: list(checkpoints.glob("*.pt")))
    lab.kill(lab.running("RayTrainWorker")[0])
    run.watch().assert_ended_cleanly()
    assert list(tmp_path.glob("cache-*/copies/*.pt"))
    assert_same_run(tmp_path / "calm", tmp_path / "disturbed")


@pytest.mark.slow
def test_single_worker_trials_move_off_a_lost_node_and_share_their_models(lab, tmp_path):
    lab.add(3)
    search = {"train.lr": [0.01, 0.02, 0.03], "protocol.shots": [2, 3]}
    content = space(search, config={"method.name": "cosine", "train.epochs": 40}, sampler="grid")
    (tmp_path / "space.yaml").write_text(json.dumps(content))
    sweep = lab.command("sweep", "space.yaml", "--data", "driver/images", "--out", "out")
    sweep.watch(lambda: list(tmp_path.glob("cache-*/copies/*.arrow"))[2:])
    lab.kill(lab.nodes[0])
    sweep.watch().assert_ended_cleanly()
    trials = fscil_ray.open_sweep(tmp_path / "out").ranked
    assert len(trials) == 6 and len({trial.training_seconds for trial in trials}) == 3


@pytest.mark.slow
def test_nodes_are_waited_for_only_when_asked_and_only_so_long(lab, tmp_path):
    arguments = ["run", "driver/images", "--out", "out", *as_arguments(TINY)]
    impatient = lab.command(*arguments, "--wait", "2s").watch()
    impatient.assert_ended_cleanly(2)
    assert "0 available" in impatient.stderr and "Waited 2 s" in impatient.stderr
    assert not (tmp_path / "out").exists()

    patient = lab.command(*arguments, "--wait", "5m")
    patient.watch(lambda: patient.said("Waiting up to 300 s"))
    lab.add(1)
    patient.watch().assert_ended_cleanly()

    stranded = lab.command(*arguments[:3], "long", *as_arguments(TINY | {"train.epochs": 10_000}))
    stranded.watch(lambda: stranded.said(" left"))
    lab.kill(lab.nodes[0])
    stranded.watch().assert_ended_cleanly(1)
    assert "The cluster has lost nodes" in stranded.stderr


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() or not shutil.which("ip"), reason="needs root and iproute2")
def test_workers_on_hosts_with_their_own_addresses_train_as_on_one(images, tmp_path):
    arguments = ["run", images, *as_arguments(TINY | {"workers": 2}), "--out"]
    apart = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with local_environment() as home:
        environment = {"HOME": str(home), "RAY_TMPDIR": str(home), **QUIET}
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        prefix = [*apart, str(Path(__file__).with_name("three_hosts.sh"))]
        run = Command(tmp_path, *arguments, "apart", prefix=prefix, environment=environment)
        run.watch().assert_ended_cleanly()
    assert len(list(tmp_path.glob("cache-[23]/copies/*.arrow"))) == 2
    alone = {"FSCIL_CACHE": str(tmp_path / "alone"), "SLURM_CPUS_PER_TASK": "2"}
    Command(tmp_path, *arguments, "together", environment=alone).watch().assert_ended_cleanly()
    assert_same_run(tmp_path / "apart", tmp_path / "together")
