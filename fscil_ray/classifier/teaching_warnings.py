"""Warnings about photos that a model is about to learn."""

import math
from collections import Counter

from fscil_ray.classifier.answering import Answerer
from fscil_ray.classifier.known_classes import KnownClasses
from fscil_ray.classifier.photo_reader import Photo, embeddings_of
from fscil_ray.common.messages import first_few

UNLIKE_ODDS = 7  # how much likelier another class must be, for photos taken together
UNDO_HINT = "If that was a mistake, 'fscil undo' takes it back."


def about_a_new_class(
    name: str, photos: list[Photo], known: KnownClasses, alike: float | None
) -> list[str]:
    """Warns if the photos together score on a known class as its own images usually do."""
    score, number = known.head(embeddings_of(photos)).mean(0).max(0)
    if alike is None or score < alike:
        return []
    return [
        f"'{name}' looks like '{known.names[number]}', so the two may be confused. If they are "
        "one class, join them with 'fscil merge'."
    ]


def about_further_photos(name: str, photos: list[Photo], answerer: Answerer) -> list[str]:
    """Warns if the photos together, or some of them, look like another class than `name`."""
    scores, scale = answerer.head(embeddings_of(photos)).mean(0), answerer.scale
    lead = scores.max() - scores[answerer.names.index(name)]
    if lead > (math.log(UNLIKE_ODDS) / scale if scale else 0):
        other = answerer.names[scores.argmax()]
        return [f"These images look more like '{other}' than like '{name}'. {UNDO_HINT}"]
    images = (answerer.labelled(name, answer) for answer in answerer.answer(photos))
    odd = [image.prediction for image in images if image.is_suspect(scale)]
    if listed := first_few([f"{one.path} ('{one.label}')" for one in odd]):
        return [f"Some images look like another class than '{name}': {listed}. {UNDO_HINT}"]
    return []


def about_known_photos(known: KnownClasses, photos: list[Photo]) -> list[str]:
    """Returns a warning for each class that has already learned some of these photos."""
    digests = {photo.digest for photo in photos}
    counts = Counter(one.name for one in known.classes for own in one.images if own in digests)
    return [f"'{name}' already has {count} of these images." for name, count in counts.items()]
