import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity
from torch.nn.functional import cross_entropy, normalize

from fscil_ray.methods.heads.bank import BankHead
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.pipeline.prototype_store import PrototypeStore

LABELS = torch.arange(6).repeat_interleave(4)
EMBEDDINGS = torch.rand(24, 3, 10, generator=torch.Generator().manual_seed(0))
SESSIONS = [(EMBEDDINGS[rows], LABELS[rows]) for rows in (slice(12), slice(12, 20), slice(20, 24))]


def bank_head(**changes):
    return BankHead(**{"steps": 10, "lr": 0.01, "bank_size": 8192, "scale": 16} | changes)


def taught(head, sessions=SESSIONS):
    for session in sessions:
        head.add_classes(*session)
    return head


def test_scores_are_mean_cosines_to_each_transforms_prototype():
    means = EMBEDDINGS.view(6, 4, 3, 10).mean(1)
    expected = np.mean([cosine_similarity(EMBEDDINGS[:, n], means[:, n]) for n in range(3)], 0)
    head = taught(PrototypeHead())
    np.testing.assert_allclose(head.scores(head.prepare(EMBEDDINGS)), expected, atol=1e-6)


def test_the_update_agrees_with_plain_sgd_on_both_cross_entropies():
    def virtual(embeddings, labels):
        targets = torch.tensor([3 * label + n for label in labels for n in range(3)])
        return normalize(embeddings.reshape(-1, 10)), targets

    start = taught(PrototypeHead(), SESSIONS[:2]).state["prototypes"].view(15, 10)
    old, new = start[:9], start[9:].clone().requires_grad_()
    optimiser = torch.optim.SGD([new], lr=0.01)
    for _ in range(10):
        rows = normalize(torch.cat([old, new]))
        sets = (virtual(*session) for session in SESSIONS[:2])
        optimiser.zero_grad()
        sum(cross_entropy(16 * features @ rows.T, targets) for features, targets in sets).backward()
        optimiser.step()

    updated = taught(bank_head(), SESSIONS[:2]).state["prototypes"].view(15, 10)
    torch.testing.assert_close(updated[9:], normalize(new.detach()))
    assert (updated[9:] - start[9:]).abs().max() > 1e-3


@pytest.mark.parametrize("make", [PrototypeHead, bank_head])
def test_old_rows_are_bit_identical_after_a_session(make):
    before = taught(make(), SESSIONS[:2]).state["prototypes"]
    assert taught(make()).state["prototypes"][:5].equal(before)


def test_the_bank_keeps_to_its_size():
    assert len(taught(bank_head(bank_size=20)).state["bank"]) == 18


def base_store(head):
    store = PrototypeStore(head, EMBEDDINGS, LABELS.numpy())
    store.add_session(0, *SESSIONS[0])
    return store


@pytest.mark.parametrize("make", [PrototypeHead, bank_head])
def test_each_sessions_predictions_are_those_among_all_classes_seen_by_then(make):
    base = base_store(make())
    for _draw in range(2):  # the first must leave the base session as it was
        store = base.branch()
        for number, session in enumerate(SESSIONS):
            store.add_session(number, *session)
        for number, predicted in enumerate(store.predictions()):
            head = taught(make(), SESSIONS[: number + 1])
            seen = EMBEDDINGS[: 4 * head.classes]  # future classes are not scored
            assert predicted.tolist() == head.scores(head.prepare(seen)).argmax(1).tolist()


@pytest.mark.parametrize("make", [PrototypeHead, bank_head])
def test_repeated_sessions_and_scoring_in_chunks_change_no_prediction(make, monkeypatch):
    plain = base_store(make())
    for number, session in enumerate(SESSIONS):
        plain.add_session(number, *session)
    expected = plain.predictions()
    monkeypatch.setattr("fscil_ray.methods.heads.prototypes.SCORES_AT_ONCE", 7)
    repeated = base_store(make())
    for number, session in enumerate(SESSIONS):
        for _repeat in range(2):
            repeated.add_session(number, *session)
    np.testing.assert_equal(repeated.predictions(), expected)
    assert repeated.head.state["prototypes"].equal(plain.head.state["prototypes"])


def test_gaps_are_refused():
    store = PrototypeStore(PrototypeHead(), EMBEDDINGS, LABELS.numpy())
    with pytest.raises(ValueError, match="Session 1 cannot come before 0"):
        store.add_session(1, *SESSIONS[1])
    with pytest.raises(ValueError, match="next class is 0"):
        store.add_session(0, *SESSIONS[1])
