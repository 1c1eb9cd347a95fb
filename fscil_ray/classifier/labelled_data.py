"""Tests a saved model on a labelled folder or table."""

import logging
from dataclasses import replace
from itertools import chain
from pathlib import Path

from fscil_ray.classifier.answering import Answerer
from fscil_ray.classifier.assessment import Evaluation, assess
from fscil_ray.classifier.photo_reader import PhotoReader
from fscil_ray.common.messages import counted, first_few
from fscil_ray.common.progress import ProgressBoard
from fscil_ray.data.catalog import unreadable_images
from fscil_ray.data.layouts.entries import Entry, Listing
from fscil_ray.data.layouts.listing import list_images
from fscil_ray.data.layouts.path_lists import Leftovers
from fscil_ray.errors import UserError

log = logging.getLogger(__name__)


def evaluate_on(
    data: Path, reader: PhotoReader, answerer: Answerer, board: ProgressBoard
) -> Evaluation:
    """Leaves out the images that the model has learned from, which would flatter it."""
    listing = list_images(data, reader.settings)
    for note in listing.notes:
        log.info(note)
    entries = _with_the_models_spelling(_to_test_on(listing), answerer.names)
    known = set(answerer.names)
    if known.isdisjoint(entry.label for entry in entries):
        raise UserError(
            f"{data} has none of the model's classes. It has {first_few(sorted(listing.labels))}, "
            f"and the model {first_few(answerer.names)}."
        )
    contents = {listing.root / path: own for path, own in listing.publication.contents.items()}
    files = [listing.root / entry.path for entry in entries]
    batches = replace(reader, contents=contents).batches(files, Leftovers())
    answers, problems, learned = [], [], 0
    with board.task("Predicting", len(files)) as advance:
        for entry, answer in zip(
            entries, chain.from_iterable(map(answerer.answer, batches)), strict=True
        ):
            if answer.prediction.error:
                problems.append(f"{entry.path}: {answer.prediction.error}")
            elif answer.prediction.learned_as:
                learned += 1
            else:
                shown = replace(answer, prediction=replace(answer.prediction, path=entry.path))
                answers.append(answerer.labelled(entry.label, shown))
            advance()
    if problems:
        raise unreadable_images(listing.root, problems)
    if known.isdisjoint(image.label for image in answers):
        raise UserError(
            f"The model has learned from all the images of its classes in {data}, so they cannot "
            "test it. Give other images."
        )
    if learned:
        log.warning(f"Left out {counted(learned, 'image')} that the model has learned from.")
    return assess(answers, answerer.scale)


def _to_test_on(listing: Listing) -> list[Entry]:
    if tests := [entry for entry in listing.entries if entry.side == "test"]:
        log.info(f"Only the {len(tests):,} images marked as test images are used.")
    return tests or listing.entries


def _with_the_models_spelling(entries: list[Entry], names: list[str]) -> list[Entry]:
    """Takes a label in another letter case for the same class, as `add` does."""
    spellings = {name.casefold(): name for name in names}

    def spelled(label: str) -> str:
        return label if label in names else spellings.get(label.casefold(), label)

    return [entry._replace(label=spelled(entry.label)) for entry in entries]
