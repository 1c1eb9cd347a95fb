"""Where batch norm is fixed by default, and that a stored folder keeps the defaults it had."""

from functools import partial

import pytest
from safetensors.torch import save_file

import fscil_ray
from fscil_ray.api.run import plan_run
from fscil_ray.api.stored_defaults import has_earlier_defaults
from fscil_ray.common.progress import SILENT
from fscil_ray.config.sources import build_config
from fscil_ray.methods.registry import METHODS
from fscil_ray.pipeline.recipes import planned_recipe
from fscil_ray.reporting.replanning import Replanner
from fscil_ray.reporting.run_images import RunImages
from fscil_ray.training.backbones.backbone import BackboneSpec, create_network
from fscil_ray.training.backbones.resolve import ALIASES
from tests.helpers import trial_planner
from tests.unit.test_growing import RELEASED

SMALL = {"backbone": "resnet18", "image_size": 32, "device": "cpu", "precision": "fp32"}
SMALL |= {"train.epochs": 1, "method.views": "single"}
PROTOCOL = {"protocol.base_classes": 4, "protocol.base_samples": 6, "protocol.classes": 5}


@pytest.fixture(autouse=True)
def tiny_resnet18(cache, monkeypatch):
    monkeypatch.setitem(ALIASES, "resnet18", "test_resnet")
    (folder := cache.root / "pretrained").mkdir(parents=True, exist_ok=True)
    weights = create_network("test_resnet", zero_init_last=False).state_dict()
    save_file(weights, folder / "test_resnet.r160_in1k.safetensors")


def as_an_earlier_release(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fscil_ray.api.workspace.has_earlier_defaults", lambda out: True)
        return command()


@pytest.mark.parametrize(
    ("method", "settings", "expected"),
    [
        ("cosine", {}, "fixed"),
        ("cec", {"protocol.name": "emds7", "train.epochs": 5}, "fixed"),
        ("teen", {}, "batch"),
        ("savc", {}, "fixed"),
        ("savc", {"protocol.name": "fgde"}, "batch"),
        ("fgde", {}, "fixed"),
        ("fgde", {"protocol.name": "fgde"}, "batch"),
        ("joint", {}, "batch"),
        ("cosine", {"train.batch_norm": "batch"}, "batch"),
        ("cosine", {"protocol.name": "cub200"}, "batch"),
        ("cosine", {"train.lr": 0.1}, "batch"),
        ("cosine", {"train.optimiser": "adamw"}, "batch"),
        ("cosine", {"pretrained": False}, "batch"),
        ("cosine", {"pretrained": "own.safetensors"}, "batch"),
        ("cosine", {"backbone": "resnet50"}, "batch"),
        ("cosine", {"backbone": "resnet50", "train.batch_norm": "fixed"}, "fixed"),
    ],
)
def test_batch_norm_is_fixed_only_where_that_was_tried(method, settings, expected):
    config = build_config(settings)
    weights = None if config.pretrained is False else "weights"
    spec = BackboneSpec(config.backbone or ALIASES["resnet18"], 32, {}, 8, (), (), weights)
    assert planned_recipe(METHODS[method](), config, spec, 100, {}, False).batch_norm == expected


@pytest.mark.parametrize(
    ("search", "config", "expected"),
    [
        ({"method.scale": [8, 16]}, {}, "fixed"),
        ({"backbone": ["resnet18", "resnet20"]}, {}, "batch"),
        ({"pretrained": [True, False]}, {}, "batch"),
        ({"backbone": ["resnet18", "resnet20"]}, {"train.batch_norm": "fixed"}, "fixed"),
    ],
)
def test_a_sweeps_trials_and_its_winner_have_one_kind_of_batch_norm(
    search, config, expected, images
):
    usual = {key: value for key, value in (SMALL | PROTOCOL).items() if key not in search}
    content = {"config": usual | config | {"method.name": "cosine"}, "search": search}
    planner = trial_planner(images, content)
    for point in planner.corners(tuple(search)):
        [trial] = planner.jobs(point)
        _, [winner], _ = plan_run(planner.job_planner, planner.config(point))
        assert trial.recipe.batch_norm == winner.recipe.batch_norm == expected


def test_released_folders_have_the_earlier_defaults(tmp_path):
    assert all(has_earlier_defaults(RELEASED / name) for name in ("run", "sweep", "classifier"))
    assert not has_earlier_defaults(tmp_path) and not has_earlier_defaults(None)


@pytest.mark.parametrize("is_earlier", [False, True])
def test_a_run_grows_and_is_planned_again_as_it_began(
    is_earlier, images, cache, tmp_path, monkeypatch
):
    settings = SMALL | PROTOCOL | {"method.name": ["calibrated", "cosine"], "draws": 1}
    run = partial(fscil_ray.run, images, tmp_path / "run", settings=settings, debug=True)
    _ = as_an_earlier_release(run, monkeypatch) if is_earlier else run()
    grown = run(seeds=2)
    assert len(grown.summary) == 4 and grown.manifest.earlier_defaults == is_earlier
    replanner = Replanner(RunImages(images, grown.manifest.identity), cache, SILENT)
    cosine, calibrated = (replanner.job(grown, name, 1) for name in ("cosine", "calibrated"))
    assert not cosine.needs_training
    assert cosine.recipe.batch_norm == ("batch" if is_earlier else "fixed")
    assert bool(calibrated.method.part_weights) != is_earlier


def test_a_run_without_part_weights_is_planned_again_without(images, cache, tmp_path):
    settings = SMALL | PROTOCOL | {"method.part_weights": False}
    run = fscil_ray.run(images, tmp_path / "run", settings=settings, debug=True)
    job = Replanner(RunImages(images, run.manifest.identity), cache, SILENT).job(
        run, "calibrated", 0
    )
    assert job.method.part_weights is False


@pytest.mark.parametrize("method", ["calibrated", "cosine"])
def test_the_same_fit_returns_an_earlier_model(method, images, tmp_path, monkeypatch, capsys):
    settings = SMALL | {"method.name": method}
    fit = partial(fscil_ray.fit, images, tmp_path / "model", settings=settings)
    as_an_earlier_release(fit, monkeypatch)
    fit()
    assert "already holds this model" in capsys.readouterr().err
