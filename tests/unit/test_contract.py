"""What every method must hold to, as far as one process can show. tests/ray has the rest."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from fscil_ray.data.pack import Pack
from fscil_ray.errors import JobError
from fscil_ray.methods.continual import Continual
from fscil_ray.methods.registry import BUILT_IN, METHODS
from fscil_ray.pipeline import learning
from fscil_ray.pipeline.base_model import load_base_model, train_base_model
from fscil_ray.pipeline.sessions import run_sessions, use_device
from fscil_ray.storage.cache.cache_folder import BOOKS
from fscil_ray.training.checkpoints import Checkpoint
from fscil_ray.training.worker import Worker
from tests.helpers import BRIEF, CPU, choosing, plan, random_images, weights_of

TRAINED = [name for name in BUILT_IN if METHODS[name].recipe]
CONTINUAL = [name for name in BUILT_IN if issubclass(METHODS[name], Continual)]
SMALLEST = {"protocol.shots": 1, "protocol.base_samples": 3, "draws": 1}


@pytest.fixture(scope="module")
def trained(images, tmp_path_factory):
    """Each method's job on 4 base classes and 1 shot, with its base model."""
    folder = tmp_path_factory.mktemp("contract")

    @cache
    def job_of(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FSCIL_CACHE", str(folder))
            [job] = plan(images, BRIEF | SMALLEST | choosing(name))
        return job

    def with_base_model(name):
        train_base_model(job := job_of(name), Worker(CPU))  # again, if a test has removed it
        return job

    return with_base_model


def outcome_of(job):
    use_device(job, CPU, role="test")
    return run_sessions(job, "test", keep_head=True)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_prediction_depends_on_no_other_image(name, trained):
    job = trained(name)
    state = {key: torch.tensor(value) for key, value in outcome_of(job).first_head.items()}
    head, backbone = replace(job.method.make_head({}), state=state), load_base_model(job, CPU)
    with torch.no_grad():
        together, alone = (
            head(job.method.embed(backbone, random_images(5, 32)[:n])) for n in (5, 1)
        )
    assert together.shape == (5, 8) and together.isfinite().all()
    torch.testing.assert_close(together[:1], alone, atol=1e-4 * together.abs().max(), rtol=0)


@pytest.mark.parametrize("name", TRAINED)
def test_an_interrupted_base_training_reads_base_images_alone_and_resumes(
    name, trained, monkeypatch
):
    job, read, real_open, save = trained(name), set(), Pack.open, Checkpoint.save
    expected = {key: weight.clone() for key, weight in weights_of(job).items()}
    for cached in filter(None, (job, job.first_stage)):
        job.cache.remove(cached.model_name)
    monkeypatch.setattr(Pack, "open", lambda *a: lambda d: read.update(d) or real_open(*a)(d))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "is_due", lambda *_: True)
        patch.setattr(Checkpoint, "save", lambda *a: save(*a) or interrupt())
        train_base_model(job, Worker(CPU))
    train_base_model(job, Worker(CPU))
    torch.testing.assert_close(weights_of(job), expected, rtol=0, atol=0)
    assert read == set(job.base_images.digests)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", CONTINUAL)
def test_sessions_resume_and_owe_nothing_to_test_images_or_later_classes(
    name, trained, monkeypatch
):
    job = trained(name)
    expected, weights = outcome_of(job), learning.recall(job, "test", 0)[1]
    weights = {key: weight.clone() for key, weight in weights.items()}
    assert any(not weight.equal(weights_of(job)[key]) for key, weight in weights.items())

    holdout, real = job.split.holdout, learning.open_session
    other_tests = replace(holdout, test={label: held[:1] for label, held in holdout.test.items()})
    other, opened = replace(job, split=replace(job.split, holdout=other_tests)), []

    def open_session(*arguments):
        opened.append(session := real(*arguments))
        return interrupt() if len(opened) == 3 else session

    monkeypatch.setattr(learning, "open_session", open_session)
    monkeypatch.setattr(learning, "INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        outcome_of(other)
    np.testing.assert_equal(outcome_of(other).first_head, expected.first_head)
    torch.testing.assert_close(learning.recall(other, "test", 0)[1], weights, rtol=0, atol=0)
    assert [session.classes for session in opened] == [4, 6, 8, 8]


def test_a_method_that_does_not_say_it_replays_cannot(trained, monkeypatch):
    monkeypatch.setattr(METHODS["icarl"], "replays", False)
    with pytest.raises(JobError, match="earlier session"):
        outcome_of(replace(trained("icarl"), draws=2))


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - set(CONTINUAL)))
def test_a_heads_sessions_repeat_exactly_and_write_nothing(name, trained):
    job = trained(name)
    expected, stored = outcome_of(job), entries_in(job.cache)
    again = run_sessions(job, "test", keep_head=True)
    np.testing.assert_equal(again.first_head, expected.first_head)
    assert again.metrics == expected.metrics and entries_in(job.cache) == stored


def entries_in(cache):
    """Without the cache's own books, in which reading an entry is noted too."""
    return {path for path in cache.root.rglob("*") if BOOKS not in path.parts}


@pytest.mark.parametrize("name", ["fact", "metafscil", "comp", "pfr", "bidist", "fecam"])
def test_methods_that_reach_into_the_backbone_take_a_transformer_too(name, images):
    [job] = plan(images, BRIEF | SMALLEST | {"method": name, "backbone": "test_vit"})
    train_base_model(job, Worker(CPU))
    assert len(set(outcome_of(job).predicted[0])) > 1
