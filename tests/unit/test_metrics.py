import numpy as np
import pytest
from scipy.stats import hmean
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import fscil_ray
from fscil_ray.pipeline.metrics import draw_metrics, overall_metrics, session_metrics
from fscil_ray.reporting.tables.table import spread
from fscil_ray.storage.run_folder import DRAW
from tests.saved_models import RELEASED


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(20))
def test_session_metrics_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels = np.append(random.choice(9, 150, p=random.dirichlet(np.ones(9) / 2)), [0, 8])
    predicted = np.where(random.random(152) < 0.6, labels, random.integers(9, size=152))
    base, novel = (accuracy_score(labels[m], predicted[m]) for m in (labels < 5, labels >= 5))
    expected = {
        "accuracy": accuracy_score(labels, predicted),
        "class_mean_accuracy": balanced_accuracy_score(labels, predicted),
        "base_accuracy": base,
        "novel_accuracy": novel,
        "hm_base_novel": hmean([base, novel]),
    }
    assert session_metrics(labels, predicted, 5) == pytest.approx(
        {name: 100 * value for name, value in expected.items()}
    )


def test_the_base_session_has_no_new_class_accuracy():
    metrics = session_metrics(np.array([0, 1]), np.array([0, 0]), 2)
    assert metrics["novel_accuracy"] is None and metrics["hm_base_novel"] is None


def test_metrics_over_sessions_by_hand():
    overall = overall_metrics([{"accuracy": value} for value in (90.0, 60.0, 30.0)])
    assert overall["average_accuracy"] == 60
    assert overall["performance_drop"] == 60
    assert overall["hm_sessions"] == pytest.approx(540 / 11)
    assert overall_metrics([{"accuracy": 50.0}, {"accuracy": 0.0}])["hm_sessions"] == 0


def simulated(base, ways, sizes):
    """The overall metrics of answers that are right more often for base than for new classes."""
    random, labels, predicted = np.random.RandomState(0), np.repeat(range(len(sizes)), sizes), []
    for classes in [*range(base, len(sizes), ways), len(sizes)]:
        seen = labels[labels < classes]
        knows = random.rand(len(seen)) < np.where(seen < base, 0.8, 0.4)
        predicted.append(np.where(knows, seen, random.randint(classes, size=len(seen))))
    return overall_metrics(draw_metrics(labels, predicted, base, ways))


def test_gacc_and_mean_hm_are_what_their_authors_code_gave_for_these_answers():
    """iSEE-Laboratory/Revisting_FSCIL@c25bfd9 and noorahmedds/OrCo@eda6191."""
    even, uneven = simulated(12, 2, [10] * 20), simulated(7, 3, [4, 7, 10, 13, 16] * 3)
    assert even["average_gacc"] == pytest.approx(65.1128086)
    assert uneven["average_gacc"] == pytest.approx(59.7500043)
    assert even["average_hm"] == pytest.approx(54.5244365)


def test_a_run_of_release_0_2_has_a_mean_hm_and_no_gacc():
    run = fscil_ray.open_run(RELEASED / "run")
    for row in run.summary.to_pylist():
        own = [r for r in run.results.to_pylist() if r.items() >= {k: row[k] for k in DRAW}.items()]
        assert row["average_hm"] == pytest.approx(np.mean([r["hm_base_novel"] for r in own[1:]]))
        assert row["average_gacc"] is None


def test_spread_is_the_sample_deviation_and_absent_for_one_value():
    assert str(spread([10, 20, 30])) == "20.0 ± 10.0"
    assert str(spread([10])) == "10.0"
    assert str(spread([None, None])) == "-"
