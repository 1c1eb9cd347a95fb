"""Compiling, CUDA graphs, the block stem and streaming, as far as a CPU can test them."""

from dataclasses import replace

import pytest
import timm
import torch
from torch._dynamo.testing import CompileCounter
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fscil_ray.backbones.stem import BlockStem, use_block_stem
from fscil_ray.experiment.acceleration import COLD_SECONDS, compiling_pays, graphs_pay
from fscil_ray.experiment.base_model import train_base_model, training_history
from fscil_ray.progress import ProgressBoard, RunningTasks
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, plan, weights_of

CUDA = torch.device("cuda")
TRAINED = ["cosine", "fgde", "fact", "cfscil"]
SMALL = {"backbone": "test_resnet", "train.lr": 1e-3, "train.epochs": 3}


class Listener(RunningTasks):
    def __init__(self):
        super().__init__()
        self.messages = []

    def say(self, message):
        self.messages.append(message)


def trained(job, device=CPU):
    """The weights, each epoch's loss, and what the user was told."""
    job.cache.remove(job.model_name)
    train_base_model(job, Worker(device), ProgressBoard(listener := Listener()))
    return weights_of(job), [epoch["loss"] for epoch in training_history(job)], listener.messages


@pytest.fixture
def counter(monkeypatch):
    """Traces as the real compiler's front end does, and counts, but generates no code."""
    monkeypatch.setattr("fscil_ray.compiling.BACKEND", counter := CompileCounter())
    monkeypatch.setattr("fscil_ray.experiment.acceleration.missing_compiler", lambda _: None)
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
    monkeypatch.setattr("fscil_ray.training.images.HOST_BYTES", 0)
    monkeypatch.setattr("fscil_ray.training.images.Resident", None)
    torch.testing.assert_close(trained(job)[:2], resident, rtol=0, atol=0)


def test_other_seeds_cutoffs_rates_and_weights_compile_nothing_anew(images, counter):
    eager, _ = plan(images, SMALL | {"seeds": 2})
    torch.testing.assert_close(trained(replace(eager, compile=True))[:2], trained(eager)[:2])
    frames, operations = counter.frame_count, counter.op_count
    # Whole graphs: 4 uses of the backbone, 1 of its maps alone, 3 of the views and 2 losses.
    assert frames <= 11 and operations > 300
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
    monkeypatch.setattr("fscil_ray.compiling.BACKEND", lambda graph, inputs: 1 / 0)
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
    }
    [job] = plan(images, settings | {"train.batch_size": 24, "train.epochs": 2000})
    decisions = [compiling_pays(job, CUDA, models, COLD_SECONDS) for models in (1, 5, 20)]
    assert decisions == [False, False, True]  # a model sees 48,000 images, and 400,000 repay it
    assert compiling_pays(job, CUDA, 1, 0) and not compiling_pays(job, CPU, 1000, 0)
    assert not compiling_pays(replace(job, compile=False), CUDA, 1000, 0)
    workers = (Worker(CUDA), Worker(CUDA, 0, 2), Worker(CPU))
    assert [graphs_pay(job, job.recipe, worker) for worker in workers] == [True, False, False]


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it repeats the same operations on the same memory, and no Python."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        if not operation.is_view and operation.namespace == "aten":
            self.operations.append((operation, arguments, keywords or {}, result))
        return result

    @classmethod
    def record(cls, action, generator):
        with cls() as tape:
            terms = action()

        @torch.no_grad()
        def replay():
            for operation, arguments, keywords, recorded in tape.operations:
                result = operation(*arguments, **keywords)
                for old, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)
            return terms

        return replay


@pytest.mark.parametrize("name", TRAINED)
def test_replayed_steps_give_the_plain_steps_weights(images, name, monkeypatch):
    [job] = plan(images, SMALL | {"method": name, "train.epochs": 5})
    expected, recordings = trained(job), []
    monkeypatch.setattr("fscil_ray.experiment.base_model.graphs_pay", lambda *_: True)
    monkeypatch.setattr(
        "fscil_ray.training.replay.record", lambda *a: recordings.append(1) or Tape.record(*a)
    )
    *result, messages = trained(job)
    torch.testing.assert_close(tuple(result), expected[:2], rtol=0, atol=0)
    rates = [{s.recipe.lr_at(n) for n in range(s.recipe.epochs)} for s in job.stages]
    assert messages == [] and len(recordings) == sum(map(len, rates))


def refused(action, generator):
    action()
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    "record", [refused, lambda action, generator: dict], ids=["fails", "wrong"]
)
def test_a_bad_recording_is_given_up_and_leaves_no_trace(images, record, monkeypatch):
    [job] = plan(images, SMALL)
    expected = trained(job)[:2]
    monkeypatch.setattr("fscil_ray.experiment.base_model.graphs_pay", lambda *_: True)
    monkeypatch.setattr("fscil_ray.training.replay.record", record)
    *result, [message] = trained(job)
    torch.testing.assert_close(tuple(result), expected, rtol=0, atol=0)
    assert "without a CUDA graph" in message


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", TRAINED)
def test_on_a_gpu_the_fast_path_is_taken_and_trains_like_the_plain_one(images, name, monkeypatch):
    settings = {"method": name, "backbone": "resnet18", "image_size": 64, "train.epochs": 40}
    [job] = plan(images, SMALL | settings | {"precision": "auto", "train.lr": 1e-4})
    _, plain, _ = trained(replace(job, compile=False, cuda_graphs=False), CUDA)
    monkeypatch.setattr("fscil_ray.training.images.CARD_SHARE", 0)
    _, fast, messages = trained(replace(job, compile=True), CUDA)
    assert all(message.startswith("Compiling " + name) for message in messages)
    assert sum(fast) == pytest.approx(sum(plain), rel=0.05)
