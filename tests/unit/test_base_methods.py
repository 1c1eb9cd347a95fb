"""The mechanism that sets apart each method whose backbone is frozen after the base session."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.fft import dct, idct
from scipy.spatial.distance import mahalanobis
from scipy.special import log_softmax, softmax
from sklearn.linear_model import Ridge
from torch.nn.functional import cross_entropy, layer_norm, normalize

from fscil_ray.methods import cfscil, comp, pfr
from fscil_ray.methods.heads.adapter import AdapterHead, adapt, new_adapter
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.registry import METHODS
from fscil_ray.pipeline.base_model import initial_backbone
from fscil_ray.training import loop
from fscil_ray.training.objective import Task
from fscil_ray.training.recipe import Episodes, Recipe
from fscil_ray.training.tensors import prefixed
from fscil_ray.training.training_set import Resident
from fscil_ray.training.worker import Worker
from tests.helpers import BRIEF, CPU, plan

WIDTH, LABELS = 16, torch.arange(6).repeat_interleave(torch.tensor([12, 12, 12, 12, 3, 3]))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def embeddings():
    return torch.rand(6, 1, WIDTH)[LABELS] + 0.5 * torch.rand(len(LABELS), 1, WIDTH)


def taught(head, embeddings, classes=6):
    for session in (LABELS < 4, (LABELS >= 4) & (classes > LABELS)):
        if session.any():
            head.add_classes(embeddings[session], LABELS[session])
    return head


def last_stage(images, name, **settings):
    """Its objective, and a batch as the loop would give it."""
    [job] = plan(images, BRIEF | {"method": name} | {f"method.{k}": v for k, v in settings.items()})
    stage, base = job.stages[-1], job.base_images
    task = Task(4, 24, stage.recipe, lambda: torch.rand(4, job.backbone.width))
    objective = stage.objective(initial_backbone(job, CPU), task)
    pixels = Resident(
        torch.from_numpy(job.pack.open(job.cache)(base.digests)), torch.tensor(base.labels)
    )
    return objective, next(
        loop.batches(pixels, stage.recipe, torch.Generator().manual_seed(0), Worker(CPU))
    )


def after_steps(objective, batch, count=25):
    optimiser, views = torch.optim.Adam(objective.parameters(), 3e-3), objective.views(batch)
    for _ in range(count):
        optimiser.zero_grad()
        (terms := objective.losses(views, batch))["loss"].backward()
        optimiser.step()
    return terms, objective.backbone(next(iter(views.values()))).detach()


@pytest.mark.parametrize("seed", range(3))
def test_episodes_hold_distinct_classes_in_whole_blocks_and_repeat_only_a_small_class(seed):
    drawn = (
        Episodes(4, 5, block=2).draw(LABELS, 50, torch.Generator().manual_seed(seed)).view(50, 4, 5)
    )
    classes = LABELS[drawn]
    assert (classes == classes[..., :1]).all() and (classes[:, ::2] + 1).equal(classes[:, 1::2])
    assert all(len(episode.unique()) == 4 for episode in classes) and len(drawn.unique()) == 54
    for members in drawn.flatten(0, 1):
        assert len(members.unique()) == (5 if LABELS[members[0]] < 4 else 3)


def test_a_warm_up_rises_and_then_follows_a_cosine():
    rates = [Recipe(6, 2, 1, warm_up=1 / 3).lr_at(epoch) for epoch in range(6)]
    assert rates == pytest.approx([0.5, 1, 1, 0.854, 0.5, 0.146], abs=1e-3)


def test_fact_makes_a_virtual_class_the_runner_up(images):
    def virtual_runners_up(weight):
        objective, batch = last_stage(images, "fact", virtual_weight=weight, virtual_classes=12)
        _, features = after_steps(objective, batch)
        scores = normalize(features) @ normalize(objective.backbone.extra.reserved).T
        return (scores.scatter(1, batch.labels[:, None], -1)).softmax(1)[:, 4:].amax(1).mean()

    assert virtual_runners_up(1) > 1.2 * virtual_runners_up(0)


def test_facts_virtual_losses_wait_for_their_share_of_the_epochs(images):
    objective, batch = last_stage(images, "fact", virtual_from=1)
    waiting = objective(batch)
    objective.end_epoch()
    begun = objective(batch)
    assert waiting["loss"] == waiting["classification"] and begun["loss"] > begun["classification"]


@pytest.mark.parametrize("beta", [0.5, 2])
def test_facts_shares_follow_their_beta_distribution(images, beta):
    objective, _ = last_stage(images, "fact", mixing_beta=beta)
    assert stats.kstest(objective.shares.numpy(), stats.beta(beta, beta).cdf).statistic < 0.03


def test_facts_virtual_classes_vote_after_the_base_session(embeddings):
    reserved = {"reserved": torch.randn(4 + 50, WIDTH)}
    plain = taught(PrototypeHead(), embeddings)
    cosines, virtual = plain(embeddings).numpy(), normalize(reserved["reserved"][4:]).numpy()
    nearness = normalize(embeddings[:, 0]).numpy() @ virtual.T
    np.put_along_axis(nearness, nearness.argsort(1)[:, :10], 0, 1)
    votes = softmax(nearness @ virtual @ plain.state["prototypes"][:, 0].numpy().T, 1)
    head = taught(METHODS["fact"]().make_head(reserved), embeddings)
    np.testing.assert_allclose(
        head(embeddings), 0.1 * votes + 0.9 * softmax(16 * cosines, 1), atol=1e-5
    )
    base = taught(METHODS["fact"]().make_head(reserved), embeddings, 4)
    np.testing.assert_allclose(base(embeddings), softmax(16 * cosines[:, :4], 1), atol=1e-5)


def test_cfscils_third_mode_turns_the_classes_towards_right_angles(embeddings):
    layer = prefixed("projection.", torch.nn.Linear(WIDTH, cfscil.WIDTH).state_dict())
    heads = [
        taught(METHODS["cfscil"](mode=mode).make_head(layer), embeddings) for mode in (1, 2, 3)
    ]
    assert [h.state["projection.weight"].equal(layer["projection.weight"]) for h in heads] == [
        1,
        0,
        0,
    ]
    means = heads[0].state["sums"] / heads[0].state["counts"][:, None, None]
    first, _, third = (head(means).triu(1).sum() for head in heads)
    assert third < 0.95 * first


@pytest.mark.parametrize("mode", [2, 3])
def test_cfscils_scores_of_short_features_do_not_hang_on_rounding(embeddings, mode):
    layer = {"weight": torch.randn(cfscil.WIDTH, WIDTH) / 20, "bias": torch.zeros(cfscil.WIDTH)}
    method, short = METHODS["cfscil"](mode=mode), embeddings / 50
    first, second = (
        taught(method.make_head(prefixed("projection.", layer)), features)(short)
        for features in (short, short * (1 + 1e-6 * torch.randn_like(short)))
    )
    torch.testing.assert_close(first, second, atol=1e-3, rtol=0)


def test_wang_bounds_its_features_smooths_its_labels_and_fits_only_new_rows(images, embeddings):
    objective, batch = last_stage(images, "wang2024")
    features = objective.method.features(objective.backbone, 50 * batch.images)
    assert features.abs().max() <= 1
    least = -(0.625 * np.log(0.625) + 3 * 0.125 * np.log(0.125))
    assert after_steps(objective, batch, 60)[0]["loss"].item() == pytest.approx(least, abs=0.02)

    plain, fitted = (
        taught(METHODS["wang2024"](row_steps=n).make_head({}), embeddings) for n in (0, 1000)
    )
    assert fitted.state["prototypes"][:4].equal(plain.state["prototypes"][:4])
    before, after = (
        cross_entropy(16 * head(embeddings[-6:]), LABELS[-6:]) for head in (plain, fitted)
    )
    assert after < before - 0.01


def test_the_adapter_equals_plain_attention_over_the_prototypes_and_each_query(embeddings):
    weights = {
        name: w.detach() + 0.1 * torch.randn_like(w) for name, w in new_adapter(WIDTH).items()
    }
    prototypes, queries = torch.randn(5, WIDTH), torch.randn(3, WIDTH)
    for query, rows, adapted in zip(queries, *adapt(weights, prototypes, queries), strict=True):
        stack = torch.cat([prototypes, query[None]])
        seen = torch.nn.functional.scaled_dot_product_attention(
            *(stack @ weights[n] for n in ("query", "key", "value"))
        )
        mixed = stack + seen @ weights["out"] + weights["bias"]
        expected = layer_norm(mixed, [WIDTH], weights["gain"], weights["shift"])
        torch.testing.assert_close(torch.cat([rows, adapted[None]]), expected, atol=1e-4, rtol=0)

    base, whole = (
        taught(AdapterHead(prefixed("adapter.", weights)), embeddings, n) for n in (4, 6)
    )
    assert whole.state["prototypes"][:4].equal(base.state["prototypes"])
    assert not torch.allclose(whole(embeddings)[:, :4], base(embeddings))


def test_cec_turns_all_images_of_a_pretended_class_by_one_angle(images):
    objective, batch = last_stage(images, "cec")
    batch.generator.manual_seed(1)
    views = objective.views(batch)
    turns = [
        next(n for n in (1, 2, 3) if plain.rot90(n, (1, 2)).equal(turned))
        for plain, turned in zip(views["plain"], views["turned"], strict=True)
    ]
    assert [len(set(turns[start : start + 6])) for start in range(0, 24, 6)] == [1] * 4
    assert len(set(turns)) > 1 and after_steps(objective, batch)[0]["accuracy"] > 60


def test_limit_replaces_exactly_the_drawn_rows_by_features_that_carry_gradient(images):
    objective, batch = last_stage(images, "limit")
    shots, drawn = objective.backbone(batch.companion.images), batch.companion.labels.tolist()
    rows = objective.rows(shots, batch.companion)
    assert len(drawn) == 2 and rows[drawn].equal(shots)
    assert (rows == objective.classifier.weight).all(1).tolist() == [
        n not in drawn for n in range(4)
    ]
    rows.square().sum().backward()
    assert next(objective.backbone.network.parameters()).grad.any()


def test_teen_draws_new_prototypes_towards_their_kin(embeddings):
    plain = taught(PrototypeHead(), embeddings).state["prototypes"][:, 0]
    kin = normalize(torch.tensor(softmax(16 * plain[4:] @ plain[:4].T, 1)) @ plain[:4])
    for shift in (0, 0.5):
        found = taught(METHODS["teen"](shift=shift).make_head({}), embeddings).state["prototypes"][
            :, 0
        ]
        expected = torch.cat([plain[:4], normalize((1 - shift) * plain[4:] + shift * kin)])
        torch.testing.assert_close(found, expected)


def test_closer_leaves_the_classes_closer_and_contrasts_an_images_views(images):
    near, far = (after_steps(*last_stage(images, "closer", closeness_weight=w))[0] for w in (5, 0))
    assert near["distance"] < 0.7 * far["distance"]

    objective, batch = last_stage(images, "closer")
    views = objective.views(batch)
    features = normalize(objective.eval().backbone(views["crops"]).flatten(0, 1)).detach().numpy()
    chances = log_softmax(32 * features @ features.T - 1e9 * np.eye(24), 1)
    pairs = [chances[i, j] for i in range(24) for j in range(24) if i != j and i // 3 == j // 3]
    assert objective.losses(views, batch)["spread"].item() == pytest.approx(
        -np.mean(pairs), rel=1e-4
    )


def test_adbs_scales_each_class_by_its_own_factor(embeddings):
    method, rows = METHODS["adbs"](), torch.tensor([[1.0, 0], [0.6, 0.8]])
    assert method.terms(rows, torch.arange(2), rows, torch.ones(2))["overlap"] == 0
    found = method.terms(rows, torch.arange(2), rows, torch.tensor([0.5, 1.5]))["overlap"]
    assert found == pytest.approx((0.5 + 0.5 * 0.6) / 4)

    factors = torch.tensor([0.8, 1.2, 0.9, 1.5])
    head = taught(method.make_head({"factors": factors}), embeddings)
    old, new = head.state["factors"].split([4, 2])
    assert old.equal(factors) and (new != 1.1).all() and new == pytest.approx([1.1] * 2, abs=0.1)
    plain = taught(PrototypeHead(), embeddings)(embeddings)
    torch.testing.assert_close(head(embeddings), plain * head.state["factors"])


def test_comps_cka_ignores_scale_and_order_and_reuse_borrows_from_other_classes():
    maps, others = torch.randn(2, 5, WIDTH), torch.randn(3, 5, WIDTH)
    x, z = (m[0].numpy().T - m[0].numpy().T.mean(0) for m in (maps, others))
    expected = np.linalg.norm(x.T @ z) ** 2 / np.linalg.norm(x.T @ x) / np.linalg.norm(z.T @ z)
    assert comp.cka(maps, others)[0, 0] == pytest.approx(expected, rel=1e-4)
    assert comp.cka(maps, 7 * maps.flip(1)).diag() == pytest.approx([1, 1], rel=1e-4)
    centred = others - others.mean(-1, keepdim=True)
    borrowed = min(centred[1:].flatten(0, 1), key=centred[0, 0].dist)
    torch.testing.assert_close(comp.from_other_classes(others, 4096)[0, 0], borrowed)


@pytest.mark.parametrize("is_trained", [True, False])
def test_comp_keeps_its_learned_rows_only_if_they_stand_up_to_means(is_trained):
    torch.manual_seed(0)
    centres, labels = torch.rand(5, 4, 64), torch.arange(5).repeat_interleave(3)
    maps = centres[labels] + 0.1 * torch.rand(15, 4, 64)
    primitives = centres[:4] if is_trained else torch.randn(4, 4, 64)
    extra = {"rows.weight": primitives.mean(1), "primitives": primitives}
    head = METHODS["comp"]().make_head(extra | {"kappa": torch.tensor(16.0)})
    head.add_classes(maps[:12], labels[:12])
    assert head.state["primitives"].equal(primitives) == is_trained
    head.add_classes(maps[12:], labels[12:])
    assert head(maps).argmax(1).equal(labels)


def test_pfr_splits_along_the_width_and_gathers_each_set_around_its_own_mean(images):
    objective, batch = last_stage(images, "pfr", sets=2)
    views = objective.views(batch)
    coefficients = dct(views["whole"].numpy(), norm="ortho") * (np.arange(32) < 6)
    np.testing.assert_allclose(views["low"], idct(coefficients, norm="ortho"), atol=1e-4)
    torch.testing.assert_close(views["low"] + views["high"], views["whole"])
    assert sorted(batch.companion.labels.view(2, 10).unique(dim=1).tolist()) == [[0, 1], [2, 3]]
    features = torch.tensor([[0.0], [0], [2], [2]])
    assert pfr.gathering(features, 2) == pytest.approx(np.log(1 + np.exp(-4)), rel=1e-4)


def test_pfr_records_its_episode_in_batch_norm_and_its_bands_if_asked(images):
    for record_bands, passes in ((False, 2), (True, 4)):
        objective, batch = last_stage(images, "pfr", record_bands=record_bands)
        objective.train()(batch)
        assert objective.backbone.network.bn1.num_batches_tracked == passes


def test_ranpacs_sessions_equal_one_weighted_ridge_regression(embeddings):
    head = taught(METHODS["ranpac"](projections=40).make_head({}), embeddings)
    wide = (embeddings[:, 0] @ head.state["projection"]).relu().double().numpy()
    ridge = Ridge(head.state["ridge"].item(), fit_intercept=False)
    ridge.fit(wide, np.eye(6)[LABELS], sample_weight=np.where(LABELS < 4, 1, 4))
    np.testing.assert_allclose(head(embeddings), ridge.predict(wide), atol=1e-3)


def test_fecam_scores_by_the_mahalanobis_distance_under_a_shrunk_correlation(embeddings):
    head = taught(METHODS["fecam"](shrinkage=1).make_head({}), embeddings)
    members = embeddings[LABELS == 4, 0].double().numpy()
    covariance, off = np.cov(np.sqrt(members).T), 1 - np.eye(WIDTH)
    shrunk = (
        covariance + covariance.diagonal().mean() * np.eye(WIDTH) + covariance[off > 0].mean() * off
    )
    inverse = np.linalg.inv(shrunk / np.sqrt(np.outer(shrunk.diagonal(), shrunk.diagonal())))
    query, mean = (
        v / np.linalg.norm(v) for v in np.sqrt([embeddings[0, 0].numpy(), members.mean(0)])
    )
    assert -head(embeddings)[0, 4] == pytest.approx(
        mahalanobis(query, mean, inverse) ** 2, rel=1e-3
    )
