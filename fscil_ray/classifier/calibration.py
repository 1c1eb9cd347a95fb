"""A model's accuracy, thresholds and probabilities, from training images held out in turn."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import TypeVar

from pydantic import BaseModel

from fscil_ray.errors import UserError

USUAL_KEEP, KEEPS = 95, range(50, 100)  # percentages of known classes' images that get a label
LEAST_IMAGES = 20  # with fewer, no score has a twentieth of the others below it
FITTED = 0  # in place of a count of shots: the classes that the base session saw

Value = TypeVar("Value")


class Calibration(BaseModel):
    """Each mapping is by the kind of a class: the shots that it was added from, or FITTED."""

    images: int = 0  # behind the accuracies
    accuracy: float | None = None
    class_mean_accuracy: float | None = None
    thresholds: dict[int, float] = {}  # for USUAL_KEEP
    thresholds_by_keep: dict[int, list[float]] = {}  # for each of KEEPS
    scales: dict[int, float] = {}  # of the softmax
    alike: float | None = None  # a score that a known class's images usually pass

    def check_keep(self, keep: int) -> None:
        if keep not in KEEPS:
            raise UserError(f"keep={keep}: give a whole percentage from {KEEPS[0]} to {KEEPS[-1]}.")
        if keep != USUAL_KEEP and not self.thresholds_by_keep:
            raise UserError(
                f"This model has no threshold that keeps {keep}%: it comes from an earlier "
                "release, or had too few images. Fit it again into a new folder."
            )

    def threshold(self, shots: Iterable[int], keep: int = USUAL_KEEP) -> float | None:
        """Gives the highest score that `keep` percent of each kind of class's images pass."""
        by_kind = self.thresholds
        if keep != USUAL_KEEP:
            by_kind = {n: own[KEEPS.index(keep)] for n, own in self.thresholds_by_keep.items()}
        return min(_for_kind(by_kind, count) for count in set(shots)) if by_kind else None

    def scale(self, shots: Iterable[int]) -> float | None:
        """Gives the mean of the classes' scales, so classes from few images make it less sure."""
        return fmean(_for_kind(self.scales, count) for count in shots) if self.scales else None


def _for_kind(by_kind: Mapping[int, Value], shots: int) -> Value:
    """Looks up this kind of class or, failing that, the next that is known less well."""
    if shots in by_kind:
        return by_kind[shots]
    fewer = [kind for kind in by_kind if shots == FITTED or FITTED < kind < shots]
    return by_kind[max(fewer, default=min(by_kind))]
