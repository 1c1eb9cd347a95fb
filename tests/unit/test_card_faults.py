"""What goes wrong with GPUs, on simulated ones. The last tests show that the simulation notices."""

import random
import shlex
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import fscil_ray
from fscil_ray.config.sources import parse_assignments
from fscil_ray.distributed.machine import this_machine
from fscil_ray.errors import Diverged, Failure, UserError
from fscil_ray.methods.cosine import CosineObjective
from fscil_ray.pipeline.base_model import initial_backbone, training_history
from fscil_ray.pipeline.batching import batch_size, embed_pictures
from fscil_ray.pipeline.embeddings import compute_embeddings
from fscil_ray.pipeline.fallback import plainer
from fscil_ray.pipeline.placement import place
from fscil_ray.training.compiling import missing_compiler
from fscil_ray.training.hardware import Cards, Node, find_cards, open_card
from fscil_ray.training.step import Step
from fscil_ray.training.worker import Worker
from tests.cards import ON_A_CARD, simulated, trained
from tests.helpers import BRIEF, CPU, batch_of, plan, random_images

COSINE = BRIEF | ON_A_CARD | {"method": "cosine", "train.epochs": 3}
T4 = Node(8, 64e9, 1, Cards(("0",), "T4", 15.6e9, "fp16"))


@pytest.fixture(autouse=True)
def always_graphs(monkeypatch):
    monkeypatch.setattr("fscil_ray.pipeline.acceleration.LEAST_GRAPH_STEPS", 0)


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"old_driver": True}, "driver is too old.*CUDA 12.6"),
        ({"capabilities": [70]}, "no code for the simulated sm_70 card.*CUDA 12.6"),
        ({"capabilities": [130]}, "no code .* a later CUDA"),
    ],
)
def test_a_card_that_torch_cannot_use_is_named_and_left_alone(machine, cause, images, tmp_path):
    settings = BRIEF | {"pretrained": False}
    with simulated(**machine):
        for device in ("cpu", "auto"):
            model = fscil_ray.fit(images, tmp_path / device, settings=settings | {"device": device})
            assert model.predict(next(images.glob("*/*")))[0].score
        with pytest.raises(UserError, match=f"{cause}.*device=cpu"):
            fscil_ray.fit(images, tmp_path / "cuda", settings=settings | {"device": "cuda"})
        with pytest.raises(UserError, match=f"{cause}.*--device cpu"):
            fscil_ray.Classifier(tmp_path / "cpu", device="cuda").predict(images)


def test_an_old_card_beside_a_new_one_is_passed_over(images, tmp_path, monkeypatch):
    with simulated(capabilities=[61, 89, 61, 75]) as driver:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1,3")
        cards = find_cards()
        assert (cards.ids, cards.first, cards.number_format) == (("1", "3"), 1, "fp16")
        fscil_ray.fit(images, tmp_path / "model", settings=COSINE | {"pretrained": False})
        assert driver.thread.card == 1 and driver.half_types == {torch.float16}


def test_a_number_format_has_models_and_embeddings_of_its_own(images):
    [job] = plan(images, {"method": "frozen", "device": "auto", "precision": "auto"})
    ampere = replace(T4, cards=replace(T4.cards, number_format="bf16"))
    clusters = [Node(2, 1)], [Node(2, 1, cpu_format="bf16")], [T4], [ampere], [ampere, T4]
    jobs = [job.suited_to(nodes) for nodes in clusters]
    assert [job.number_format for job in jobs] == ["fp32", "bf16", "fp16", "bf16", "fp16"]
    assert len({job.embedding_key for job in jobs}) == 3


def full_size(noise, name, **changes):
    """The method's own batch at 224 pixels, with as many images as 60 base classes give."""
    settings = {"method": name, "backbone": "resnet18", "image_size": 224, "train.batch_size": None}
    settings |= {"protocol.base_classes": 60, "protocol.base_samples": 4, "protocol.ways": 4}
    settings |= {"protocol.shots": 2, "method.local_crops": 4}
    return plan(noise, ON_A_CARD | settings | changes)[0]


