import sys

import pytest
import torch

from fscil_ray.distributed import resource_limits
from fscil_ray.distributed.machine import this_machine
from fscil_ray.errors import Failure, JobError, UserError
from fscil_ray.pipeline import memory
from fscil_ray.pipeline.capacity import Capacity
from fscil_ray.pipeline.placement import place
from fscil_ray.training.hardware import Cards, Node
from tests.helpers import plan

AMPLE = 1e12


@pytest.mark.parametrize(
    ("workers", "cpus", "gpus", "expected"),
    [
        (1, [2], [0], (0, 2, 1)),
        (2, [2], [0], (0, 1, 1)),
        (2, [64], [0], (0, 8, 4)),
        (2, [0, 3, 3], [0, 0, 0], (0, 3, 1)),
        (2, [16, 16], [4, 4], (1, 1, 4)),
        (3, [0, 16, 2], [0, 4, 4], (1, 1, 2)),
    ],
)
def test_workers_are_fitted_to_the_nodes(images, workers, cpus, gpus, expected):
    nodes = [Node(cores, AMPLE, n, Cards(memory=80e9)) for cores, n in zip(cpus, gpus, strict=True)]
    placement = place(plan(images, {"workers": workers, "device": "auto"})[0], nodes, models=99)
    assert (placement.gpus, placement.threads, placement.groups(nodes)) == expected


@pytest.mark.parametrize(
    ("settings", "cpus", "card", "models", "share"),
    [
        ({}, 16, 80e9, 50, 0.25),
        ({}, 16, 80e9, 4, 0.5),
        ({}, 16, 80e9, 2, 1),
        ({}, 4, 80e9, 50, 0.5),
        ({}, 16, 12e9, 50, 0.5),
        ({}, 16, 6e9, 50, 1),
        ({"share_gpus": False}, 16, 80e9, 50, 1),
        ({"image_size": 512, "train.batch_size": 12}, 16, 80e9, 50, 1),
    ],
)
def test_two_gpus_are_shared_as_memory_cores_and_demand_allow(
    images, settings, cpus, card, models, share
):
    [job] = plan(images, settings | {"device": "cuda"})
    assert place(job, [Node(cpus, AMPLE, 2, Cards(memory=card))], models).gpus == share


def test_resources_that_are_lacking_are_refused(images):
    with pytest.raises(UserError, match=r"3 CPU.*2 available.*--workers 2"):
        place(plan(images, {"workers": 3})[0], [Node(2, AMPLE)])
    with pytest.raises(UserError, match=r"1 GPU.*0 available.*device=cpu"):
        place(plan(images, {"device": "cuda"})[0], [Node(2, AMPLE)])


def test_a_step_too_large_for_the_memory_is_refused_with_a_batch_that_fits(images):
    # ResNet-20 at 32 pixels keeps 19 convolution outputs and 19 activations: 1.5 MB an image.
    [job] = plan(images, {"method": "cosine", "image_size": 32, "train.batch_size": 20})
    with pytest.raises(UserError, match=r"train\.batch_size=7$"):
        place(job, [Node(64, 20e6)])
    nodes = [Node(64, 120e6)]
    assert place(job, nodes).groups(nodes) == 2


def test_a_failed_allocation_is_named_as_such():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert Failure.of(caught.value).kind == "memory"


def test_lost_nodes_change_no_jobs_threads_and_are_not_waited_for_for_ever(images, monkeypatch):
    clock, nodes = [1000.0], [Node(2, AMPLE)] * 2
    monkeypatch.setattr("fscil_ray.pipeline.capacity.time.monotonic", lambda: clock[0])
    capacity, [job] = Capacity(lambda: list(nodes)), plan(images, {"workers": 2})
    nodes.pop()
    clock[0] += 5
    placement = capacity.place(job)
    assert placement.threads == 2
    capacity.insist_on([placement])
    clock[0] += 21
    with pytest.raises(JobError, match=r"2 CPU\(s\) and 0 GPU\(s\) on 1 node\(s\) available"):
        capacity.insist_on([placement])


def test_a_slurm_job_takes_only_what_it_was_granted(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "512")
    machine = this_machine()
    assert (machine.cpus, machine.memory) == (1, 2**29)


CGROUPS_V2 = {
    "cpu.max": "150000 100000",
    "memory.max": "1000",
    "memory.current": "700",
    "memory.stat": "anon 400\nactive_file 100\ninactive_file 200",
}
CGROUPS_V1 = {
    "cpu/cpu.cfs_quota_us": "50000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "1000",
    "memory/memory.usage_in_bytes": "700",
    "memory/memory.stat": "active_file 1\ntotal_active_file 100\ntotal_inactive_file 200",
}


def machine_under(cgroup_files, folder, monkeypatch):
    for name, content in cgroup_files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    monkeypatch.setattr(resource_limits, "CGROUP", folder)
    return this_machine()


@pytest.mark.parametrize("files", [CGROUPS_V2, CGROUPS_V1])
def test_a_container_takes_only_its_quota(files, tmp_path, monkeypatch):
    machine = machine_under(files, tmp_path, monkeypatch)
    assert (machine.cpus, machine.memory) == (1, 600)


def test_a_container_without_limits_has_the_machine(tmp_path, monkeypatch):
    whole = machine_under({}, tmp_path, monkeypatch)
    unlimited = CGROUPS_V2 | {"cpu.max": "max 100000", "memory.max": "max"}
    machine = machine_under(unlimited, tmp_path, monkeypatch)
    assert machine.cpus == whole.cpus and machine.memory == pytest.approx(whole.memory, rel=0.5)


def test_a_later_command_reads_the_estimate_of_memory_from_the_cache(images, monkeypatch):
    [job], [other_rate] = plan(images), plan(images, {"train.lr": 0.5})
    monkeypatch.setattr(memory, "_known", {})
    needs = memory.stage_needs(job)
    monkeypatch.setattr(memory, "_known", {})
    monkeypatch.setitem(sys.modules, "timm", None)  # so that no network can be built
    assert memory.stage_needs(other_rate) == needs and needs[0].activations > 0
