"""The mechanism that sets apart each method whose sessions train the backbone."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid
from torch.nn.functional import normalize

from fscil_ray.methods import bidist, fsll, icarl, lucir, metafscil, topic
from fscil_ray.methods.exemplars import herd
from fscil_ray.pipeline.base_model import load_base_model, train_base_model
from fscil_ray.pipeline.learning import open_session
from fscil_ray.training.worker import Worker
from tests.helpers import BRIEF, CPU, batch_of, circumstances, plan, random_images
from tests.official.fixtures import backbone_for


def first_session(images, name, /, **settings):
    """The method, and its session 1 just before it learns."""
    [job] = plan(images, BRIEF | {"method": name} | {f"method.{k}": v for k, v in settings.items()})
    train_base_model(job, Worker(CPU))
    backbone = load_base_model(job, CPU)
    head = job.method.make_head(backbone.extra.state_dict())
    job.method.begin(open_session(job, 0, 0, backbone, head))
    return job.method, open_session(job, 0, 1, backbone, head)


def planned_training(method, session):
    """What the session hands to the loop: (objective, indices, recipe)."""
    handed = []
    method.learn(replace(session, train=lambda *arguments: handed.append(arguments)))
    return handed[0]


def terms_of(objective, session, indices):
    return objective.eval()(batch_of(session.pixels(indices), session.labels[indices]))


def weights(session):
    return {name: weight.clone() for name, weight in session.backbone.weights().items()}


def test_finetune_learns_its_shots_and_forgets_the_base_classes(images):
    method, session = first_session(
        images, "finetune", session_epochs=60, session_lr=0.003, least_area=0.9
    )
    before = weights(session)
    method.learn(session)
    shots = session.head(session.embed(session.own)).argmax(1)
    assert shots.equal(session.labels[session.own])
    with torch.no_grad():
        assert (session.head(session.backbone(random_images(8, 32)[:, None])).argmax(1) >= 4).all()
    assert all(
        weights(session)[name].equal(w)
        == ("running" in name or "batches" in name or "extra" in name)
        for name, w in before.items()
    )


@pytest.mark.parametrize(("setting", "count"), [("shots", 3), ("all", 18)])
def test_joint_starts_afresh_on_all_images_so_far(images, setting, count):
    results = []
    for harm in (0, 1):
        method, session = first_session(images, "joint", images=setting)
        next(session.backbone.parameters()).data += harm
        method.learn(session)
        results.append(weights(session))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    _, indices, recipe = planned_training(method, session)
    assert session.labels[indices].bincount().tolist() == [6] * 4 + [count] * 2
    drawn = session.labels[replace(recipe, steps=500).draw(session.labels, torch.Generator())]
    assert drawn.flatten().bincount() / drawn.numel() == pytest.approx([1 / 6] * 6, abs=0.03)


def test_herding_starts_at_the_mean_and_a_smaller_budget_is_a_prefix():
    angles = torch.tensor([0.0, 0.1, 0.5, 0.75, 1.0])  # their mean direction is near 0.47
    features = torch.stack([angles.cos(), angles.sin()], 1) * torch.arange(1, 6)[:, None]
    assert herd(features, 9).tolist() == [2, 3, 1, 4, 0] and herd(features, 2).tolist() == [2, 3]


@pytest.mark.parametrize(("images", "shots", "kept"), [(500, 5, 20), (25, 3, 5), (8, 3, 3)])
def test_rehearsal_keeps_a_small_part_of_a_base_class(images, shots, kept):
    method = icarl.Icarl().adapted(circumstances(base_samples=images, shots=shots))
    assert method.exemplars == kept


def test_the_last_stage_of_a_resnet_20_is_its_last_three_blocks():
    backbone = backbone_for(bidist.Bidist())
    assert set(backbone.last_stage_weights()) == set(backbone.network.blocks[6:].parameters())


def test_icarl_distils_nothing_at_first_and_ends_with_fresh_exemplar_means(images):
    method, session = first_session(images, "icarl", exemplars=2, session_lr=0.01)
    old = session.head.state["rows.weight"]
    objective, batch = (
        icarl.IcarlObjective(session.backbone, method, old, 6).eval(),
        batch_of(random_images(4, 32)),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(icarl, "classification", lambda *_: {"loss": 0})
        objective(batch)["loss"].backward()
    assert objective.classifier.weight.grad.abs().max() < 1e-6
    method.learn(session)
    kept = session.head.state["exemplars"]
    assert session.labels[kept].bincount().tolist() == [2] * 6
    means = normalize(normalize(session.embed(kept)[:, 0]).view(6, 2, -1).mean(1))
    torch.testing.assert_close(session.head.state["prototypes"][:, 0], means)


def test_lucir_holds_features_and_old_rows_and_ranks_by_margin(images):
    similarities = torch.tensor([[0.9, 0, 0.3, 0.5, 0.6], [0, 1, 0.1, 0.5, 0], [0, 0, 1, 1, 1.0]])
    loss = lucir.margin_ranking(similarities, torch.tensor([0, 1, 2]), old_classes=2)
    assert loss == pytest.approx((0.1 + 0.2) / 2 / 2)
    method, session = first_session(images, "lucir", session_lr=0.01)
    old = session.head.rows.clone()
    objective, indices, recipe = planned_training(method, session)
    assert terms_of(objective, session, indices)["drift"] == pytest.approx(0, abs=1e-6)
    assert objective.hold_weight == pytest.approx(5 * 2**0.5) and len(indices) == 18
    session.train(objective, indices, recipe)
    assert objective.rows()[:4].equal(old) and not objective.rows()[4:].equal(session.head.rows[4:])


@pytest.mark.parametrize("name", ["icarl", "lucir"])
def test_rehearsal_trains_on_batch_statistics_as_its_rate_assumes(name, images):
    method, session = first_session(images, name)
    before = weights(session)["bn1.running_mean"]
    method.learn(session)
    assert not weights(session)["bn1.running_mean"].equal(before)


def test_topics_gas_links_the_two_nearest_nodes_and_drops_old_edges():
    ages, nodes = torch.zeros(4, 4), torch.tensor([[0.0], [1], [2], [3]])
    ages[1, 0] = ages[0, 1] = topic.OLDEST_EDGE
    ages[1, 3] = ages[3, 1] = 7
    assert topic.link(ages, nodes, torch.tensor([1.2])).tolist() == [1, 2, 0, 3]
    assert ages[1].tolist() == ages[:, 1].tolist() == [0, 0, 1, 8]


def test_topics_anchors_hold_the_old_features_in_place(images):
    def drift(weight):
        method, session = first_session(
            images, "topic", anchor_weight=weight, session_epochs=20, session_lr=0.003
        )
        state = dict(session.head.state)
        torch.testing.assert_close(session.embed(state["exemplars"])[:, 0], state["nodes"])
        method.learn(session)
        assert len(session.head.state["nodes"]) == len(session.head.state["ages"]) == 24 + 2
        return (session.embed(state["exemplars"])[:, 0] - state["nodes"]).norm()

    assert drift(300) < 0.7 * drift(0)


def test_topic_moves_only_the_last_stage_and_the_new_rows(images):
    method, session = first_session(images, "topic")
    before, old_rows = weights(session), session.head.rows.clone()
    method.learn(session)
    moved = {name for name, weight in weights(session).items() if not weight.equal(before[name])}
    assert {name.partition(".")[0] for name in moved} == {"layer4"}
    assert session.head.rows[:4].equal(old_rows) and session.head.classes == 6


def test_fsll_moves_only_each_layers_smallest_tenth(images):
    method, session = first_session(images, "fsll")
    before = weights(session)
    method.learn(session)
    moved = {name: weights(session)[name] != weight for name, weight in before.items()}
    for name, weight in before.items():
        assert not moved[name].any() or weight.ndim > 1
        if moved[name].any():
            assert weight[moved[name]].abs().max() <= np.quantile(
                weight.abs(), 0.101, method="higher"
            )
    assert sum(mask.any() for mask in moved.values()) > 5

    head, vectors, labels = fsll.FsllHead(), torch.randn(30, 1, 4), torch.arange(30) // 10
    head.add_classes(vectors, labels)
    expected = (
        NearestCentroid().fit(vectors[:, 0].numpy(), labels.numpy()).predict(vectors[:, 0].numpy())
    )
    assert head(vectors).argmax(1).tolist() == expected.tolist()


def test_metafscils_gates_are_meta_learned_on_all_classes_so_far_and_follow_the_weights(
    images, monkeypatch
):
    method, session = first_session(images, "metafscil", task_classes=[2, 1, 1])
    gate, (stage, channels) = session.backbone.extra.gates[0], session.backbone.stages()[0]
    assert gate[-1].weight.any()
    before = weights(session)
    method.learn(session)
    moved = {
        name.partition(".")[0] for name, w in before.items() if not weights(session)[name].equal(w)
    }
    assert "conv1" in moved and "extra" not in moved

    maps = torch.ones(1, channels, 2, 2)
    gate[-1].weight.data.normal_()
    gated = gate.gated(maps, stage)
    for weight in stage.parameters():
        weight.data *= 2
    assert not torch.allclose(gate.gated(maps, stage), gated)

    scored, real = [], metafscil.cross_entropy
    monkeypatch.setattr(
        metafscil, "cross_entropy", lambda *a: scored.append(a[1].unique().tolist()) or real(*a)
    )
    metafscil.MetafscilObjective(session.backbone, method).eval()(
        batch_of(random_images(4 * 8, 32))
    )
    assert scored[-2:] == [[0, 1, 2], [0, 1, 2, 3]]


def test_bidist_trains_one_branchs_last_stage_and_gates_between_the_two(images):
    method, session = first_session(images, "bidist", session_lr=0.001)
    before, head = weights(session), session.head
    assert all(
        before[f"extra.base.network.{k}"].equal(w) for k, w in before.items() if "extra" not in k
    )
    method.learn(session)
    moved = {
        name.partition(".")[0] for name, w in before.items() if not weights(session)[name].equal(w)
    }
    assert moved == {"layer4"} and session.labels[head.state["exemplars"]].tolist() == [*range(6)]

    embeddings = session.embed(session.own)
    head.state |= {"gate_bias": torch.full((bidist.HIDDEN,), 1e3)}
    for branch in (0, 1):
        head.state["gate_out"] = torch.eye(2)[branch].expand(bidist.HIDDEN, 2)
        alone = normalize(embeddings[:, branch]) @ head.state["prototypes"][:, branch].T
        torch.testing.assert_close(head(embeddings), alone)