@pytest.mark.parametrize("name", ["savc", "fgde"])
def test_the_default_recipes_fit_a_16_gb_card_without_bf16(name, noise):
    job = full_size(noise, name)
    assert (
        place(job, [T4]).gpus == 1 and job.recipe.batch_size == type(job.method).recipe.batch_size
    )
    with pytest.raises(UserError, match=r"needs about (17|24)\.\d GB of a GPU; the T4 has 15.6 GB"):
        place(replace(job, precision="fp32"), [T4])


@pytest.mark.parametrize(
    ("name", "changes", "key"),
    [
        ("closer", {}, "train.batch_size"),
        ("cec", {"train.batch_size": 8}, "method.episode_images"),
        ("pfr", {}, "method.set_classes"),
        ("icarl", {"train.batch_size": 8}, "method.session_batch_size"),
        ("metafscil", {"train.batch_size": 8, "method.task_classes": [20, 9, 9]}, "task_classes"),
    ],
)
def test_a_stage_too_large_for_the_card_is_refused_with_settings_that_fit(
    name, changes, key, noise
):
    small = [replace(T4, cards=replace(T4.cards, memory=2.8e9))]
    with pytest.raises(UserError, match=f"This fits: .*{key}=") as refusal:
        place(full_size(noise, name, **changes), small)
    advice = parse_assignments(shlex.split(str(refusal.value).partition("fits: ")[2])[1::2])
    assert place(full_size(noise, name, **changes | advice), small).gpus == 1


def test_a_model_goes_only_to_the_nodes_whose_cards_can_take_it(noise):
    big = replace(T4, cards=replace(T4.cards, memory=80e9), id="big")
    nodes = [replace(T4, id="small"), big, Node(8, 64e9, 0, Cards(problem="old"), id="old")]
    placement = place(full_size(noise, "savc", precision="fp32"), nodes)
    assert placement.avoided == ("old", "small") and placement.groups(nodes) == 1


def test_the_embedding_batch_counts_the_transforms_and_halves_when_it_must(images):
    with simulated() as driver:
        sizes, card = [], open_card()
        for transforms in ("none", "rotate4_colour3"):
            settings = {"method": "savc", "method.transforms": transforms, "image_size": 128}
            [job] = plan(images, COSINE | settings)
            sizes.append(batch_size(job.method, backbone := initial_backbone(job, card).eval()))
        assert sizes[0] / sizes[1] == pytest.approx(12, rel=0.3)

        pictures = job.pack.open(job.cache)(job.base_images.digests[:5])
        torch.cuda.reset_peak_memory_stats()
        expected = embed_pictures(job.method, backbone, pictures)
        driver.machine = replace(driver.machine, free=driver.placements.peak / 2)
        found = embed_pictures(job.method, backbone, pictures)
    torch.testing.assert_close(found, expected, rtol=0, atol=0.02 * expected.abs().max())


def test_predict_moves_to_the_cpu_if_the_card_is_full(images, tmp_path, caplog):
    settings, photo = BRIEF | {"pretrained": False}, next(images.glob("*/*"))
    with simulated(free=1000):
        model = fscil_ray.fit(images, tmp_path / "model", settings=settings | {"precision": "fp32"})
        expected = fscil_ray.Classifier(model.folder, device="cpu").predict(photo)
        assert fscil_ray.Classifier(model.folder).predict(photo) == expected
        with pytest.raises(fscil_ray.JobError, match="out of memory"):
            fscil_ray.Classifier(model.folder, device="cuda").predict(photo)
    assert "so the CPU takes over" in caplog.text


def test_a_macs_gpu_that_lacks_an_operation_is_left_alone(images, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)  # and it then fails
    model = fscil_ray.fit(images, tmp_path / "model", settings=BRIEF | {"pretrained": False})
    assert model.predict(next(images.glob("*/*")))[0].score


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("CUDA error: out of memory", "memory"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "memory"),
        ("CUDA error: device-side assert triggered", "card"),
        ("\"slow_conv2d\" not implemented for 'Half'", "numbers"),
        ("shapes cannot be multiplied", "error"),
    ],
)
def test_a_cards_errors_are_told_apart(message, kind):
    assert Failure.of(RuntimeError(message)).kind == kind


