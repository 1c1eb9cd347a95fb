"""A saved model in use: without Ray, its training images or the network."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil_ray.cache.keys import bytes_digest
from fscil_ray.classifier import folder as stored
from fscil_ray.classifier.calibration import FITTED, Calibration
from fscil_ray.classifier.embedder import Embedder
from fscil_ray.classifier.folder import Knowledge, KnownClass
from fscil_ray.config.schema import Config, DataSettings, Reading, validate
from fscil_ray.config.sources import Settings, data_settings, flatten
from fscil_ray.data.entries import class_name
from fscil_ray.data.images import read_square, reason_for
from fscil_ray.data.path_lists import Leftovers, image_files
from fscil_ray.data.walking import is_image_name
from fscil_ray.errors import UserError
from fscil_ray.heads.prototypes import PrototypeHead
from fscil_ray.locations import AnyPath
from fscil_ray.messages import bullets, counted, did_you_mean
from fscil_ray.outputs.replacing import check_replaceable, write_output

Images = AnyPath | Iterable[AnyPath]  # files, folders and lists of files

FOR_NEW_IMAGES = [
    f"data.{name}" for name in (*Reading.model_fields, "path", "sheet", "encoding", "images")
]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None  # None for "none of the known classes", and for an unreadable file
    score: float | None  # of the nearest class: a similarity, not a probability
    nearest: list[tuple[str, float]]
    error: str | None = None  # why the file cannot be read


@dataclass(frozen=True)
class Addition:
    name: str
    learned: int  # how many images were new to the class
    warnings: list[str]


class Classifier:
    """The model in a folder from `fit`, or in a run's `model/`. Each change is saved at once.

    `device` is cpu, cuda, or auto for the quickest that works. `settings` may give this object's
    images another `data.margin`, `data.range` or `data.channels` than the model has stored, and
    say how to read a list of them.
    """

    def __init__(
        self, folder: AnyPath, *, device: str = "auto", settings: Mapping[str, Any] | None = None
    ) -> None:
        checked = validate(Config, {"device": device}).device
        self.folder = Path(folder).expanduser().absolute()
        self._facts = stored.read_facts(self.folder)
        self._settings = _for_new_images(self._facts.images.reading, flatten(settings or {}))
        self._method = stored.read_method(self._facts)
        self._backbone = stored.read_backbone(self.folder, self._facts, self._method)
        self._embedder = Embedder(self._method, self._backbone, checked)
        self._reload()

    @property
    def classes(self) -> dict[str, int]:
        """Each class's name, with the number of images that it was learned from."""
        return {known.name: len(known.images) for known in self._classes}

    @property
    def calibration(self) -> Calibration:
        return self._facts.calibration

    @property
    def threshold(self) -> float | None:
        """The best score below which an image is of none of the known classes."""
        shots = (len(k.images) if k.added or not k.images[1:] else FITTED for k in self._classes)
        return self.calibration.threshold(shots)

    def predict(self, images: Images, *, top: int = 3, closed: bool = False) -> list[Prediction]:
        """With `closed`, every image gets the label of its nearest class."""
        return list(self.stream(images, top=top, closed=closed))

    def stream(self, images: Images, *, top: int = 3, closed: bool = False) -> Iterator[Prediction]:
        """`predict`, in constant memory."""
        if top < 1:
            raise UserError(f"top={top}: ask for one class or more.")
        head, names, threshold = self._head, list(self.classes), None if closed else self.threshold
        others = Leftovers()
        for files, results in self._embedded(self._files(images, others)):
            readable = [result[1] for result in results if not isinstance(result, str)]
            scores = iter(head(torch.stack(readable)) if readable else ())
            for file, result in zip(files, results, strict=True):
                if isinstance(result, str):
                    yield Prediction(str(file), None, None, [], others.bad_lists.get(file, result))
                    continue
                best, numbers = (part.tolist() for part in next(scores).topk(min(top, len(names))))
                nearest = [(names[n], score) for n, score in zip(numbers, best, strict=True)]
                is_known = threshold is None or best[0] >= threshold
                yield Prediction(str(file), nearest[0][0] if is_known else None, best[0], nearest)
        for note in others.notes:
            log.warning(note)

    def count(self, images: Images) -> int:
        """How many answers `predict` would give."""
        return sum(1 for _ in self._files(images, Leftovers()))

    def add(self, name: str, images: Images, *, more: bool = False) -> Addition:
        """Learns a new class or, with `more`, further images of a known one."""
        name = _valid(name)
        if is_image_name(name):
            raise UserError(
                f"{name} is an image. Give the class's name first, and then the images."
            )
        self._reload()
        self._check_addition(name, more)
        if more:
            name = self._classes[self._number(name)].name
        embeddings, warnings = self._learnable(images)
        with self._change() as head:
            self._check_addition(name, more)
            for known in self._classes:
                if shared := embeddings.keys() & set(known.images):
                    warnings.append(f"'{known.name}' already has {len(shared)} of these images.")
                    if known.name == name:
                        embeddings = {d: e for d, e in embeddings.items() if d not in shared}
            if embeddings:
                values = torch.stack(list(embeddings.values()))
                if more:
                    head.extend_class(number := self._number(name), values)
                    self._classes[number].images += embeddings
                else:
                    warnings += self._likeness(name, values)
                    head.add_classes(values, torch.full((len(values),), head.classes))
                    self._classes.append(KnownClass(name=name, images=[*embeddings], added=True))
        return Addition(name, len(embeddings), warnings)

    def remove(self, name: str) -> None:
        with self._change() as head:
            number = self._number(name)
            if head.classes == 1:
                raise UserError(f"'{name}' is the model's last class. Add another one first.")
            head.keep_classes([n for n in range(head.classes) if n != number])
            del self._classes[number]

    def rename(self, name: str, new_name: str) -> None:
        with self._change():
            known, new_name = self._classes[self._number(name)], _valid(new_name)
            if (rival := self._namesake(new_name)) not in (None, known.name):
                raise UserError(f"The model already has a class '{rival}'. Choose another name.")
            known.name = new_name

    def export(self, file: AnyPath, *, force: bool = False) -> None:
        """Writes the whole model as one ONNX file, with its labels and preprocessing facts.

        Only with `force` does it replace a file that someone has made or changed.
        """
        from fscil_ray.classifier.exporting import export_onnx

        if (path := Path(file).expanduser()).suffix.lower() != ".onnx" or path.is_dir():
            raise UserError(f"{path}: give a file name that ends in .onnx.")
        check_replaceable(path, kind="export", force=force)
        parts = self._method, self._backbone, self._head
        content = export_onnx(*parts, [*self.classes], self.threshold, self._facts)
        write_output(path, content, "export")

    def _reload(self) -> None:
        knowledge = stored.read_knowledge(self.folder, self._facts)
        self._classes = knowledge.classes
        self._head = replace(self._method.make_head({}), state=knowledge.state)

    @contextmanager
    def _change(self) -> Iterator[PrototypeHead]:
        """Starts from what is on disk, where another process may have added a class."""
        with stored.changing(self.folder):
            self._reload()
            try:
                yield self._head
                knowledge = Knowledge(self._classes, self._head.state)
                stored.write_knowledge(self.folder, self._facts, knowledge)
            except BaseException:
                self._reload()
                raise

    def _files(self, images: Images, others: Leftovers) -> Iterator[Path]:
        paths = [images] if isinstance(images, str | os.PathLike) else images
        return image_files((Path(path).expanduser() for path in paths), self._settings, others)

    def _embedded(
        self, files: Iterator[Path]
    ) -> Iterator[tuple[list[Path], list[tuple[str, Tensor] | str]]]:
        """Batch by batch: each file's digest and embedding, or why it has none."""
        with ThreadPoolExecutor(readers := torch.get_num_threads()) as threads:
            while batch := list(islice(files, max(self._embedder.batch_size, readers))):
                read = list(threads.map(self._read, batch))
                pictures = [result[1] for result in read if not isinstance(result, str)]
                rows = iter(self._embedder(np.stack(pictures)) if pictures else ())
                yield batch, [r if isinstance(r, str) else (r[0], next(rows)) for r in read]

    def _read(self, file: Path) -> tuple[str, np.ndarray] | str:
        """The digest and the picture come from one reading, as the file may be changing."""
        try:
            content, rule = file.read_bytes(), self._facts.images
            picture = read_square(BytesIO(content), rule.size, rule.resize, self._settings)
            return bytes_digest(content), picture
        except Exception as error:
            return reason_for(error)

    def _learnable(self, images: Images) -> tuple[dict[str, Tensor], list[str]]:
        """Embeddings by digest. One unread photo may be a third of a class, so all must be read."""
        embeddings, problems, others = dict[str, Tensor](), [], Leftovers()
        for files, results in self._embedded(self._files(images, others)):
            for file, result in zip(files, results, strict=True):
                if isinstance(result, str):
                    problems.append(f"{file}: {others.bad_lists.get(file, result)}")
                else:
                    embeddings.update([result])
        if problems:
            count = counted(len(problems), "file")
            raise UserError(f"Nothing was added, as {count} cannot be read:{bullets(problems)}")
        return embeddings, others.notes

    def _likeness(self, name: str, embeddings: Tensor) -> list[str]:
        score, number = self._head(embeddings).mean(0).max(0)
        if self.calibration.alike is None or score < self.calibration.alike:
            return []
        return [
            f"'{name}' looks like '{self._classes[number].name}', so the two may be confused. If "
            "they are one class, remove the new one and add its images to the other."
        ]

    def _check_addition(self, name: str, more: bool) -> None:
        if not more and (known := self._namesake(name)):
            raise UserError(
                f"The model already has a class '{known}'. To give it these images too, add "
                "--more. To start it afresh, remove it first."
            )
        if more and not (self._classes[self._number(name)].images and self._head.averages):
            raise UserError(
                f"This model keeps no mean of the images of '{name}' to add to. Remove the class, "
                "and add it with all its images."
            )

    def _namesake(self, name: str) -> str | None:
        return next((known for known in self.classes if known.casefold() == name.casefold()), None)

    def _number(self, name: str) -> int:
        """A name in another letter case means the same class, as it does when one is added."""
        name, names = class_name(name), list(self.classes)
        if name not in names and (name := self._namesake(name) or name) not in names:
            raise UserError(f"The model has no class '{name}'.{did_you_mean(name, names)}")
        return names.index(name)


def _for_new_images(stored: Reading, settings: Settings) -> DataSettings:
    if fixed := settings.keys() - FOR_NEW_IMAGES:
        raise UserError(f"A saved model takes only {', '.join(FOR_NEW_IMAGES)}; not {min(fixed)}.")
    return data_settings(flatten({"data": stored.changes}) | settings)


def _valid(name: str) -> str:
    if not (name := class_name(name)) or any(c < " " or "\ud800" <= c <= "\udfff" for c in name):
        raise UserError(f"{name!a} cannot be a class's name: give a line of text.")
    return name
