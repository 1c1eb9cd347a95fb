"""Each setting's importance, from Optuna's fANOVA evaluator."""

from collections.abc import Mapping

import numpy as np

TREES, DEPTH = 32, 8  # its time grows with the leaves, and a sweep may have 100,000 trials


def importances(scores: np.ndarray, places: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Returns the percentage of the scores' variance that each setting explains on its own.

    `places` has the rank of each trial's value. Ranks give each value that was tried equal weight.
    """
    import optuna  # a second of imports that a sweep without importances is spared
    from optuna.distributions import BaseDistribution, FloatDistribution
    from optuna.importance import FanovaImportanceEvaluator

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    ranges: dict[str, BaseDistribution] = {
        name: FloatDistribution(own.min() - 0.5, own.max() + 0.5) for name, own in places.items()
    }
    study = optuna.create_study()
    for row, score in enumerate(scores):
        values = {name: float(own[row]) for name, own in places.items()}
        study.add_trial(optuna.trial.create_trial(value=score, params=values, distributions=ranges))
    evaluator = FanovaImportanceEvaluator(n_trees=TREES, max_depth=DEPTH, seed=0)
    shares = evaluator.evaluate(study)
    return {name: 100 * float(share) for name, share in shares.items()}