def test_a_failed_job_runs_again_ever_more_plainly_and_then_fails(images):
    def attempts(settings, failure):
        job, found = plan(images, COSINE | settings)[0].suited_to([T4]), []
        while job := plainer(job, failure, [T4]):
            found.append((job.on_gpu, job.cautious, job.number_format))
        return found

    assert attempts({}, Failure("", "card")) == [(True, True, "fp16")]
    assert attempts({}, Failure("", "numbers")) == [(True, True, "fp32")]
    assert attempts({"precision": "fp16"}, Failure("", "numbers")) == [(True, True, "fp16")]
    assert attempts({}, Failure("", "pruned")) == attempts({}, Failure("", "disk")) == []
    untrained = {"method": "frozen", "device": "auto"}
    assert attempts(untrained, Failure("", "memory"))[-1] == (False, True, "fp32")


def test_features_beyond_fp16_cost_auto_nothing(images, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "fscil_ray.pipeline.batching.to_unit_range", lambda p: p.movedim(3, 1) * 1e4
    )
    settings = BRIEF | {"method.name": "frozen", "pretrained": False}
    with simulated(capabilities=[75]):
        assert fscil_ray.fit(images, tmp_path / "auto", settings=settings).calibration.accuracy
        with pytest.raises(Diverged):
            fscil_ray.fit(images, tmp_path / "half", settings=settings | {"precision": "fp16"})


def test_fp16_skips_a_first_step_that_overflows_and_loses_no_small_gradient(images, monkeypatch):
    def update(precision):
        [job] = plan(
            images, COSINE | {"precision": precision, "method.scale": 1e-4, "train.lr": 10}
        )
        start = initial_backbone(job, CPU).weights()["conv1.0.weight"]
        job = replace(job, recipe=replace(job.recipe, weight_decay=0, epochs=1, lr=0.1))
        return trained(job, open_card())[0]["conv1.0.weight"] - start

    with simulated(capabilities=[75]):
        exact, scaled = update("fp32"), update("fp16")
        assert (scaled - exact).norm() < 0.2 * exact.norm()
        monkeypatch.setattr("fscil_ray.training.step.FIRST_LOSS_SCALE", 1.0)
        assert (update("fp16") - exact).norm() > 0.5 * exact.norm()

    layer = nn.Linear(2, 2)
    optimiser = torch.optim.SGD(layer.parameters(), 0.1, 0.9, fused=True)
    Step(layer, optimiser, Worker(CPU), scaled=True)
    assert not optimiser.state[layer.weight]["momentum_buffer"].any()


@pytest.mark.parametrize("broken", ["refused", "wrong"])
def test_a_bad_recording_is_given_up_and_leaves_no_trace(broken, images):
    with simulated(broken_graphs=broken) as driver:
        [job], card, stream = plan(images, COSINE), open_card(), torch.cuda.current_stream()
        *result, [message] = trained(job, card)
        assert "without a CUDA graph" in message and torch.cuda.current_stream() is stream
        expected = trained(replace(job, cuda_graphs=False), card)[:2]
        torch.testing.assert_close(tuple(result), expected, rtol=0, atol=0)
        assert driver.replays == (broken == "wrong")


def reads_a_value(objective, loss):
    return loss * (1 + (loss.item() > 1))


def counts_its_steps(objective, loss):
    objective.steps = getattr(objective, "steps", 0) + 1
    return loss


def draws_on_the_host(objective, loss):
    return loss + 0 * random.random()


@pytest.mark.parametrize("habit", [reads_a_value, counts_its_steps, draws_on_the_host])
def test_a_step_that_a_graph_would_not_repeat_is_never_recorded(habit, images, monkeypatch):
    def classify(objective, features, labels):
        terms = usual(objective, features, labels)
        return terms | {"loss": habit(objective, terms["loss"])}

    usual = CosineObjective.classify
    monkeypatch.setattr(CosineObjective, "classify", classify)
    with simulated() as driver:
        [job] = plan(images, COSINE | {"train.batch_size": 7})
        place(job, [this_machine()])
        *result, [message] = trained(job, open_card())
        expected = trained(replace(job, cuda_graphs=False), open_card())[:2]
    assert "without a CUDA graph" in message and not driver.recordings
    torch.testing.assert_close(tuple(result), expected, rtol=0, atol=0)


