"""The review page: one HTML file, on which a person confirms or corrects a model's answers."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined

from fscil_ray.classifier.answering import Answer, Sight
from fscil_ray.classifier.checked_rows import fingerprint_of
from fscil_ray.classifier.model import Classifier
from fscil_ray.classifier.prediction import Prediction
from fscil_ray.classifier.review_order import most_instructive, strange_groups
from fscil_ray.common.messages import counted, printable
from fscil_ray.errors import UserError
from fscil_ray.storage.cache.keys import key_of

FIRST_PHOTOS = 200
MOST_PHOTOS = 20_000  # about 100 MB
NEAREST_KEYS = 3  # the page offers this many classes on the keys 1, 2 and 3


class ReviewPage:
    """Gathers a model's answers for the `photos` in `inputs`. `notes` are shown when it opens."""

    def __init__(
        self, file: Path, model: Classifier, inputs: list[Path], photos: int, notes: list[str]
    ) -> None:
        if photos > MOST_PHOTOS:
            raise UserError(
                f"A review page holds at most {MOST_PHOTOS:,} photos, and these are {photos:,}. "
                "Make a page for each part."
            )
        self.file, self.model, self.notes = file, model, notes
        # The browser keeps decisions under this key, so a page that is written again has them too.
        self.key = key_of([path.resolve().as_uri() for path in (model.folder, *inputs)])
        self.seen: list[tuple[Prediction, Sight]] = []
        self.unreadable = 0

    def take(self, answer: Answer) -> None:
        if answer.sight:
            self.seen.append((answer.prediction, answer.sight))
        else:
            self.unreadable += 1

    def html(self) -> str:
        self.seen.sort(key=lambda pair: _doubt_rank(pair[0]))
        first, groups = self._first_and_groups()
        examples, notes = self.model.examples(), self.notes
        if self.unreadable:
            notes = [*notes, f"{counted(self.unreadable, 'file')} could not be read."]
        content = {
            "model": printable(self.model.folder.name),
            "storageKey": f"fscil-review-{self.key}",
            "csvName": printable(f"{self.file.stem}.csv"),
            "notes": notes,
            "species": [
                {"name": name, "examples": [_base64(jpeg) for jpeg in examples[name]]}
                for name in sorted(examples, key=str.casefold)
            ],
            "photos": [_photo(*pair, list(examples)) for pair in self.seen],
            "first": first,
            "groups": groups,
        }
        templates = Environment(
            loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
        )
        return templates.get_template("review.html").render(content=content)

    def _first_and_groups(self) -> tuple[list[int], list[list[int]]]:
        """Gives places in `seen`, whose photos that nobody has checked come first."""
        unchecked = [pair for pair in self.seen if not pair[0].learned_as]
        if not unchecked:
            return [], []
        vectors = torch.stack([sight.vector for _, sight in unchecked])
        scores, nearest = torch.stack([sight.scores for _, sight in unchecked]).max(1)
        is_refused = torch.tensor([prediction.label is None for prediction, _ in unchecked])
        groups = strange_groups(vectors, scores, is_refused)
        if (sums := self.model.class_sums()) is None:
            return [], groups  # this model cannot learn from further photos of its classes
        return sorted(most_instructive(vectors, nearest, *sums, FIRST_PHOTOS)), groups


def _doubt_rank(prediction: Prediction) -> tuple[bool, float]:
    """Sorts the most doubtful first, and what the model has already learned last."""
    return prediction.learned_as is not None, prediction.probability or prediction.score or 0


def _photo(prediction: Prediction, sight: Sight, names: list[str]) -> dict[str, Any]:
    file = Path(prediction.path).absolute()  # the CSV is saved among the browser's downloads
    nearest = sight.scores.topk(min(NEAREST_KEYS, len(names))).indices.tolist()
    return {
        "path": printable(str(file)),
        "address": file.as_uri(),
        "fingerprint": fingerprint_of(prediction.digest or ""),
        "thumbnail": _base64(sight.thumbnail),
        "answer": prediction.counted_as,
        "nearest": [names[number] for number in nearest],
        "probability": prediction.probability,
        "isDoubtful": prediction.doubtful,
        "isLearned": prediction.learned_as is not None,
    }


def _base64(jpeg: bytes) -> str:
    return b64encode(jpeg).decode()
