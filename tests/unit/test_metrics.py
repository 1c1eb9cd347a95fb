import numpy as np
import pytest
from scipy.stats import hmean
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from fscil_ray.pipeline.metrics import overall_metrics, session_metrics
from fscil_ray.reporting.tables.table import spread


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


def test_spread_is_the_sample_deviation_and_absent_for_one_value():
    assert str(spread([10, 20, 30])) == "20.0 ± 10.0"
    assert str(spread([10])) == "10.0"
    assert str(spread([None, None])) == "-"
