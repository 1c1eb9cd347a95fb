"""The order of a sweep's tasks, with its tasks run in this process."""

from contextlib import ExitStack

import pytest
import torch

from fscil_ray.errors import Failure, JobError
from fscil_ray.pipeline.base_model import train_base_model
from fscil_ray.pipeline.capacity import Capacity
from fscil_ray.pipeline.order import Order, Task
from fscil_ray.pipeline.readings import Reader
from fscil_ray.pipeline.sessions import open_store, run_sessions, use_device
from fscil_ray.search.lifecycle import TrialLifecycle
from fscil_ray.search.pruning import weakness
from fscil_ray.search.space import Pruning
from fscil_ray.search.study import Study
from fscil_ray.storage.cache.claims import Claims
from fscil_ray.storage.trial import Trial
from fscil_ray.training.hardware import Cards, Node
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, plan, space, trial_planner, weights_of

ONE_CORE = Node(cpus=1, memory=8e9)
COSINE = {"method.name": "cosine"}


@pytest.fixture
def ordered(cache):
    with ExitStack() as stack:
        yield lambda nodes, wait=0: Order(
            Capacity(lambda: nodes, wait), stack.enter_context(Claims(cache))
        )


@pytest.fixture
def searching(images, ordered):
    def search(searched, nodes, earlier=(), wait=0, pruning=None, **config):
        content = space(searched, sampler="grid", config=COSINE | config, pruning=pruning)
        planner = trial_planner(images, content)
        study, total = Study(planner.space, earlier), planner.space.trials
        return TrialLifecycle(planner, study, ordered(nodes, wait), total, lambda _: None)

    return search


def started(search):
    return list(iter(search.start, None))


def names(tasks):
    return [task.name.removeprefix("Trial ") for task in tasks]


def run(search, task):
    train_base_model(task.job, Worker(CPU))
    use_device(task.job, CPU, role="validation")
    search.order.finish(task, run_sessions(task.job, "validation"))


def test_seeds_fill_the_nodes_and_a_shared_model_is_trained_once(searching):
    searched = {"train.lr": [0.01, 0.02], "protocol.ways": [1, 2]}
    search = searching(searched, [ONE_CORE] * 8, seeds=2, draws=1)
    first = started(search)
    assert names(first) == ["0.0", "0.1", "2.0", "2.1"]
    for task in first:
        run(search, task)
    second = started(search)
    assert [task.claims for task in second] == [[]] * 4
    for task in second:
        run(search, task)
    assert search.done and [trial.repeats for trial in search.ended.values()] == [2] * 4


def test_trials_that_share_a_base_model_train_their_sessions_side_by_side(searching):
    rates = {"method.session_lr": [1e-5, 1e-4, 1e-3, 1e-2]}
    search = searching(rates, [ONE_CORE] * 8, **{"method.name": "finetune"})
    [first] = started(search)
    train_base_model(first.job, Worker(CPU))  # it now goes on to its sessions
    assert names(started(search)) == ["1", "2", "3"]
    assert len({key for task in search.order.running for key in task.claims}) == 4


def test_a_second_command_leaves_claimed_models_to_the_first(searching):
    ours, theirs = (searching({"train.lr": [0.01]}, [ONE_CORE]) for _ in range(2))
    [task] = started(ours)
    assert started(theirs) == [] and not theirs.done
    run(ours, task)
    assert started(theirs)[0].claims == []


def test_after_a_training_on_two_workers_the_rest_takes_one_and_waits_its_turn(images, ordered):
    order = ordered([ONE_CORE] * 2)
    jobs = plan(images, COSINE | {"workers": 2, "seeds": 2})
    order.add([Task(job, "test", str(job.seed)) for job in jobs], models=2)
    for seed in "01":
        [task] = started(order)
        assert (task.name, task.placement.workers) == (seed, 2)
        train_base_model(task.job, Worker(CPU))
        order.finish(task, None)
    assert [task.placement.workers for task in started(order)] == [1, 1]


def test_a_lost_task_is_tried_again_and_a_failed_seed_ends_its_trial(searching):
    search = searching({"train.lr": [0.01, 0.02, 0.03]}, [ONE_CORE], seeds=2)
    for _ in range(3):
        tasks = started(search)
        assert names(tasks) == ["0.0"]
        search.order.finish(tasks[0], Failure("node gone", "lost"))
    tasks = started(search)
    assert names(tasks) == ["1.0"]
    search.order.finish(tasks[0], Failure("diverged"))
    reasons = [trial.error for trial in search.ended.values()]
    assert "died 3 times" in reasons[0] and reasons[1] == "diverged"
    with pytest.raises(JobError, match="A disk is full"):
        search.order.finish(started(search)[0], Failure("no space", "disk"))
    assert 2 not in search.ended


def test_a_trial_too_large_for_the_memory_fails_alone_without_starting(searching):
    search = searching({"image_size": [128, 16]}, [Node(cpus=1, memory=1e8)])
    assert names(started(search)) == ["1"]
    assert "GB of memory; 0.1 GB is available" in search.ended[0].error


