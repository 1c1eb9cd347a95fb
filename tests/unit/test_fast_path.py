"""Compiling, the block stem and streaming, as far as a CPU can test them."""

from dataclasses import replace

import pytest
import timm
import torch
from torch._dynamo.testing import CompileCounter

from fscil_ray.pipeline.acceleration import COLD_SECONDS, compiling_pays, graphs_pay
from fscil_ray.training.backbones.stem import BlockStem, use_block_stem
from fscil_ray.training.worker import Worker
from tests.cards import trained
from tests.helpers import CPU, plan

CUDA = torch.device("cuda")
SMALL = {"backbone": "test_resnet", "train.lr": 1e-3, "train.epochs": 3}


@pytest.fixture
def counter(monkeypatch):
    """Traces as the real compiler's front end does, and counts, but generates no code."""
    monkeypatch.setattr("fscil_ray.training.compiling.BACKEND", counter := CompileCounter())
    monkeypatch.setattr("fscil_ray.pipeline.acceleration.missing_compiler", lambda _: None)
    yield counter
    torch.compiler.reset()


@pytest.mark.parametrize("size", [(32, 32), (17, 24), (8, 9)])
def test_the_block_stem_equals_the_convolution_that_it_replaces(size):
    network = timm.create_model("resnet18").double()
    images = torch.randn(2, 3, *size, dtype=torch.float64)

    def output_and_gradient():
        output = network.conv1(images)
        return output, torch.autograd.grad(output.square().sum(), network.conv1.weight)

    expected, keys = output_and_gradient(), list(network.state_dict())
    use_block_stem(network)
    assert [type(m) for m in network.modules()].count(BlockStem) == 1
    torch.testing.assert_close(output_and_gradient(), expected)
    assert list(network.state_dict()) == keys


def test_streamed_images_give_the_same_weights_as_resident_ones(images, monkeypatch):
    [job] = plan(images, SMALL | {"train.batch_size": 4})
    resident = trained(job)[:2]
    monkeypatch.setattr("fscil_ray.training.training_set.HOST_BYTES", 0)
    monkeypatch.setattr("fscil_ray.training.training_set.Resident", None)
    torch.testing.assert_close(trained(job)[:2], resident, rtol=0, atol=0)


def test_other_seeds_cutoffs_rates_and_weights_compile_nothing_anew(images, counter):
    eager, _ = plan(images, SMALL | {"seeds": 2})
    torch.testing.assert_close(trained(replace(eager, compile=True))[:2], trained(eager)[:2])
    frames, operations = counter.frame_count, counter.op_count
    # Whole graphs: 4 uses of the backbone, 1 of its maps alone, 6 of the views and 2 losses.
    assert frames <= 14 and operations > 300
    changes = {"method.tau": 0.7, "train.lr": 0.003, "method.temperature": 0.2, "compile": True}
    for job in plan(images, SMALL | changes | {"method.low_weight": 0.5, "seeds": 2}):
        assert trained(job)[2] == []
    assert counter.frame_count == frames


@pytest.mark.parametrize("backbone", ["test_efficientnet", "test_vit"])
def test_other_kinds_of_backbone_compile_whole(images, counter, backbone):
    settings = {"backbone": backbone, "method": "cosine", "image_size": 32, "train.epochs": 1}
    [job] = plan(images, SMALL | settings)
    torch.testing.assert_close(trained(replace(job, compile=True))[:2], trained(job)[:2])
    assert counter.frame_count == 2  # the crop and the backbone


def test_a_missing_or_failing_compiler_is_named_and_training_goes_on(images, counter, monkeypatch):
    [job] = plan(images, SMALL | {"method": "cosine", "compile": True})
    expected = trained(replace(job, compile=False))[:2]
    monkeypatch.setattr("fscil_ray.training.compiling.BACKEND", lambda graph, inputs: 1 / 0)
    *result, messages = trained(job)
    assert messages[-1].startswith("Compiling failed")
    torch.testing.assert_close(tuple(result), expected, rtol=0, atol=0)
    monkeypatch.undo()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert trained(job)[2] == [
        "no-such-compiler is not installed, so training runs without compiling."
    ]


def test_compiling_is_chosen_where_it_repays_its_cost(images):
    settings = {
        "method": "savc",
        "backbone": "resnet18",
        "image_size": 224,
        "method.local_crops": 4,
        "precision": "bf16",
    }
    [job] = plan(images, settings | {"train.batch_size": 24, "train.epochs": 2000})
    decisions = [compiling_pays(job, CUDA, models, COLD_SECONDS) for models in (1, 5, 20)]
    assert decisions == [False, False, True]  # a model sees 48,000 images, and 400,000 repay it
    assert compiling_pays(job, CUDA, 1, 0) and not compiling_pays(job, CPU, 1000, 0)
    assert not compiling_pays(replace(job, compile=False), CUDA, 1000, 0)
    workers = (Worker(CUDA), Worker(CUDA, 0, 2), Worker(CPU))
    assert [graphs_pay(job, job.recipe, 24, worker) for worker in workers] == [True, False, False]
