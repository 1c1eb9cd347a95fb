"""A saved model in use: without Ray, its training images or the network."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from fscil_ray.classifier import model_folder as stored
from fscil_ray.classifier import teaching_warnings as warn
from fscil_ray.classifier.answering import DOUBTFUL_BELOW, Answer, Answerer
from fscil_ray.classifier.assessment import Evaluation
from fscil_ray.classifier.calibration import USUAL_KEEP
from fscil_ray.classifier.checked_rows import photos_by_label, read_checked_rows
from fscil_ray.classifier.embedder import Embedder
from fscil_ray.classifier.known_classes import KnownClasses, valid_name
from fscil_ray.classifier.labelled_data import evaluate_on
from fscil_ray.classifier.model_facts import read_examples
from fscil_ray.classifier.model_folder import Knowledge
from fscil_ray.classifier.photo_reader import ImagePaths, Photo, PhotoReader
from fscil_ray.classifier.prediction import Prediction
from fscil_ray.classifier.stored_model import StoredModel
from fscil_ray.classifier.thumbnails import EXAMPLES_PER_CLASS, Thumbnails
from fscil_ray.common.locations import AnyPath
from fscil_ray.common.messages import counted
from fscil_ray.common.progress import SILENT, ProgressBoard
from fscil_ray.config.schema import Config, DataSettings, Reading, validate
from fscil_ray.config.sources import Settings, data_settings, flatten
from fscil_ray.data.layouts.path_lists import Leftovers
from fscil_ray.data.layouts.walking import is_image_name
from fscil_ray.errors import UserError
from fscil_ray.methods.method import Method
from fscil_ray.storage.replacing import check_replaceable, write_output

OF_TABLES_AND_FOLDERS = ("path", "label", "split", "group", "level", "sheet", "encoding", "images")
FOR_NEW_IMAGES = [f"data.{name}" for name in (*Reading.model_fields, *OF_TABLES_AND_FOLDERS)]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Addition:
    """What one class has learned."""

    name: str
    learned: int  # how many images were new to the class
    warnings: list[str]
    is_new: bool  # whether the class itself is


class Classifier(StoredModel):
    """The model in a folder from `fit`, or in a run's `model/`. Each change is saved at once.

    `device` is cpu, cuda, or auto for the quickest that works. `keep` is the percentage of known
    classes' images that pass the threshold. A label with a probability below `doubt` is doubtful.
    `settings` may give this object's images another `data.margin`, `data.range` or `data.channels`
    than the model has stored, and say how to read a table of them.
    """

    def __init__(
        self,
        folder: AnyPath,
        *,
        device: str = "auto",
        keep: int = USUAL_KEEP,
        doubt: float = DOUBTFUL_BELOW,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        checked_device = validate(Config, {"device": device}).device
        if not 0 <= doubt <= 1:
            raise UserError(f"doubt={doubt}: give a probability from 0 to 1.")
        super().__init__(folder, keep)
        self.progress: ProgressBoard = SILENT  # where `add` and `evaluate` post theirs
        self._doubt = doubt
        self.settings = _for_new_images(self._facts.images.reading, flatten(settings or {}))
        self._embedder = Embedder(self.folder, self._facts, self._method, checked_device)
        self._reader = PhotoReader(self._embedder, self._facts.images, self.settings)

    def class_sums(self) -> tuple[Tensor, Tensor] | None:
        """Gives each class's sum of vectors and their count, if the head averages its images."""
        head = self._known.head
        return (head.state["sums"].flatten(1), head.state["counts"]) if head.averages else None

    def predict(
        self, images: ImagePaths, *, top: int = 3, closed: bool = False
    ) -> list[Prediction]:
        """Names each image's class. With `closed`, none is of "none of the known classes"."""
        return list(self.stream(images, top=top, closed=closed))

    def stream(
        self, images: ImagePaths, *, top: int = 3, closed: bool = False
    ) -> Iterator[Prediction]:
        """Yields what `predict` returns, in constant memory."""
        return (answer.prediction for answer in self.answers(images, top=top, closed=closed))

    def answers(
        self, images: ImagePaths, *, top: int = 3, closed: bool = False, thumbnails: bool = False
    ) -> Iterator[Answer]:
        """Yields each prediction with what the review page needs besides."""
        answerer, leftovers = self._answerer(top, closed), Leftovers()
        reader = replace(self._query_reader(), thumbnails=thumbnails)
        for batch in reader.batches(reader.files(images, leftovers), leftovers):
            yield from answerer.answer(batch)
        for note in leftovers.notes:
            log.warning(note)

    def count(self, images: ImagePaths) -> int:
        """Counts the answers that `predict` would give."""
        return sum(1 for _ in self._reader.files(images, Leftovers()))

    def evaluate(self, data: AnyPath) -> Evaluation:
        """Tests the model on a labelled folder or table, without the images that it has learned."""
        root = Path(data).expanduser().resolve()
        return evaluate_on(root, self._query_reader(), self._answerer(), self.progress)

    def add(self, name: str, images: ImagePaths, *, more: bool = False) -> Addition:
        """Learns a new class or, with `more`, further images of a known one."""
        name = valid_name(name)
        if is_image_name(name):
            raise UserError(
                f"{name} is an image. Give the class's name first, and then the images."
            )
        check = KnownClasses.check_extendable if more else KnownClasses.check_new
        self._reload()
        check(self._known, name)  # before the slow part
        leftovers = Leftovers()
        files = list(self._reader.files(images, leftovers))
        photos = self._reader.read_all(files, leftovers, self.progress)
        with self._changing(f"adding {counted(len(photos), 'image')} as '{name}'", photos) as known:
            check(known, name)
            name = known.find(name) or name
            warnings = leftovers.notes + warn.about_known_photos(known, photos)
            if more:
                warnings += warn.about_further_photos(name, photos, self._answerer())
            else:
                warnings += warn.about_a_new_class(name, photos, known, self.calibration.alike)
            return Addition(name, known.teach(name, photos), warnings, is_new=not more)

    def add_from(self, table: AnyPath, *, new: Collection[str] = ()) -> list[Addition]:
        """Learns from the rows that a person confirmed or corrected in a CSV of predictions.

        A photo that the model had learned as another class moves. A name that is nearly that of a
        known class is refused as a slip of the keyboard, unless it is in `new`.
        """
        file = Path(table).expanduser()
        self._reload()
        new_names = [new] if isinstance(new, str) else new
        rows = read_checked_rows(file, self.settings, self._known, new_names)
        for name in filter(self._known.find, {row.label for row in rows}):
            self._known.check_extendable(name)
        photos = self._reader.read_all([row.file for row in rows], Leftovers(), self.progress)
        by_label = photos_by_label(file, rows, photos)
        with self._changing(f"learning from {file.name}", photos) as known:
            return [self._learn_checked(known, name, own) for name, own in by_label.items()]

    def merge(self, name: str, into: str) -> None:
        """Gives all that the model knows of one class to another, whose name stays."""
        with self._changing(f"merging '{name}' into '{into}'") as known:
            known.merge(name, into)

    def remove(self, name: str) -> None:
        """Forgets a class."""
        with self._changing(f"removing '{name}'") as known:
            known.remove(name)

    def rename(self, name: str, new_name: str) -> None:
        """Gives a class another name."""
        with self._changing(f"renaming '{name}' to '{new_name}'") as known:
            known.rename(name, new_name)

    def undo(self) -> str:
        """Takes back the last change, and says in a few words what it was."""
        with stored.changing(self.folder):
            change = stored.undo_change(self.folder, self._facts)
            self._reload()
        return change

    def export(self, file: AnyPath, *, force: bool = False) -> None:
        """Writes the whole model as one ONNX file, with its labels and preprocessing facts.

        Only with `force` does it replace a file that someone has made or changed.
        """
        from fscil_ray.classifier.exporting import export_onnx

        if (path := Path(file).expanduser()).suffix.lower() != ".onnx" or path.is_dir():
            raise UserError(f"{path}: give a file name that ends in .onnx.")
        check_replaceable(path, kind="export", force=force)
        content = export_onnx(self._method, self._embedder.backbone, self._answerer(), self._facts)
        write_output(path, content, "export")

    def _answerer(self, top: int = 3, closed: bool = False) -> Answerer:
        if top < 1:
            raise UserError(f"top={top}: ask for one class or more.")
        threshold = None if closed else self.threshold
        return Answerer.of(self._known, self.calibration, threshold, top, self._doubt)

    def _query_reader(self) -> PhotoReader:
        """A reader for images that are only to be named, which may spare them further views."""
        return replace(self._reader, is_clear=self._answerer().is_clear)

    def _learn_checked(self, known: KnownClasses, name: str, photos: list[Photo]) -> Addition:
        learned_as, moving, warnings = known.learned_as(), defaultdict(list), []
        for photo in photos:
            moving[learned_as.get(photo.digest, name)].append(photo)
        for other in sorted(moving.keys() - {name}):
            if not known.unteach(other, moving[other]):
                images = counted(len(moving[other]), "image")
                warnings.append(
                    f"'{other}' also keeps {images} of '{name}'. If it has no others, remove it."
                )
        if is_new := not known.find(name):
            warnings += warn.about_a_new_class(name, photos, known, self.calibration.alike)
        return Addition(name, known.teach(name, photos), warnings, is_new)

    @cached_property
    def _method(self) -> Method:
        return stored.read_method(self._facts)

    def _reload(self) -> None:
        knowledge = stored.read_knowledge(self.folder)
        head = replace(self._method.make_head({}), state=knowledge.state)
        self._adopt(KnownClasses(knowledge.classes, head))

    def _adopt(self, known: KnownClasses) -> None:
        self._known, self._classes = known, known.classes

    @contextmanager
    def _changing(self, change: str, photos: Iterable[Photo] = ()) -> Iterator[KnownClasses]:
        """Saves the block's changes, whole or not at all. `photos` may become examples."""
        with stored.changing(self.folder):
            self._reload()  # another process may have changed the model
            known = self._known.copy()
            yield known
            if known.classes == self._known.classes:
                return  # so the last real change can still be undone
            self._keep_examples(known, photos)
            knowledge = Knowledge(known.classes, known.head.state)
            stored.write_change(self.folder, self._facts, knowledge, change)
            self._adopt(known)

    def _keep_examples(self, changed: KnownClasses, photos: Iterable[Photo]) -> None:
        """Stores the first thumbnails of each class, as it is now and as `undo` would have it."""
        before = read_examples(self.folder)
        available = before | {photo.digest: photo.thumbnail for photo in photos}
        kept: Thumbnails = {}
        for known in self._known.classes + changed.classes:
            digests = [digest for digest in known.images if digest in available]
            kept |= {digest: available[digest] for digest in digests[:EXAMPLES_PER_CLASS]}
        if kept != before:
            stored.write_examples(self.folder, kept)


def _for_new_images(stored: Reading, settings: Settings) -> DataSettings:
    if fixed := settings.keys() - FOR_NEW_IMAGES:
        raise UserError(f"A saved model takes only {', '.join(FOR_NEW_IMAGES)}; not {min(fixed)}.")
    return data_settings(flatten({"data": stored.changes}) | settings)
