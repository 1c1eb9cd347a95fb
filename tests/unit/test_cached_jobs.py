import sys
from dataclasses import replace

import pytest
import torch

import fscil_ray
from fscil_ray.errors import Failure
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.pipeline import cached_jobs
from fscil_ray.pipeline.cached_jobs import CachedJobs, needs_workers
from fscil_ray.pipeline.capacity import Capacity
from fscil_ray.pipeline.order import Task
from fscil_ray.pipeline.sessions import Outcome, use_device
from fscil_ray.training.hardware import Node
from tests.helpers import CPU, TINY, plan

FROZEN = {"method.name": "frozen", "seeds": 3}


@pytest.fixture
def tasks(images):
    jobs = plan(images, FROZEN)
    assert all(map(needs_workers, jobs))
    for job in jobs:
        use_device(job, CPU, role="test")
    assert not any(map(needs_workers, jobs))
    return [Task(job, "test", job.label) for job in jobs]


def handed_on(tasks, cpus=2):
    handed = []
    CachedJobs(Capacity(lambda: [Node(cpus, 1e12)]), tasks[0].job.cache, handed.extend).run(tasks)
    return handed


def test_scoring_leaves_the_callers_threads_and_random_state_alone(tasks):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    assert handed_on(tasks) == []
    assert all(isinstance(task.result, Outcome) for task in tasks)
    assert torch.get_num_threads() == threads and torch.get_rng_state().equal(state)


def test_slow_sessions_go_to_workers_only_where_several_fit(tasks, monkeypatch):
    monkeypatch.setattr(cached_jobs, "START_SECONDS", 0)
    assert handed_on(tasks, cpus=16) == tasks[1:]
    assert handed_on(tasks, cpus=8) == []


def test_a_job_whose_embeddings_have_gone_is_handed_on_unclaimed(tasks, cache):
    [shard] = cache.root.glob(f"embeddings/{tasks[1].job.model_key}*/*")
    shard.unlink()
    assert handed_on(tasks) == tasks[1:]
    assert tasks[1].claims == [] and tasks[1].result is None


def test_a_heavy_head_is_worth_a_gpus_worker(images):
    [job] = plan(images, {"method.name": "fecam"})
    use_device(job := replace(job, recipe=None), CPU, role="test")
    assert not needs_workers(job) and needs_workers(replace(job, on_gpu=True))


def test_a_breakpoint_in_a_head_is_a_failure(tasks, monkeypatch):
    monkeypatch.setattr(PrototypeHead, "learn", lambda *_: sys.breakpointhook())
    assert handed_on(tasks) == []
    assert isinstance(tasks[0].result, Failure) and "--debug" in tasks[0].result.reason


def test_a_cached_model_fails_alone_and_prints_to_the_log(images, tmp_path, monkeypatch, capsys):
    fscil_ray.run(images, tmp_path / "first", settings=TINY | FROZEN, debug=True)
    learn, calls = PrototypeHead.learn, []

    def fail_at_first(*arguments):
        calls.append(print("learning"))
        return learn(*arguments) if len(calls) > 1 else 1 / 0

    monkeypatch.setattr(PrototypeHead, "learn", fail_at_first)
    with pytest.raises(fscil_ray.JobError, match=r"(?s)1 of 3 .*seed 0: ZeroDivisionError"):
        fscil_ray.run(images, tmp_path / "out", settings=TINY | FROZEN, quiet=True)
    assert set(fscil_ray.open_run(tmp_path / "out").results["seed"].to_pylist()) == {1, 2}
    log = (tmp_path / "out/ray.log").read_text()
    assert "Traceback" in log and "learning" in log and capsys.readouterr().out == ""
