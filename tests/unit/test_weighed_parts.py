"""The default's weights for the parts of its descriptor, and the partner of the accurate preset."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.linalg import sqrtm
from scipy.special import log_softmax
from sklearn.preprocessing import normalize

import fscil_ray
from fscil_ray.errors import UserError
from fscil_ray.methods.calibrated import Calibrated
from fscil_ray.methods.heads import weighed
from fscil_ray.methods.heads.weighed import WeighedHead, part_weights
from fscil_ray.methods.presets import PRESETS
from fscil_ray.pipeline.base_model import load_base_model, train_base_model
from fscil_ray.pipeline.batching import embed_pictures
from fscil_ray.training.backbones.backbone import create_network
from fscil_ray.training.backbones.descriptors import parted_descriptors
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, plan, random_images

SMALL = {"backbone": "test_vit", "image_size": 32, "device": "cpu", "precision": "fp32"}
PARTNER = {"method.partner": "test_resnet", "train.epochs": 1}


def unit_parts(noises, classes=6, each=10, width=8, seed=0):
    """(images, parts, width), where each part scatters about its classes' centres by its noise."""
    chance, labels = np.random.default_rng(seed), np.repeat(np.arange(classes), each)
    parts = [
        chance.normal(size=(classes, width))[labels]
        + noise * chance.normal(size=(len(labels), width))
        for noise in noises
    ]
    return torch.tensor(np.stack([normalize(p) for p in parts], 1)).float(), torch.tensor(labels)


@pytest.fixture
def weights(cache, tmp_path):
    """Pretrained weights for both networks: the partner's in the cache, and a file."""
    torch.manual_seed(3)
    (folder := cache.root / "pretrained").mkdir(parents=True, exist_ok=True)
    partner = create_network("test_resnet", zero_init_last=False).state_dict()
    save_file(partner, folder / "test_resnet.r160_in1k.safetensors")
    save_file(create_network("test_vit").state_dict(), tmp_path / "vit.safetensors")
    return partner, {"pretrained": str(tmp_path / "vit.safetensors")}


@pytest.mark.parametrize("telling", range(3))
def test_the_part_that_tells_classes_apart_gets_the_weight(telling):
    parts, labels = unit_parts([0.5 if n == telling else 30 for n in range(3)], seed=telling)
    assert part_weights(parts, labels)[telling] > 0.75


def test_no_other_weights_have_a_lower_leave_one_out_loss(monkeypatch):
    monkeypatch.setattr(weighed, "PRIOR_STRENGTH", 0)
    parts, labels = unit_parts([1.5, 2, 3])
    x = np.stack([normalize(p - p.mean(0)) for p in parts.double().numpy().swapaxes(0, 1)], 1)
    y, cosines = labels.numpy(), np.zeros((60, 6, 3))
    for image, label, part in np.ndindex(cosines.shape):
        mean = x[(y == label) & (np.arange(60) != image), part].mean(0)
        cosines[image, label, part] = x[image, part] @ mean / np.linalg.norm(mean)

    def loss(shares):
        scales = np.linspace(1, 20, 400)[:, None, None]
        return -log_softmax(scales * (cosines @ shares), 2)[:, range(60), y].mean(1).max()

    others = np.random.default_rng(0).dirichlet([2, 2, 2], 60)
    assert loss(part_weights(parts, labels).numpy()) <= min(map(loss, others)) + 1e-4


def test_a_projection_is_each_parts_whitening_under_the_last_networks_weights():
    parts, labels = unit_parts([0.01, 1, 1, 3, 1, 2])  # the first is as a trained network's
    head = WeighedHead(networks=2)
    head.add_classes(parts.flatten(1)[:, None], labels)
    shares, expected = part_weights(parts[:, 3:], labels).tolist() * 2, []
    for x, share in zip(parts.double().numpy().swapaxes(0, 1), shares, strict=True):
        within = np.mean([np.cov(x[labels == c].T, bias=True) for c in range(6)], 0)
        root = sqrtm(within + np.trace(within) / 8 * np.eye(8))
        z = normalize((x - x.mean(0)) @ np.linalg.inv(root))
        expected.append(share / 2 * z @ z.T)
    projected = head.project(parts.flatten(1)[:, None])[:, 0]
    np.testing.assert_allclose(projected @ projected.T, sum(expected), atol=1e-4)


