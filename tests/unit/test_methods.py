import math

import pytest
import torch
from torch.nn.functional import normalize

from fscil_ray.errors import UserError
from fscil_ray.methods.fgde import Fgde
from fscil_ray.methods.moco import EMPTY, SupervisedMoco
from fscil_ray.methods.registry import METHODS
from fscil_ray.methods.savc import Savc
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.training.backbones.resolve import resolve_backbone
from fscil_ray.training.step import Step
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, batch_of, circumstances, random_images, task_of

COLOUR = circumstances()


def backbone(precision="fp32"):
    spec = resolve_backbone("resnet20", False, 16, Cache.open())
    torch.manual_seed(0)
    return spec.build(None, CPU, precision)


def objective_of(method, precision="fp32"):
    task = task_of(4, 20, 4)
    return method.adapted(COLOUR).objective(backbone(precision), task)


def test_contrastive_loss_agrees_with_the_equation():
    moco = SupervisedMoco(backbone(), length=10, momentum=0.9, temperature=0.07, width=128)
    queued, queued_labels = normalize(torch.randn(7, 128)), [0, 1, 2, 0, 5, 0, 3]
    moco.enqueue(queued, torch.tensor(queued_labels))
    queries, keys = (normalize(torch.randn(2, views, 2, 128), dim=-1) for views in (3, 1))
    labels = torch.tensor([[[0, 1]], [[4, 5]]])

    losses = []
    for image, view, n in torch.cartesian_prod(*map(torch.arange, (2, 3, 2))):
        query, label = queries[image, view, n], labels[image, 0, n]
        logits = [(float(query @ k) / 0.07, y) for k, y in zip(queued, queued_labels, strict=True)]
        positives = [float(query @ keys[image, 0, n]) / 0.07] + [v for v, y in logits if y == label]
        negatives = [v for v, y in logits if y != label]
        terms = [math.log(1 + sum(math.exp(j - p) for j in negatives)) for p in positives]
        losses.append(sum(terms) / len(terms))
    assert moco.loss(queries, keys, labels).item() == pytest.approx(sum(losses) / 12, rel=1e-5)


def test_the_queue_drops_its_oldest_with_labels_aligned():
    moco = SupervisedMoco(backbone(), length=5, momentum=0.9, temperature=0.07, width=128)
    for labels in torch.arange(9).view(3, 3):
        moco.enqueue(labels[:, None].float().expand(-1, 128), labels)
    assert moco.queue[:, 0].tolist() == moco.queue_labels.tolist()
    assert {6, 7, 8} < set(moco.queue_labels.tolist()) < set(range(3, 9))


def test_the_key_encoder_follows_by_momentum_and_gets_no_gradient():
    objective = objective_of(Savc(key_momentum=0.9))
    query, key = (
        encoder.projector[0].weight
        for encoder in (objective.moco.query_encoder, objective.moco.key_encoder)
    )
    query.data += 1
    expected = 0.9 * key + 0.1 * query.detach()
    objective(batch_of(random_images(4, 16)))["loss"].backward()
    torch.testing.assert_close(key, expected)
    assert all(parameter.grad is None for parameter in objective.moco.key_encoder.parameters())


def test_every_view_meets_the_key_and_label_of_its_own_image_and_transform(monkeypatch):
    monkeypatch.setattr("fscil_ray.methods.savc.random_colours", lambda views, uniform: views)
    objective = objective_of(Savc(transforms="colour3"))
    # Channel c of image i holds 3i + c, so the red of transform n shows the virtual label 3i + n.
    marked = torch.arange(12.0).view(4, 3, 1, 1).expand(-1, -1, 16, 16)

    def red(views):
        return views[..., 0, :, :].mean((-2, -1)).round()[..., None].expand(*views.shape[:3], 128)

    seen = []
    objective.moco.query_encoder.forward = objective.moco.key_encoder.forward = red
    objective.moco.loss = lambda *arguments: seen.append(arguments) or torch.zeros(())
    objective(batch_of(marked, torch.arange(4)))
    assert [queries.shape[1] for queries, _, _ in seen] == [1, 4]
    for queries, keys, labels in seen:
        assert (queries[..., 0] == labels).all() and (keys[..., 0] == labels).all()
    assert objective.moco.queue[:12, 0].tolist() == objective.moco.queue_labels[:12].tolist()
    assert (objective.moco.queue_labels[12:] == EMPTY).all()


def two_steps(method):
    objective = objective_of(method)
    optimiser = torch.optim.SGD(objective.parameters(), lr=0.1)
    for seed in range(2):  # the second has negatives in its queue
        terms = Step(objective, optimiser, Worker(CPU), scaled=False)(
            batch_of(random_images(4, 16), seed=seed)
        )
    return terms, objective.backbone.state_dict()


def test_fgde_without_bands_is_savc():
    shared = {"transforms": "fgde", "crop_size": 8}
    fgde, savc = two_steps(Fgde(low_weight=0, high_weight=0, **shared)), two_steps(Savc(**shared))
    torch.testing.assert_close(fgde, savc, rtol=0, atol=0)


def test_savc_without_transforms_or_contrast_is_cosine():
    savc = two_steps(Savc(transforms="none", global_weight=0, local_weight=0))
    torch.testing.assert_close(savc[1], two_steps(METHODS["cosine"]())[1])


def test_fgdes_loss_is_the_weighted_sum_of_its_terms():
    terms, _ = two_steps(Fgde(low_weight=0.3))
    weights = {"classification": 1, "global": 0.2, "local": 0.8, "low": 0.3, "high": 0.1}
    assert all(terms[name] > 0 for name in weights)
    torch.testing.assert_close(terms["loss"], sum(w * terms[name] for name, w in weights.items()))


@pytest.mark.parametrize("fusion", ["product", "sum"])
@pytest.mark.parametrize("band", ["low", "high"])
def test_each_band_reaches_the_backbone_but_not_its_running_statistics(band, fusion):
    def after_backward(**weights):
        off = {"low_weight": 0, "high_weight": 0}
        objective = objective_of(Fgde(fusion=fusion, **off | weights))
        objective(batch_of(random_images(4, 16)))["loss"].backward()
        convolution, norm, _ = objective.backbone.network.stem
        return convolution.weight.grad, norm.running_mean

    gradient, statistics = after_backward(**{f"{band}_weight": 1})
    plain_gradient, plain_statistics = after_backward()
    assert (gradient - plain_gradient).norm() > 0.01 * plain_gradient.norm()
    assert statistics.equal(plain_statistics)


def test_fgde_replays_base_features_only_where_the_protocol_allows():
    no_replay = circumstances(replay=False)
    assert (Fgde().adapted(COLOUR).update_steps, Fgde().adapted(no_replay).update_steps) == (10, 0)
    with pytest.raises(UserError, match=r"protocol\.replay=true"):
        Fgde(update_steps=5).adapted(no_replay)


def test_crop_sizes_are_the_papers_at_224_pixels():
    full_size = circumstances(image_size=224)
    assert (Savc().adapted(full_size).crop_size, Fgde().adapted(full_size).crop_size) == (96, 128)
