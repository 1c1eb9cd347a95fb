"""Everything that uses a GPU, on a real one if there is one, and else on a simulated one."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import fscil_ray
from fscil_ray.common.progress import ProgressBoard
from fscil_ray.methods.registry import BUILT_IN
from fscil_ray.pipeline.base_model import initial_backbone, train_base_model
from fscil_ray.pipeline.batching import batch_size, embed_pictures
from fscil_ray.pipeline.memory import WORKSPACE_BYTES, greatest_need
from fscil_ray.pipeline.sessions import run_sessions, use_device
from fscil_ray.plugins.loading import load_plugin
from fscil_ray.training.replay import ReplayedStep
from fscil_ray.training.worker import Worker
from tests.cards import HAS_REAL_CARD, ON_A_CARD, Listener, any_card, trained
from tests.helpers import BRIEF, CPU, choosing, plan

pytestmark = pytest.mark.gpu
needs_a_real_card = pytest.mark.skipif(not HAS_REAL_CARD, reason="needs a real GPU")

# Four steps in every stage and session: two to warm up, one to record, and one to replay.
FOUR_STEPS = BRIEF | {"train.batch_size": 6, "method.episodes": 4, "method.session_epochs": 4}
FOUR_STEPS |= {"protocol.classes": 6, "draws": 1}


@pytest.fixture
def card():
    with any_card() as device:
        yield device


@pytest.fixture
def recordings(monkeypatch):
    """Every training uses a graph. The list gets an entry for each graph that passes its check."""
    monkeypatch.setattr("fscil_ray.pipeline.acceleration.LEAST_GRAPH_STEPS", 0)
    made, record = [], ReplayedStep._record
    monkeypatch.setattr(ReplayedStep, "_record", lambda *a: (record(*a), made.append(1))[0])
    return made


@pytest.fixture
def users_method():
    load_plugin(Path(__file__).parents[2] / "docs/centre.py")


@pytest.mark.parametrize("name", [*BUILT_IN, "centre"])
def test_a_method_trains_as_graphs_embeds_and_runs_its_sessions(
    name, images, card, recordings, users_method
):
    [job] = plan(images, FOUR_STEPS | ON_A_CARD | choosing(name))
    board = ProgressBoard(listener := Listener())
    train_base_model(job, Worker(card), board)
    use_device(job, card, board, role="test")
    on_card, on_cpu = (run_sessions(job, "test", True, device) for device in (card, CPU))
    assert listener.messages == []
    has_steps = job.method.learns_in_sessions and name != "asp"  # whose sessions only average
    assert len(recordings) == len(job.stages) + has_steps
    assert on_card.predicted.shape == (1, len(job.split.queries("test").labels))
    assert (on_card.predicted == on_cpu.predicted).mean() > 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "fgde"},
        {"method": "wang2024", "train.lr": 1e-4},  # AdamW, with a new rate in each epoch
        {"method": "limit"},  # an episode beside each batch
        {"method": "cosine", "precision": "fp16"},
    ],
    ids=lambda settings: settings["method"],
)
def test_one_graph_a_stage_gives_the_plain_steps_weights(settings, images, card, recordings):
    [job] = plan(images, FOUR_STEPS | ON_A_CARD | {"train.epochs": 4} | settings)
    start = {key: w.cpu().clone() for key, w in initial_backbone(job, card).weights().items()}

    def update(job):
        weights, _, messages = trained(job, card)
        assert messages == []
        return torch.cat([(weight - start[key]).flatten() for key, weight in weights.items()])

    plain, replayed = update(replace(job, cuda_graphs=False)), update(job)
    assert len(recordings) == len(job.stages)
    # A real card's backward pass adds in no fixed order.
    assert (replayed - plain).norm() < (0.1 if HAS_REAL_CARD else 1e-9) * plain.norm()


def test_a_cards_embeddings_are_the_cpus_whatever_the_batch(images, card):
    settings = BRIEF | {"method": "savc", "method.transforms": "rotate4_colour3"}
    [job] = plan(images, settings | ON_A_CARD | {"precision": "fp32", "backbone": "resnet18"})
    pictures = job.pack.open(job.cache)(job.base_images.digests[:3])
    on_cpu, on_card = (initial_backbone(job, device).eval() for device in (CPU, card))
    expected = embed_pictures(job.method, on_cpu, pictures)
    found = embed_pictures(job.method, on_card, pictures)
    torch.testing.assert_close(found, expected, rtol=0, atol=0.01 * expected.abs().max())
    assert batch_size(job.method, on_card) >= len(pictures)


@pytest.mark.parametrize("method", ["calibrated", "cosine"])
def test_fit_add_and_predict_answer_as_on_the_cpu(method, images, card, tmp_path, caplog):
    settings = BRIEF | ON_A_CARD | {"method.name": method, "pretrained": False}
    model = fscil_ray.fit(images, tmp_path / "model", settings=settings, quiet=True)
    files = sorted(next(images.iterdir()).iterdir())
    model.add("new", files[:3])
    on_cpu = fscil_ray.Classifier(tmp_path / "model", device="cpu")
    ours, theirs = ([p.score for p in each.predict(files[3:9])] for each in (model, on_cpu))
    np.testing.assert_allclose(ours, theirs, atol=0.02)
    assert model._embedder._in_use.mean.is_cuda and "new" in on_cpu.classes
    assert "failed" not in caplog.text


@needs_a_real_card
def test_compiled_and_streamed_training_learns_like_the_plain_one(images, card, monkeypatch):
    settings = {"method": "fgde", "backbone": "resnet20", "image_size": 32, "train.epochs": 40}
    [job] = plan(images, ON_A_CARD | settings | {"train.lr": 1e-4})
    _, plain, _ = trained(replace(job, cautious=True), card)
    monkeypatch.setattr("fscil_ray.training.training_set.CARD_SHARE", 0)
    _, fast, messages = trained(replace(job, compile=True), card)
    assert all(message.startswith("Compiling fgde") for message in messages)
    assert sum(fast) == pytest.approx(sum(plain), rel=0.05)


@needs_a_real_card
def test_the_estimate_of_a_steps_memory_is_near_the_cards_own_count(images, card):
    settings = {"method": "fgde", "backbone": "resnet18", "image_size": 224, "train.lr": 1e-4}
    [job] = plan(images, ON_A_CARD | settings | {"train.batch_size": 24, "train.epochs": 1})
    torch.cuda.reset_peak_memory_stats(card)
    before = torch.cuda.memory_allocated(card)
    with pytest.MonkeyPatch.context() as patch:  # cuDNN's search takes whatever is free
        patch.setattr("fscil_ray.training.loop.attributes", lambda *_, **__: torch.enable_grad())
        trained(replace(job, cautious=True), card)
    taken, estimate = torch.cuda.max_memory_allocated(card) - before, greatest_need(job).on_a_card
    assert 0.8 * (estimate - WORKSPACE_BYTES) < taken < estimate
