import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from sklearn.preprocessing import normalize

from fscil_ray.config.sources import build_config
from fscil_ray.methods.heads.whitened import CalibratedHead
from fscil_ray.methods.registry import METHODS
from fscil_ray.pipeline.base_model import load_base_model, train_base_model
from fscil_ray.pipeline.defaults import with_defaults
from fscil_ray.training.backbones.descriptors import object_weights
from fscil_ray.training.backbones.resolve import resolve_backbone
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, plan, random_images, space, trial_planner

DINO = "vit_small_patch14_dinov2.lvd142m"


def clusters(counts, width=12, noise=0.6, seed=0):
    chance, labels = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    centres, shape = 1 + chance.normal(size=(len(counts), width)), chance.random(width) + 0.5
    vectors = centres[labels] + noise * shape * chance.normal(size=(len(labels), width))
    return torch.tensor(vectors, dtype=torch.float32)[:, None], torch.tensor(labels)


def taught(embeddings, labels, base):
    head = CalibratedHead()
    for session in (labels < base, labels >= base):
        head.add_classes(embeddings[session], labels[session])
    return head


def test_scores_agree_with_the_equations():
    embeddings, labels = clusters([9, 9, 9, 3, 1])
    x, y = normalize(embeddings[:, 0].double()), labels.numpy()
    within = np.mean([np.cov(x[y == c].T, bias=True) for c in range(3)], 0)
    shrunk = within + np.trace(within) / 12 * np.eye(12)
    z = normalize((x - x[y < 3].mean(0)) @ np.linalg.inv(sqrtm(shrunk)))
    means = np.array([z[y == c].mean(0) for c in range(5)])
    # The mean dot product of a class's distinct images is the same unbiased length, by another way.
    pairs = [(z[y == c] @ z[y == c].T)[np.triu_indices(sum(y == c), 1)].mean() for c in range(4)]
    lengths = np.maximum([*pairs, np.mean(pairs[:3])], 0.02)
    expected = z @ means.T / np.sqrt((lengths + (means**2).sum(1)) / 2)
    np.testing.assert_allclose(taught(embeddings, labels, 3)(embeddings), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_further_images_give_the_prototype_of_all_at_once(seed):
    embeddings, labels = clusters([8, 8, 7], seed=seed)
    head = taught(embeddings[: 17 + seed], labels[: 17 + seed], 2)
    before = head.state["prototypes"]
    head.extend_class(2, embeddings[17 + seed :])
    torch.testing.assert_close(head.state, taught(embeddings, labels, 2).state)
    assert head.state["prototypes"][:2].equal(before[:2])


@pytest.mark.parametrize(("counts", "noise"), [([1, 1, 1], 1), ([3, 3, 2], 1), ([9, 9, 1], 0)])
def test_too_few_or_identical_images_go_without_whitening(counts, noise):
    embeddings, labels = clusters(counts, noise=0.1 * noise)
    head = taught(embeddings, labels, 2)
    assert not head.whitens and head(embeddings).argmax(1).equal(labels)


@pytest.mark.parametrize(
    "name", ["resnet20", "test_resnet", "test_vit", "test_efficientnet", "test_convnext"]
)
def test_an_embedding_is_the_same_for_every_rotation_and_mirroring(name, cache):
    backbone = resolve_backbone(name, False, 64, cache).build(None, CPU).eval()
    image, method = random_images(1, 64), METHODS["calibrated"]()
    turned = torch.cat([image, image.rot90(1, (2, 3)), image.flip(3), image.flip(2)])
    first, *others = method.embed(backbone, turned).detach()
    torch.testing.assert_close(others, [first] * 3)
    assert first.shape[-1] > backbone.spec.width
    upright = METHODS["calibrated"](views="upright").embed(backbone, turned)
    assert [torch.allclose(e, upright[0], atol=1e-6) for e in upright] == [True, False, True, False]


def test_pooling_weights_lie_on_the_object():
    image = torch.full((1, 3, 8, 8), 0.9)
    image[..., 2:4, 4:6] = 0.26
    expected = torch.zeros(4, 4)
    expected[1, 2] = 0.8
    torch.testing.assert_close(object_weights(image, (4, 4))[0, 0], expected, atol=1e-3, rtol=0)


def test_another_head_or_other_views_share_the_base_model_but_not_its_embeddings(images):
    changes = ({}, {"method.head": "calibrated"}, {"method.views": "all"})
    jobs = [plan(images, {"method": "savc"} | change)[0] for change in changes]
    assert len({job.model_key for job in jobs}) == 1
    assert len({job.embedding_key for job in jobs}) == 3
    assert isinstance(jobs[1].method.make_head({}), CalibratedHead)


def test_the_fine_tune_is_joined_with_the_untuned_network(images):
    tuned, plain = (plan(images, {"method": "calibrated", "method.finetune": f})[0] for f in (1, 0))
    train_base_model(tuned, Worker(CPU))
    pictures = random_images(2, 16)
    joined, alone = (j.method.embed(load_base_model(j, CPU), pictures) for j in (tuned, plain))
    new, old = joined.chunk(2, -1)
    torch.testing.assert_close(old * 2**0.5, alone)
    assert (new - old).abs().max() > 1e-3


def test_each_method_has_its_own_default_backbone_but_a_search_compares_on_one(images):
    def backbone(*names):
        return with_defaults(build_config({"method.name": list(names)})).backbone

    assert with_defaults(build_config({})).backbone == backbone("calibrated") == DINO
    assert (backbone("savc", "fgde"), backbone("savc", "calibrated")) == ("resnet18", None)
    content = space({"method.name": ["calibrated", "frozen"]})
    del content["config"]["backbone"]
    assert (
        trial_planner(images, content).config({"method.name": "calibrated"}).backbone == "resnet18"
    )
