"""Fits scores as a sum of one part for each setting, and says which parts can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth
from scipy.special import fdtrc, stdtrit

LEVEL = 0.05
SMALL_SHARE = 0.25  # of the scores' variance
LEAST_SPARE_TRIALS = 2  # beyond one for each fitted term; one alone can fit by chance
ROUNDING = 1e-9
TOO_FEW, ALL_EQUAL = "too few trials", "all scores are equal"


@dataclass(frozen=True)
class Part:
    """What one setting contributes to the scores."""

    points: np.ndarray  # (trials,): what the setting adds to each score
    doubt: str | None  # why the part cannot be trusted


def additive_parts(scores: np.ndarray, terms: Mapping[str, np.ndarray]) -> dict[str, Part]:
    """Fits each setting's part. `terms` has its columns, (trials, columns), each of mean zero."""
    fit = _Fit(scores, terms)
    return {name: Part(points, fit.doubt(name)) for name, points in fit.points.items()}


class _Fit:
    """Least squares over all settings at once."""

    def __init__(self, scores: np.ndarray, terms: Mapping[str, np.ndarray]) -> None:
        self.scores = scores - scores.mean()
        self.bases = {name: orth(columns, ROUNDING) for name, columns in terms.items()}
        design = np.hstack(list(self.bases.values()))
        gram = design.T @ design
        self.inverse = np.linalg.pinv(gram, ROUNDING, hermitian=True)
        self.recoverable = (self.inverse @ gram).diagonal()  # below 1 for a term that others mimic
        self.coefficients = self.inverse @ (design.T @ self.scores)
        owners = np.repeat(list(terms), [basis.shape[1] for basis in self.bases.values()])
        self.columns = {name: np.flatnonzero(owners == name) for name in terms}
        self.points = {
            n: design[:, own] @ self.coefficients[own] for n, own in self.columns.items()
        }

        self.total = _squares(self.scores)
        self.spare_trials = len(scores) - 1 - round(self.recoverable.sum())
        unexplained = _squares(self.scores - design @ self.coefficients)
        self.noise = max(unexplained, ROUNDING * self.total) / max(1, self.spare_trials)

    def noise_gain(self, name: str) -> float:
        """The sum of squares that noise of variance 1 would, on average, lend this setting."""
        return float(self.inverse.diagonal()[self.columns[name]].sum())

    def doubt(self, name: str) -> str | None:
        """Why the setting's part cannot be given, if it cannot."""
        if self.total < ROUNDING:
            return ALL_EQUAL
        if partners := [other for other in self.bases if self._move_together(name, other)]:
            return f"not separated from {', '.join(partners)}"
        if self.spare_trials < LEAST_SPARE_TRIALS:
            return TOO_FEW
        if self.recoverable[self.columns[name]].min() < 1 - np.sqrt(ROUNDING):
            return "not separated from the other settings"
        return None if self._is_settled(name) else TOO_FEW

    def _move_together(self, name: str, other: str) -> bool:
        highest_correlation = np.linalg.norm(self.bases[name].T @ self.bases[other], 2)
        return bool(name != other and highest_correlation > 1 - ROUNDING)

    def _is_settled(self, name: str) -> bool:
        """Whether it clearly has an effect, or any effect that it has is clearly small."""
        own = self.columns[name]
        coefficients, covariance = self.coefficients[own], self.inverse[np.ix_(own, own)]
        ratio = coefficients @ np.linalg.solve(covariance, coefficients) / len(own) / self.noise
        if fdtrc(len(own), self.spare_trials, ratio) < LEVEL / len(self.bases):  # the F-test
            return True
        error = np.sqrt(self.noise * self.noise_gain(name) / len(own))
        margin = stdtrit(self.spare_trials, 1 - LEVEL / 2) * error
        return bool((np.linalg.norm(self.points[name]) + margin) ** 2 < SMALL_SHARE * self.total)


def _squares(values: np.ndarray) -> float:
    return float(values @ values)