def test_a_trial_that_outgrows_its_share_of_a_gpu_gets_the_whole_card(searching):
    card = Node(cpus=8, memory=64e9, gpus=1, cards=Cards(memory=80e9))
    search = searching({"train.lr": [1, 2, 3, 4, 5]}, [card], device="cuda")
    tasks = started(search)
    assert [task.placement.gpus for task in tasks] == [0.25] * 4
    search.order.finish(tasks[0], Failure.of(torch.OutOfMemoryError("CUDA out of memory")))
    for task in tasks[1:]:
        assert started(search) == []
        search.order.finish(task, Failure("weak", "pruned"))
    [again] = started(search)
    assert (names([again]), again.placement.gpus) == (["0"], 1)


def test_a_cluster_that_can_grow_is_shown_one_task_more_than_it_holds(searching):
    assert len(started(searching({"train.lr": [1, 2, 3, 4]}, [ONE_CORE] * 2, wait=60))) == 3


def test_a_resumed_sweep_retries_failed_trials_and_nothing_else(searching):
    earlier = [
        Trial(0, {"train.lr": 1}, 50.0),
        Trial(1, {"train.lr": 2}, error="weak", pruned=True),
        Trial(3, {"train.lr": 4}, error="its node died"),
    ]
    tasks = started(searching({"train.lr": [1, 2, 3, 4]}, [ONE_CORE] * 4, earlier))
    assert [(task.name, task.job.recipe.lr) for task in tasks] == [("Trial 3", 4), ("Trial 2", 3)]


def test_a_running_trial_is_a_rival_and_a_verdict_stops_every_seed(searching):
    config = {"seeds": 2, "train.epochs": 4, "pruning": {"at": [0.5], "rivals": 1}}
    search = searching({"train.lr": [1, 2]}, [ONE_CORE] * 4, **config)
    strong, _, weak, its_other_seed = started(search)
    assert not search.judge(strong, {"epoch": 2, "validation": {"class_mean_accuracy": 60}})
    assert not search.judge(its_other_seed, {"epoch": 1})
    reason = search.judge(weak, {"epoch": 2, "validation": {"class_mean_accuracy": 40}})
    assert reason.startswith("40.0 after 50%")
    assert search.judge(its_other_seed, {"epoch": 2}) == reason


def reading(number, accuracy, seconds=10, base=4, **fields):
    readings = {"0.5": {"accuracy": accuracy, "seconds": seconds}}
    return Trial(number, {"protocol.base_classes": base}, readings=readings, **fields)


@pytest.mark.parametrize(
    ("trial", "objectives", "keep", "pruned"),
    [
        (reading(9, 39), ["accuracy"], 0.5, True),
        (reading(9, 40), ["accuracy"], 0.5, False),
        (reading(9, 64), ["accuracy"], 0.25, True),
        (reading(9, 65), ["accuracy"], 0.25, False),
        (reading(9, 1, base=6), ["accuracy"], 0.5, False),
        (reading(9, 39, seconds=12), ["accuracy", "seconds"], 0.5, True),
        (reading(9, 1, seconds=5), ["accuracy", "seconds"], 0.5, False),
    ],
)
def test_only_trials_outside_the_kept_share_of_their_like_are_pruned(
    trial, objectives, keep, pruned
):
    others = [reading(0, 10, pruned=True), reading(1, 40, objective=50.0), reading(2, 90)]
    assert bool(weakness(trial, "0.5", others, objectives, Pruning(keep=keep, rivals=3))) == pruned


@pytest.mark.parametrize("batch_norm", ["batch", "fixed"])
def test_taking_readings_changes_no_weight(images, cache, batch_norm):
    settings = COSINE | {"train.epochs": 4, "train.batch_norm": batch_norm, "train.lr": 1e-4}
    [job] = trial_planner(images, space({"draws": [1]}, config=settings)).jobs({})
    train_base_model(job, Worker(CPU))
    undisturbed, taken, reader = weights_of(job), [], Reader([0.25, 0.6], 4)
    cache.remove(job.model_name)
    train_base_model(job, Worker(CPU), review=lambda *at: taken.append(reader.between_epochs(*at)))
    assert ["validation" in reading for reading in taken] == [True, False, True]
    torch.testing.assert_close(weights_of(job), undisturbed, rtol=0, atol=0)


def test_a_store_takes_a_repeated_session_as_done_and_refuses_a_gap(images):
    [job] = plan(images, {"method.name": "frozen"})
    use_device(job, CPU, role="test")
    store = open_store(job, "test")
    with pytest.raises(ValueError, match="out of turn"):
        store.add_session(0, 1)
    for step in store.steps:
        with pytest.raises(ValueError, match="not had all"):
            store.score()
        store.add_session(*step)
        store.add_session(*step)
    assert store.score().metrics == run_sessions(job, "test").metrics


@pytest.mark.parametrize(("rivals_rate", "pruned"), [(0.01, False), (0.05, True), (1, True)])
def test_a_trial_is_not_pruned_for_trailing_those_with_a_much_lower_rate(rivals_rate, pruned):
    def read(number, rate, accuracy):
        return Trial(number, {"train.lr": rate}, readings={"0.5": {"accuracy": accuracy}})

    others = [read(number, rivals_rate, 60) for number in (1, 2, 3)]
    assert bool(weakness(read(0, 0.1, 40), "0.5", others, ["accuracy"], Pruning())) == pruned
