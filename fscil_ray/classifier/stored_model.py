"""A saved model, as far as it can be described without running it."""

from pathlib import Path

from fscil_ray.classifier.assessment import Evaluation
from fscil_ray.classifier.calibration import USUAL_KEEP, Calibration
from fscil_ray.classifier.model_facts import (
    BACKBONE,
    EXTRAS,
    FIRST_LOOK,
    GRAPH,
    checked_arrays,
    read_examples,
    read_facts,
    read_head,
)
from fscil_ray.classifier.thumbnails import EXAMPLES_PER_CLASS
from fscil_ray.common.locations import AnyPath


class StoredModel:
    """`keep` is the percentage of known classes' images that pass the threshold."""

    def __init__(self, folder: AnyPath, keep: int = USUAL_KEEP) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._facts, self._keep = read_facts(self.folder), keep
        self._facts.calibration.check_keep(keep)
        self._reload()

    @property
    def classes(self) -> dict[str, int]:
        """Returns each class's name, with the number of images that it was learned from."""
        return {known.name: len(known.images) for known in self._classes}

    @property
    def calibration(self) -> Calibration:
        return self._facts.calibration

    @property
    def held_out(self) -> Evaluation | None:
        """How the model did in `fit` on training images that were set aside in turn."""
        return self._facts.held_out

    @property
    def threshold(self) -> float | None:
        """The best score below which an image is of none of the known classes."""
        return self.calibration.threshold((known.shots for known in self._classes), self._keep)

    def examples(self) -> dict[str, list[bytes]]:
        """Gives a few small JPEG files of each class, where the model has them."""
        kept = read_examples(self.folder)
        return {
            known.name: [kept[own] for own in known.images if own in kept][:EXAMPLES_PER_CLASS]
            for known in self._classes
        }

    def check_network(self) -> None:
        """Refuses by name a file of the network that is missing or damaged."""
        checked_arrays(self.folder / BACKBONE)
        if self._facts.has_graph:
            checked_arrays(self.folder / GRAPH)
        if self._facts.spares_views:
            checked_arrays(self.folder / FIRST_LOOK)
        if (self.folder / EXTRAS).exists():
            checked_arrays(self.folder / EXTRAS)

    def _reload(self) -> None:
        self._classes, _ = read_head(self.folder)
