import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image

from fscil_ray.common.progress import ProgressBoard, RunningTasks
from fscil_ray.errors import JobError
from fscil_ray.methods.fgde import Fgde
from fscil_ray.pipeline.base_model import train_base_model, training_history
from fscil_ray.pipeline.embeddings import embed, unembedded
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.training import loop
from fscil_ray.training.checkpoints import Checkpoint
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.step import Step
from fscil_ray.training.training_set import Resident
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, plan, weights_of


def trained(job, cache_root=None):
    if cache_root:
        shutil.copytree(job.cache.root / "packs", cache_root / "packs")
        job = replace(job, cache=Cache(cache_root))
    train_base_model(job, Worker(CPU))
    return weights_of(job)


def test_the_seed_alone_decides_the_weights(images, tmp_path):
    first, second = plan(images, {"seeds": 2})
    weights = trained(first)
    torch.manual_seed(123)
    torch.testing.assert_close(trained(first, tmp_path / "empty"), weights, rtol=0, atol=0)
    assert not trained(second)["stem.0.weight"].equal(weights["stem.0.weight"])


def test_an_interrupted_training_resumes_to_the_same_weights(images, tmp_path, monkeypatch):
    [job] = plan(images, {"train.epochs": 3})
    expected = trained(job, tmp_path / "undisturbed")
    real_step, steps = Step.__call__, []

    def interrupted_in_the_last_epoch(*arguments, **keywords):
        steps.append(1)
        if len(steps) == 8:
            raise KeyboardInterrupt
        return real_step(*arguments, **keywords)

    monkeypatch.setattr(Step, "__call__", interrupted_in_the_last_epoch)
    monkeypatch.setattr(Checkpoint, "is_due", lambda _, is_last: not is_last)
    with pytest.raises(KeyboardInterrupt):
        trained(job)
    torch.testing.assert_close(trained(job), expected, rtol=0, atol=0)
    assert len(steps) == 8 + 3
    assert not list(job.cache.root.glob("checkpoints/*"))


def test_training_learns(images):
    [job] = plan(images, {"method": "cosine", "train.epochs": 15, "method.least_area": 0.5})
    trained(job)
    first, *_, last = training_history(job)
    assert last["loss"] < first["loss"] / 2 and last["accuracy"] > 75


def test_divergence_fails_with_its_epoch_and_stores_nothing(images):
    [job] = plan(images, {"method": "cosine", "train.lr": 1e30})
    with pytest.raises(JobError, match="diverged in epoch 1"):
        trained(job)
    assert job.needs_training


def test_fixed_batch_norm_keeps_its_statistics(images):
    weights = trained(plan(images, {"train.batch_norm": "fixed", "train.lr": 1e-4})[0])
    assert (weights["stem.1.running_var"] == 1).all() and (weights["stem.1.weight"] != 1).any()


def test_the_schedule_scales_with_the_epochs():
    rates = [replace(Fgde.recipe, epochs=10, lr=1).lr_at(epoch) for epoch in range(10)]
    assert rates == pytest.approx([1] * 6 + [0.1] * 2 + [0.01] * 2)


@pytest.mark.parametrize(("count", "size", "workers"), [(20, 5, 2), (23, 8, 3), (9, 9, 4)])
def test_workers_share_each_global_batch_and_its_draws(count, size, workers):
    images = Resident(torch.zeros(count, 2, 2, 3, dtype=torch.uint8), torch.arange(count))

    def epoch(worker):
        batches = loop.batches(
            images, Recipe(1, size, 1, ()), torch.Generator().manual_seed(0), worker
        )
        return [torch.stack([batch.labels, batch.uniform()], 1) for batch in batches]

    shares = zip(*(epoch(Worker(CPU, rank, workers)) for rank in range(workers)), strict=True)
    alone = torch.cat(epoch(Worker(CPU)))
    assert torch.cat([torch.cat(step) for step in shares]).equal(alone)
    assert len(alone[:, 0].unique()) == count


@pytest.mark.parametrize(
    ("change", "retrains"),
    [
        ({"protocol.shots": 2}, False),
        ({"protocol.ways": 1}, False),
        ({"draws": 7}, False),
        ({"method.update_steps": 3}, False),
        ({"method.tau": 0.3}, True),
        ({"train.lr": 0.02}, True),
        ({"protocol.base_samples": 7}, True),
        ({"protocol.resize": "crop"}, True),
        ({"workers": 2}, True),
    ],
)
def test_only_what_a_model_depends_on_changes_its_key(images, change, retrains):
    assert (plan(images, change)[0].model_key != plan(images)[0].model_key) == retrains


def test_only_unseen_images_are_embedded(images):
    few, more = (plan(images, {"method": "frozen", "protocol.shots": n})[0] for n in (2, 3))
    seen, wanted = few.digests("test"), more.digests("test")
    embed(few, seen, CPU)
    assert unembedded(few, seen) == []
    assert set(unembedded(more, wanted)) == set(wanted) - set(seen)
    assert 0 < len(unembedded(more, wanted)) <= 8


def test_grey_data_gets_an_intensity_transform(images, tmp_path):
    for file in shutil.copytree(images, tmp_path / "grey").glob("*/*.png"):
        Image.open(file).convert("L").save(file)
    assert "gbr" in plan(images)[0].method.transforms
    assert plan(tmp_path / "grey")[0].method.transforms == ["identity", "rot180", "invert"]


def test_progress_estimates_the_time_left(monkeypatch):
    clock, tasks = [100], RunningTasks()
    monkeypatch.setattr("fscil_ray.common.progress.time.monotonic", lambda: clock[0])
    with ProgressBoard(tasks).task("Resumed", total=100, done=40) as advance:
        clock[0] = 130
        advance(10)
        clock[0] = 150
        state = tasks.states()["Resumed"]
    assert (state.done, state.seconds_left) == (50, 150 - 20)
    assert tasks.states() == {}


def test_a_slow_first_step_stays_out_of_the_estimate(monkeypatch):
    clock, tasks = [0], RunningTasks()
    monkeypatch.setattr("fscil_ray.common.progress.time.monotonic", lambda: clock[0])
    with ProgressBoard(tasks).task("Compiled", total=100, untimed=1) as advance:
        estimates = []
        for seconds in (80, 2, 2):
            clock[0] += seconds
            advance()
            estimates.append(tasks.states()["Compiled"].seconds_left)
    assert estimates == [None, 2 * 98, 2 * 97]
