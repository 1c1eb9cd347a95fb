"""Users' own backbones and augmentations, and steps written in ordinary PyTorch."""

import logging
import subprocess
import sys
from inspect import isclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

import fscil_ray
from fscil_ray import extending
from fscil_ray.cli import app
from fscil_ray.methods.registry import BUILT_IN, METHODS
from fscil_ray.pipeline.base_model import initial_backbone, train_base_model
from fscil_ray.pipeline.memory import stage_needs
from fscil_ray.plugins import own_parts
from fscil_ray.plugins.loading import load_plugin
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, TINY, plan, random_images, weights_of

PARTS = """
import torch
from torch import nn
from fscil_ray.extending import *

@register_backbone
def maps():
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU())

@register_backbone
def pooled():
    return nn.Sequential(maps(), nn.AdaptiveAvgPool2d(1), nn.Flatten())

class Misspelt(nn.Module):
    def forward(self, images):
        return self.layer(images)

@register_backbone
def misspelt():
    return Misspelt()

@register_backbone
def no_module():
    return torch.zeros(1)

@register_augmentation
def darken(images, uniform):
    return images * 0

@register
class Chatty(Cosine):
    name = "chatty"
    stop: bool = False

    def objective(self, backbone, task):
        return ChattyObjective(backbone, self, task.classes)

class ChattyObjective(CosineObjective):
    def classify(self, features, labels):
        terms = super().classify(features, labels)
        print("step")
        if self.method.stop:
            breakpoint()
        spread = sum(features[labels == label].var() for label in labels.unique())
        print(terms["loss"].item())
        return with_losses(terms, spread=(0.1, spread))
"""
COSINE = {"method": "cosine", "backbone": "maps"}


@pytest.fixture(autouse=True)
def plugin(tmp_path):
    (file := tmp_path / "parts.py").write_text(PARTS)
    load_plugin(file)
    return file


@pytest.mark.parametrize("name", ["maps", "pooled"])
def test_a_plain_module_gives_the_mean_of_its_maps_as_features(name, images):
    [job] = plan(images, COSINE | {"backbone": name})
    backbone, pictures = initial_backbone(job, CPU).eval(), random_images(2, 16)
    convolutions = backbone.network if name == "maps" else backbone.network[0]
    expected = convolutions(backbone.normalise(pictures)).mean((2, 3))
    torch.testing.assert_close(backbone(pictures), expected)
    assert job.backbone.width == 8


def test_an_own_backbone_starts_from_a_file_and_makes_a_classifier(images, tmp_path):
    weights = own_parts.BACKBONES["maps"].function().state_dict()
    weights["0.weight"] = torch.linspace(-1, 1, 216).view(8, 3, 3, 3)
    save_file(weights, file := tmp_path / "start.safetensors")
    settings = {"backbone": "maps", "pretrained": str(file), "image_size": 16}
    [job] = plan(images, COSINE | settings)
    assert initial_backbone(job, CPU).weights()["0.weight"].equal(weights["0.weight"])
    fscil_ray.fit(images, tmp_path / "model", settings=settings, quiet=True)
    assert len(fscil_ray.Classifier(tmp_path / "model").predict(images)) == 8 * 24


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "misspelt"}, r"(?s)no attribute 'layer'.*parts.py.*self.layer\(images\)"),
        ({"backbone": "no_module"}, "must return an nn.Module, not Tensor"),
        ({"backbone": "map"}, "Did you mean 'maps'"),
        ({"method": "fact"}, "maps lacks `feature_info`"),
        ({"method": "pfr", "backbone": "pooled"}, "pooled lacks positions"),
        ({"method.augmentations": ["darker"]}, "Did you mean 'darken'"),
        ({"method": "chatty", "method.stop": True}, r"parts.py, line \d+, calls breakp.*--debug"),
    ],
)
def test_what_is_lacking_is_named_before_any_training(settings, message, images):
    with pytest.raises(fscil_ray.UserError, match=message) as raised:
        stage_needs(*plan(images, COSINE | settings))
    assert "image_size" not in str(raised.value)