@pytest.mark.parametrize("counts", [[1, 1, 1], [3, 2], [12, 1], [6, 6, 1]])
def test_small_and_single_image_classes_are_learned(counts):
    parts, labels = unit_parts([0.1] * 3, len(counts), each=12)
    kept = torch.cat([torch.arange(12) < count for count in counts])
    head, embeddings = WeighedHead(), parts.flatten(1)[kept, None]
    head.add_classes(embeddings, labels[kept])
    assert head(embeddings).argmax(1).equal(labels[kept])


def test_the_maps_parts_are_its_mean_and_deviation_over_the_object():
    class Fixed:
        def pooled_and_maps(self, images, depth):
            maps = torch.full((1, 2, 4, 4), 50.0)
            maps[0, :, 1, 1:3] = torch.tensor([[1.0, 5.0], [3.0, 3.0]])
            return torch.tensor([[0.0, 0.0, 2.0]]), maps

    image = torch.ones(1, 3, 4, 4)
    image[..., 1, 1:3] = torch.tensor([0.25, 0.75])  # contrasts of 3 to 1
    expected = torch.tensor([0, 0, 1, 2 / 13**0.5, 3 / 13**0.5, 0, 1, 0, 0]) / 3**0.5
    torch.testing.assert_close(
        parted_descriptors([Fixed()], image)[0, 0], expected, atol=0.01, rtol=0
    )


def test_only_the_built_in_method_with_an_untrained_network_weighs_by_default(images):
    def weighs(**settings):
        [job] = plan(images, SMALL | {"method": {"name": "calibrated"} | settings})
        return isinstance(job.method.make_head({}), WeighedHead)

    assert weighs() and weighs(finetune=True) and weighs(adapter=8, part_weights=True)
    assert not weighs(adapter=8) and not weighs(part_weights=False)
    assert not weighs(name="cosine", head="calibrated")


@pytest.mark.parametrize("finetune", [False, True])
def test_a_partner_keeps_its_own_weights_and_joins_the_descriptor(images, weights, finetune):
    partner, pretrained = weights
    settings = SMALL | pretrained | {"method.name": "calibrated", "method.finetune": finetune}
    [job], [alone] = plan(images, settings | PARTNER), plan(images, settings)
    assert job.model_key != alone.model_key
    train_base_model(job, Worker(CPU))
    backbone = load_base_model(job, CPU)
    torch.testing.assert_close(backbone.extra.second.network.state_dict(), partner)
    start = load_file(job.cache.fetch(job.backbone.weights))["blocks.0.mlp.fc1.weight"]
    assert backbone.network.blocks[0].mlp.fc1.weight.equal(start) != finetune
    pictures = random_images(2, 32)
    own = parted_descriptors([backbone.extra.second], pictures)
    joined = job.method.of_view(backbone, pictures).chunk(2, -1)[1]
    torch.testing.assert_close(joined * 2**0.5, own)


@pytest.mark.parametrize("finetune", [False, True])
def test_a_saved_model_holds_its_partner(images, weights, tmp_path, monkeypatch, finetune):
    settings = SMALL | weights[1] | PARTNER | {"method.finetune": finetune}
    model = fscil_ray.fit(images, tmp_path / "model", preset="accurate", settings=settings)
    stored = load_file(tmp_path / "model/extra.safetensors")
    torch.testing.assert_close(stored, {f"second.network.{k}": v for k, v in weights[0].items()})
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "empty"))
    files = sorted(next(images.iterdir()).iterdir())
    assert [p.nearest[0][0] for p in model.predict(files)].count(files[0].parent.name) > 5
    backbone = fscil_ray.Classifier(tmp_path / "model")._embedder.backbone
    assert (
        embed_pictures(model._method, backbone, np.zeros((1, 32, 32, 3), np.uint8)).isfinite().all()
    )

    facts = json.loads((tmp_path / "model/model.json").read_text())
    facts["second_backbone"]["name"] = "hf-hub:someone/network"
    (tmp_path / "model/model.json").write_text(json.dumps(facts))
    with pytest.raises(UserError, match="not a plain timm"):
        fscil_ray.Classifier(tmp_path / "model")


def test_the_accurate_preset_lets_the_images_choose_but_takes_no_shortcuts():
    own = {key.removeprefix("method."): value for key, value in PRESETS["accurate"].items()}
    assert Calibrated(**own).open_choice(None) and not Calibrated(**own).takes_shortcuts(None)
    assert not Calibrated(**own).open_choice("resnet18")
    assert not Calibrated(finetune=True).open_choice(None)
