"""How a standard protocol's recipes reach a job, and what a user's settings change in them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from fscil_ray.config.sources import build_config, flatten
from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.images.squares import read_square
from fscil_ray.data.protocol import resolve_protocol
from fscil_ray.data.split import Split
from fscil_ray.extending import Cosine, Recipe, register
from fscil_ray.methods.official import SHARED, official_settings, recipes_in
from fscil_ray.methods.registry import BUILT_IN, METHODS, checked_config
from fscil_ray.pipeline.base_model import initial_backbone
from fscil_ray.pipeline.defaults import defaults_of
from fscil_ray.pipeline.planner import Planner
from fscil_ray.pipeline.training_images import training_images
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.training.backbones.vit_blocks import VIT_B16
from fscil_ray.training.loop import batches
from fscil_ray.training.worker import Worker
from tests.cards import trained
from tests.helpers import BRIEF, CPU, batch_of, catalog_of, plan, random_images, task_of

FEW = {"protocol.classes": 8, "protocol.base_classes": 6, "protocol.base_samples": 4}
FEW |= {"protocol.shots": 1, "pretrained": False}


def job_under(protocol, data, method="cosine", settings=None):
    given = FEW | {"protocol.name": protocol, "method.name": method} | (settings or {})
    config, planner = build_config(given), Planner(read_catalog(data), Cache.open())
    return planner.jobs(config, *planner.protocol(config.protocol))[0]


def rates(job, *epochs):
    return pytest.approx([job.recipe.lr_at(epoch) for epoch in epochs])


def test_cifar_100_gives_cosine_the_recipe_of_its_readme(noise):
    job = job_under("cifar100", noise)
    assert (job.backbone.name, job.pack.size, job.method.cropping) == ("resnet20", 32, "padded")
    assert job.backbone.mean == (0.507, 0.487, 0.441) and job.recipe.epochs == 100
    assert rates(job, 0, 59, 60, 69, 70, 99) == [0.1, 0.1, 0.01, 0.01, 0.001, 0.001]
    assert job.model_key != job_under("cifar100", noise, settings={"mean": [0, 0, 0]}).model_key


def test_each_part_of_a_schedule_is_a_setting(noise):
    def under(**train):
        return job_under("cifar100", noise, settings={f"train.{k}": v for k, v in train.items()})

    assert rates(under(schedule="cosine"), 0, 50) == [0.1, 0.05]
    assert rates(under(warm_up=0.1), 0, 9, 55) == [0.01, 0.1, 0.05]
    assert rates(under(decay=0.5, epochs=10), 5, 6, 7) == [0.1, 0.05, 0.025]
    assert rates(under(decay_at=[0.5]), 49, 50, 99) == [0.1, 0.01, 0.01]
    assert under(epochs=10).recipe.length == 0.1


def test_a_users_method_gets_its_parents_recipe_but_for_what_it_defines(noise):
    @register
    class Variant(Cosine):
        name = "variant"

    @register
    class Own(Cosine):
        name = "own"
        recipe = Recipe(7, 8, 0.1, momentum=0, weight_decay=0)
        cropping: str = "resized"

    try:
        variant, own = (job_under("cifar100", noise, name) for name in ("variant", "own"))
    finally:
        del METHODS["variant"], METHODS["own"]
    assert variant.recipe == job_under("cifar100", noise).recipe
    assert (own.recipe, own.method.cropping) == (Own.recipe, "resized")


def test_a_resnet_18_from_scratch_starts_with_its_residuals_open(images):
    [job] = plan(images, {"backbone": "resnet18", "image_size": 32})
    assert initial_backbone(job, CPU).network.layer1[0].bn2.weight.eq(1).all()


@pytest.mark.parametrize("protocol", ["cub200", "miniimagenet"])
def test_training_crops_the_whole_picture_and_testing_sees_its_middle(protocol, tmp_path):
    chance = np.random.default_rng(0)
    for label in range(8):
        (tmp_path / f"data/{label}").mkdir(parents=True)
        for number in range(6):  # a red strip at the left end of a wide blue picture
            pixels = np.zeros((50, 100, 3), np.uint8)
            pixels[..., 2], pixels[:, :3, 0] = chance.integers(100, 255, (50, 100)), 255
            Image.fromarray(pixels).save(tmp_path / f"data/{label}/{number}.png")
    job = job_under(protocol, tmp_path / "data", settings={"image_size": 32})
    base = job.base_images
    images = training_images(job, base.digests, torch.tensor(base.labels))
    recipe = replace(job.recipe, steps=2)
    epochs = (
        batches(images, recipe, torch.Generator().manual_seed(n), Worker(CPU)) for n in range(9)
    )
    objective = job.method.objective(initial_backbone(job, CPU), task_of(6, 24, 24))
    seen = [(batch, objective.views(batch)["plain"]) for epoch in epochs for batch in epoch]
    assert all(view.shape[1:] == (3, 32, 32) for _, view in seen)
    assert all(batch.uncropped.aspects.eq(2).all() for batch, _ in seen)
    assert max(batch.images[:, 0].max() for batch, _ in seen) < 0.3
    assert max(view[:, 0].max() for _, view in seen) > 0.7


def test_trimming_is_squashing_to_92_pixels_and_taking_the_central_84(tmp_path):
    ramp = np.linspace(0, 255, 300)[None, :, None] * np.linspace(0.3, 1, 200)[:, None, None]
    (picture := Image.fromarray(np.tile(ramp, 3).astype(np.uint8))).save(tmp_path / "a.png")
    expected = np.asarray(picture.resize((92, 92), Image.BILINEAR))[4:88, 4:88]
    np.testing.assert_allclose(read_square(tmp_path / "a.png", 84, "trim"), expected, atol=1)


def test_a_second_stage_goes_on_from_cosines_cached_model_to_the_same_weights(images):
    cosine, cec = plan(images, BRIEF | {"method.name": ["cosine", "cec"]})
    *expected, messages = trained(cec)
    assert messages == []
    trained(cosine)
    *found, [message] = trained(cec)
    assert "starts from the base model of cosine" in message
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("protocol", ["cifar100", "miniimagenet", "cub200"])
@pytest.mark.parametrize("method", ["cec", "limit"])
def test_cec_and_limit_share_cosines_base_model_on_each_set(noise, method, protocol):
    small = {"image_size": 32}
    cosine, job = (job_under(protocol, noise, name, small) for name in ("cosine", method))
    assert job.first_stage.model_key == cosine.model_key


def test_limit_chains_its_fake_tasks_only_under_its_recipes(noise):
    tasks = [job_under(name, noise, "limit").method.fake_tasks for name in ("cifar100", "cub200")]
    assert (tasks, METHODS["limit"]().fake_tasks) == ([32, 32], 1)


def test_second_stages_on_cifar_100_follow_their_readmes(noise):
    cec, limit = (job_under("cifar100", noise, name) for name in ("cec", "limit"))
    episodes, faking = cec.stages[1].recipe, limit.stages[1].recipe
    assert (episodes.epochs, episodes.steps, faking.epochs) == (100, 50, 20)
    assert [episodes.lr_at(n) for n in (19, 20, 99)] == pytest.approx([2e-3, 1e-3, 1.25e-4])
    assert [faking.lr_at(n) for n in (1, 2, 19)] == pytest.approx([2e-4, 6e-5, 5.4e-6])
    backbone = initial_backbone(cec, CPU)
    _, (factor, adapter) = cec.stages[1].objective(backbone, task_of(6, 24, 24)).groups()
    assert factor == pytest.approx(0.1) and set(adapter) == set(backbone.extra.parameters())


@pytest.mark.parametrize("protocol", ["cifar100", "miniimagenet", "cub200"])
@pytest.mark.parametrize("method", ["cec", "limit"])
def test_the_official_second_stages_see_the_images_as_they_are(noise, method, protocol):
    def unchanged_in_each_stage(settings):
        job = job_under(protocol, noise, method, {"image_size": 32} | settings)
        backbone = initial_backbone(job, CPU)
        task = replace(task_of(6, 24, 24), prototypes=lambda: torch.ones(6, backbone.spec.width))
        batch = replace(batch_of(random_images(24, 32)), companion=batch_of(random_images(3, 32)))
        views = [stage.objective(backbone, task).views(batch)["plain"] for stage in job.stages]
        return [torch.equal(view, batch.images) for view in views]

    assert unchanged_in_each_stage({"method.cutout": 8}) == [False, True]
    assert unchanged_in_each_stage({"method.second_augmented": True}) == [False, False]


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_recipe_sets_valid_values_of_its_own_methods_keys(name):
    own_keys = {f"method.{key}" for key in METHODS[name].model_fields}
    for protocol, recipe in recipes_in(name).items():
        settings = flatten(recipe.settings)
        assert protocol in recipes_in(SHARED) and bool(settings) == bool(recipe.source)
        assert {key for key in settings if key.startswith("method.")} <= own_keys
        checked_config(settings | {"method.name": name})


def defaults_under(protocol, name, backbone=None):
    config = build_config({"protocol.name": protocol, "method.name": name, "backbone": backbone})
    return defaults_of(config, METHODS[name]())


def test_a_vit_b16_selects_the_set_up_for_it():
    full = defaults_under("cifar100", "ranpac", "vit_base_patch16_224")
    assert full.items() >= {"method.adapter": 64, "method.calibration": 0.25}.items()
    assert "method.adapter" not in defaults_under("cifar100", "ranpac")
    cosine = defaults_under("cifar100", "cosine", VIT_B16)
    assert (cosine["pretrained"], cosine["image_size"], cosine.get("train.lr")) == (True, 224, None)
    assert defaults_under("cifar100", "asp")["train.batch_size"] == 48
    assert "pretrained" not in defaults_under("miniimagenet", "asp")
    assert defaults_under("imagenetr", "cosine")["backbone"] == VIT_B16
    assert defaults_under("imagenetr", "asp")["method.prompt_length"] == 10


def test_imagenet_r_gives_each_base_class_all_its_images_in_label_order():
    catalog = catalog_of({f"n{number:03}": 10 + 5 * (number % 7) for number in range(200)})
    config = build_config({"protocol.name": "imagenetr"})
    protocol, holdout = resolve_protocol(config.protocol, catalog)
    assert protocol.describe() == "100 base classes x up to 32 images, then 10 x 10-way 5-shot"
    assert list(protocol.classes) == catalog.labels
    labels = Split(protocol, holdout, 0).support(0).labels
    assert np.bincount(labels).tolist() == [8 + 4 * (number % 7) for number in range(100)]
    again = build_config({"protocol.name": "imagenetr"} | protocol.as_settings())
    assert resolve_protocol(again.protocol, catalog)[0] == protocol


def test_a_recipe_for_a_transformer_is_not_given_to_a_resnet(noise):
    method = METHODS["wang2024"]()
    assert official_settings(method, "cifar100", None)["pretrained"] is True
    job = job_under("cifar100", noise, "wang2024", {"backbone": "resnet20"})
    assert (job.pack.size, job.recipe.epochs) == (32, method.recipe.epochs)