def test_an_augmentation_changes_what_is_trained_on(images):
    [job] = plan(images, COSINE | {"method.augmentations": ["darken"], "train.lr": 1e-9})
    backbone = initial_backbone(job, CPU)
    of_black = backbone.network[0](backbone.normalise(torch.zeros(1, 3, 16, 16))).mean((0, 2, 3))
    train_base_model(job, Worker(CPU))
    # Six steps, each of which moves batch norm's mean a tenth of the way to that of black images.
    torch.testing.assert_close(weights_of(job)["1.running_mean"], (1 - 0.9**6) * of_black)


@pytest.mark.parametrize("used", [{"backbone": "maps"}, {"method.augmentations": ["darken"]}])
def test_an_edited_part_meets_no_model_of_its_earlier_code(used, images, plugin):
    before, unrelated = (
        plan(images, {"method": "cosine"} | each)[0].model_key for each in (used, {})
    )
    plugin.write_text(PARTS.replace("* 0", "* 0.5").replace("ReLU", "GELU"))
    load_plugin(plugin)
    assert plan(images, {"method": "cosine"} | used)[0].model_key != before
    assert plan(images, {"method": "cosine"})[0].model_key == unrelated


def test_a_step_that_reads_values_gives_up_the_estimate_once_and_runs(images, caplog, capsys):
    [job] = plan(images, COSINE | {"method": "chatty"})
    with caplog.at_level(logging.INFO, "fscil_ray"):
        stage_needs(job), stage_needs(job)
    assert caplog.text.count("not estimated") == 1 and capsys.readouterr().out == ""
    train_base_model(job, Worker(CPU))
    losses = [float(line) for line in capsys.readouterr().out.split()[1::2]]
    assert len(losses) == 6 and all(loss > 0 for loss in losses)


@pytest.mark.parametrize("line", ["--plugin F methods", "methods --plugin F", "methods --plugin=F"])
def test_a_plugin_may_stand_anywhere_on_the_line(line, plugin):
    del METHODS["chatty"]
    words = [word.replace("F", str(plugin)) for word in line.split()]
    assert '"chatty"' in CliRunner().invoke(app, [*words, "--json"]).stdout


def test_a_run_keeps_its_plugins_source_and_commit_and_refuses_edited_parts(images, plugin):
    git = ["git", "-C", plugin.parent, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init"], ["add", plugin.name], ["commit", "-m", "Add parts"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    out, settings = plugin.parent / "out", TINY | {"method.name": "cosine", "backbone": "maps"}
    run = fscil_ray.run(images, out, settings=settings, debug=True, quiet=True)
    assert (run.manifest.plugins, run.manifest.git_commit) == ([str(plugin)], commit)
    assert (out / "plugins/parts.py").read_text() == PARTS

    plugin.write_text(PARTS.replace("ReLU", "GELU"))
    load_plugin(plugin)
    with pytest.raises(fscil_ray.UserError, match="the code of maps was"):
        fscil_ray.run(images, out, settings=settings, debug=True, quiet=True)


def test_extending_offers_every_built_in_method_and_objective():
    modules = [sys.modules[METHODS[name].__module__] for name in BUILT_IN]
    defined = {value for module in modules for value in vars(module).values() if isclass(value)}
    objectives = {each for each in defined if issubclass(each, extending.Objective)}
    offered = {getattr(extending, name) for name in extending.__all__}
    assert objectives | {METHODS[name] for name in BUILT_IN} <= offered


def test_the_docs_backbone_and_augmentation_train(images, tmp_path):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    (file := tmp_path / "from_docs.py").write_text(page.split("```python")[-1].partition("```")[0])
    load_plugin(file)
    [job] = plan(images, COSINE | {"backbone": "two_layers", "method.augmentations": ["dimmed"]})
    train_base_model(job, Worker(CPU))
    assert weights_of(job)["2.weight"].shape == (64, 32, 3, 3)
