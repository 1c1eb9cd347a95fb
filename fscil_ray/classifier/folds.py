"""Holds a fifth of the images and of the classes out, to try a model on what it has not seen."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fscil_ray.classifier.evidence import Evidence, Pool
from fscil_ray.data.catalog import Sample
from fscil_ray.data.holdout import shuffle_key, units
from fscil_ray.data.split import LabelledImages
from fscil_ray.methods.heads.prototypes import PrototypeHead

FOLDS, FINE_FOLDS = 5, 10
FEW_PER_CLASS, MOST_FOR_FINE_FOLDS = 20, 2000  # images
MOST_STRANGERS = 200  # of a fold: ample for a threshold, and more would cost time squared


@dataclass(frozen=True)
class Fold:
    labels: Tensor
    units: Tensor  # for each image, a number that its copies and its group share
    held: Tensor  # for each image, whether it is to be predicted rather than learned
    strangers: list[int]  # the classes that play new ones
    base: list[int]  # the classes that the base session may see
    tests_fitted: bool = True  # whether its held images count towards the estimate

    def gather_evidence(self, head: PrototypeHead, embeddings: Tensor, evidence: Evidence) -> None:
        """Teaches an empty head this fold's share, and tests it on the rest.

        `embeddings` must come from a network that was trained on no more than that share.
        """
        base, strangers = set(self.base), set(self.strangers)
        later = [label for label in self.strangers if label not in base]
        order = torch.tensor(self.base + later)
        numbers = order.argsort()[self.labels]
        for session in (numbers < len(self.base), numbers >= len(self.base)):
            if (learned := session & ~self.held).any():
                head.add_classes(embeddings[learned], numbers[learned])
        if self.tests_fitted:
            evidence.test_fitted(head, order, embeddings[self.held], self.labels[self.held])
            evidence.rows += self.held.nonzero().flatten().tolist()
        if self.strangers:
            head.keep_classes([n for n, label in enumerate(self.base) if label not in strangers])
            tried = (self.labels == label for label in self.strangers[:MOST_STRANGERS])
            evidence.test_new(head, [Pool(embeddings[own], self.units[own]) for own in tried])


def folds_for_a_head(images: LabelledImages) -> list[Fold]:
    """Returns the folds for a network that does not train, and so can afford many.

    A small set loses much with a fifth of its images and classes, which would make the model seem
    worse than it is. So its estimate comes from finer folds that keep every class.
    """
    classes = list(range(max(images.labels) + 1))
    if len(images.labels) >= min(FEW_PER_CLASS * len(classes), MOST_FOR_FINE_FOLDS):
        return folds(images)
    fine = [replace(fold, strangers=[], base=classes) for fold in folds(images, FINE_FOLDS)]
    for_new_classes = [replace(fold, tests_fitted=False) for fold in folds(images)]
    return [*(fold for fold in fine if fold.held.any()), *for_new_classes]


def folds(images: LabelledImages, count: int = FOLDS) -> list[Fold]:
    """Deals the images into folds. Copies and groups stay together, and each class keeps some."""
    turns: Counter[str] = Counter()
    fold_of: dict[Sample, int] = {}
    for unit in sorted(
        units(images.samples), key=lambda u: shuffle_key("fold", min(s.digest for s in u))
    ):
        fold_of |= dict.fromkeys(unit, turns[unit[0].label] % count)
        turns[unit[0].label] += 1
    spread = defaultdict(set)
    for sample, fold in fold_of.items():
        spread[sample.label].add(fold)
    places = torch.tensor([fold_of[s] if len(spread[s.label]) > 1 else -1 for s in images.samples])

    labels, classes = torch.tensor(images.labels), range(max(images.labels) + 1)
    numbers, found = torch.tensor(unit_numbers(images.samples)), []
    for fold in range(count):
        strangers = list(classes[fold::count])
        others = [label for label in classes if label % count != fold]
        base = others if len(others) > 1 else list(classes)
        found.append(Fold(labels, numbers, places == fold, strangers, base))
    return found


def unit_numbers(samples: list[Sample]) -> list[int]:
    """Gives each sample a number that its copies and its group share."""
    numbers = {sample: number for number, unit in enumerate(units(samples)) for sample in unit}
    return [numbers[sample] for sample in samples]