def test_a_number_that_changes_between_epochs_is_recorded_anew(images, monkeypatch):
    monkeypatch.setattr(CosineObjective, "ramp", 1.0, raising=False)
    monkeypatch.setattr(CosineObjective, "end_epoch", lambda o: setattr(o, "ramp", o.ramp / 2))
    monkeypatch.setattr(CosineObjective, "logits", lambda o, x: o.ramp * o.classifier(x))
    with simulated() as driver:
        [job] = plan(images, COSINE)
        expected = trained(replace(job, cuda_graphs=False), open_card())[:2]
        torch.testing.assert_close(trained(job, open_card())[:2], expected, rtol=0, atol=0)
    assert driver.recordings == 3


def test_a_diverged_cfscil_says_so(images):
    [job] = plan(images, BRIEF | {"method": "cfscil"})
    second = job.stages[1]
    backbone = initial_backbone(job, CPU)
    nn.init.constant_(backbone.extra.projection.bias, torch.nan)
    batch = batch_of(random_images(second.recipe.batch_size, 32))
    assert second.objective(backbone, None)(batch)["loss"].isnan()


def test_no_triton_kernel_is_needed_where_none_can_be_built(images, monkeypatch, tmp_path):
    with simulated() as driver:
        trained(plan(images, COSINE | {"method": "cec", "method.episodes": 4})[0], open_card())
    assert driver.recordings == 2 and not driver.outer_products
    native = getattr(torch.backends, "python_native", None)
    assert native is None or not native.triton.enabled

    monkeypatch.setenv("CC", "sh")
    monkeypatch.setattr("sysconfig.get_path", lambda _: tmp_path)
    monkeypatch.setattr("fscil_ray.training.compiling.find_spec", lambda _: True)
    assert "Python.h" in missing_compiler(torch.device("cuda"))


def test_a_warm_up_is_not_counted_as_a_models_time(images, monkeypatch):
    clock, seen = [0.0], set()

    def taking_time(function):
        def call(*arguments):
            clock[0] += 1 if function in seen else 80  # compiling, or loading kernels
            seen.add(function)
            return function(*arguments)

        return call

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(Step, "__call__", taking_time(Step.__call__))
    monkeypatch.setattr("fscil_ray.pipeline.embeddings.embed_pictures", taking_time(embed_pictures))
    with simulated():
        [job] = plan(images, COSINE | {"train.batch_size": 24, "cuda_graphs": False})
        trained(job, card := open_card())
        embedded = compute_embeddings(job, initial_backbone(job, card), job.base_images.digests)
    assert [epoch["seconds"] for epoch in training_history(job)] == [1, 1, 1]
    assert embedded.seconds == pytest.approx(1)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lambda x: x + torch.ones(3), "one device"),
        (lambda x: x + torch.ones(3, device="cuda:1"), "one card"),
        (lambda x: np.asarray(x), "numpy"),
        (lambda x: torch.rand(3, device=x.device, generator=torch.Generator()), "generator"),
        (lambda x: x.new_zeros(10**6), "out of memory"),
        (lambda x: x.sum().item(), "synchronizing"),
        (lambda x: x.unique(), "synchronizing"),
        (lambda x: x[x > 0], "synchronizing"),
        (lambda x: torch.tensor([1.0], device=x.device), "synchronizing"),
    ],
)
def test_the_simulated_card_notices_a_planted_fault(fault, complaint):
    with simulated(capabilities=[90, 90], free=10**6):
        values = torch.ones(3, device=open_card())
        torch.cuda.set_sync_debug_mode("error")
        try:
            with pytest.raises((RuntimeError, TypeError), match=complaint):
                fault(values)
        finally:
            torch.cuda.set_sync_debug_mode(0)
