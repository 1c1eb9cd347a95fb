"""The schedule's decisions, with its tasks run in this process."""

from contextlib import ExitStack

import pytest
import torch

from fscil_ray.cache.claims import Claims
from fscil_ray.errors import Failure, JobError
from fscil_ray.experiment.base_model import train_base_model
from fscil_ray.experiment.capacity import Capacity
from fscil_ray.experiment.embeddings import embed
from fscil_ray.experiment.sessions import run_sessions
from fscil_ray.hardware import Cards, Node
from fscil_ray.outputs.trial import Trial
from fscil_ray.search.progression import Progression
from fscil_ray.search.pruning import Review, weakness
from fscil_ray.search.schedule import Schedule
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, space, trial_planner, weights_of

ONE_CORE = Node(cpus=1, memory=8e9)
COSINE = {"method.name": "cosine"}


@pytest.fixture
def scheduled(images, cache):
    def schedule(search, nodes, earlier=(), wait=0, **config):
        planner = trial_planner(images, space(search, sampler="grid", config=COSINE | config))
        progression = Progression(planner, list(earlier), planner.space.trials, lambda _: None)
        return Schedule(
            progression, Capacity(lambda: nodes, wait), stack.enter_context(Claims(cache))
        )

    with ExitStack() as stack:
        yield schedule


def started(schedule):
    return list(iter(schedule.start, None))


def names(tasks):
    return [(task.opened.trial.number, *(job.seed for job in task.jobs)) for task in tasks]


def run(schedule, task):
    for job in task.jobs:
        train_base_model(job, Worker(CPU))
        embed(job, job.digests("validation"), CPU)
    schedule.finish(task, [run_sessions(job, "validation") for job in task.jobs])


def test_seeds_fill_the_nodes_and_a_shared_model_is_trained_once(scheduled):
    search = {"train.lr": [0.01, 0.02], "protocol.ways": [1, 2]}
    schedule = scheduled(search, [ONE_CORE] * 8, seeds=2, draws=1)
    first = started(schedule)
    assert names(first) == [(0, 0), (0, 1), (2, 0), (2, 1)]
    for task in first:
        run(schedule, task)
    second = started(schedule)
    assert [task.claim for task in second] == [None] * 4
    for task in second:
        run(schedule, task)
    assert schedule.done and [t.repeats for t in schedule.progression.ended.values()] == [2] * 4

    cached = started(scheduled(search, [ONE_CORE] * 8, seeds=2, draws=1))
    assert names(cached) == [(number, 0, 1) for number in range(4)]


def test_a_second_command_leaves_claimed_models_to_the_first(scheduled):
    ours, theirs = (scheduled({"train.lr": [0.01]}, [ONE_CORE]) for _ in range(2))
    [task] = started(ours)
    assert started(theirs) == [] and not theirs.done
    run(ours, task)
    assert started(theirs)[0].claim is None


def test_a_lost_task_is_tried_again_and_a_failed_seed_ends_its_trial(scheduled):
    schedule = scheduled({"train.lr": [0.01, 0.02, 0.03]}, [ONE_CORE], seeds=2)
    for _ in range(3):
        tasks = started(schedule)
        assert names(tasks) == [(0, 0)]
        schedule.finish(tasks[0], [Failure("node gone", "lost")])
    tasks = started(schedule)
    assert names(tasks) == [(1, 0)]
    schedule.finish(tasks[0], [Failure("diverged")])
    reasons = [trial.error for trial in schedule.progression.ended.values()]
    assert "died 3 times" in reasons[0] and reasons[1] == "diverged"
    with pytest.raises(JobError, match="A disk is full"):
        schedule.finish(started(schedule)[0], [Failure("no space", "disk")])
    assert 2 not in schedule.progression.ended


def test_a_trial_too_large_for_the_memory_fails_alone_without_starting(scheduled):
    schedule = scheduled({"image_size": [128, 16]}, [Node(cpus=1, memory=1e8)])
    assert names(started(schedule)) == [(1, 0)]
    assert "GB of memory; 0.1 GB is available" in schedule.progression.ended[0].error


def test_a_trial_that_outgrows_its_share_of_a_gpu_gets_the_whole_card(scheduled):
    card = Node(cpus=8, memory=64e9, gpus=1, cards=Cards(memory=80e9))
    schedule = scheduled({"train.lr": [1, 2, 3, 4, 5]}, [card], device="cuda")
    tasks = started(schedule)
    assert [task.placement.gpus for task in tasks] == [0.25] * 4
    schedule.finish(tasks[0], [Failure.of(torch.OutOfMemoryError("CUDA out of memory"))])
    for task in tasks[1:]:
        assert started(schedule) == []
        schedule.finish(task, [Failure("weak", "pruned")])
    [again] = started(schedule)
    assert (names([again]), again.placement.gpus) == ([(0, 0)], 1)


def test_a_cluster_that_can_grow_is_shown_one_task_more_than_it_holds(scheduled):
    assert len(started(scheduled({"train.lr": [1, 2, 3, 4]}, [ONE_CORE] * 2, wait=60))) == 3


def test_a_resumed_sweep_retries_failed_trials_and_nothing_else(scheduled):
    earlier = [
        Trial(0, {"train.lr": 1}, 50.0),
        Trial(1, {"train.lr": 2}, error="weak", pruned=True),
        Trial(3, {"train.lr": 4}, error="its node died"),
    ]
    tasks = started(scheduled({"train.lr": [1, 2, 3, 4]}, [ONE_CORE] * 4, earlier))
    assert [(t.opened.trial.number, t.jobs[0].recipe.lr) for t in tasks] == [(3, 4), (2, 3)]


def reading(accuracy, seconds=10, base=4, status=50.0):
    readings = {"0.5": {"accuracy": accuracy, "seconds": seconds}}
    return Trial(0, {"protocol.base_classes": base}, status, readings=readings)


@pytest.mark.parametrize(
    ("trial", "objectives", "pruned"),
    [
        (reading(39), ["accuracy"], True),
        (reading(40), ["accuracy"], False),
        (reading(1, base=6), ["accuracy"], False),
        (reading(39, seconds=12), ["accuracy", "seconds"], True),
        (reading(1, seconds=5), ["accuracy", "seconds"], False),
    ],
)
def test_only_trials_below_the_median_of_their_like_are_pruned(trial, objectives, pruned):
    others = [reading(10), reading(40), reading(90), reading(99, status=None)]
    assert bool(weakness(trial, "0.5", others, objectives, least_rivals=3)) == pruned


@pytest.mark.parametrize("batch_norm", ["batch", "fixed"])
def test_taking_readings_changes_no_weight(images, cache, batch_norm):
    settings = COSINE | {"train.epochs": 4, "train.batch_norm": batch_norm, "train.lr": 1e-4}
    [job] = trial_planner(images, space({"draws": [1]}, config=settings)).jobs({})
    train_base_model(job, Worker(CPU))
    undisturbed, taken = weights_of(job), []
    cache.remove(job.model_name)
    train_base_model(job, Worker(CPU), review=Review([0.25, 0.6], 4, taken.append))
    assert [list(readings) for readings in taken] == [["0.25"], [], ["0.6"]]
    torch.testing.assert_close(weights_of(job), undisturbed, rtol=0, atol=0)
