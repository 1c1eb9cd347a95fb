"""`predict`: a saved model's answers, and the files that are made of them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from fscil_ray.classifier.model import Classifier
from fscil_ray.classifier.photo_reader import ImagePaths, as_paths
from fscil_ray.classifier.prediction import Prediction
from fscil_ray.classifier.review_page import ReviewPage
from fscil_ray.classifier.sorted_copies import SortedCopies
from fscil_ray.common.locations import AnyPath
from fscil_ray.common.messages import counted
from fscil_ray.errors import UserError
from fscil_ray.reporting.console.predictions import csv_writer
from fscil_ray.reporting.tables.formats import CSV_ENCODING, as_csv
from fscil_ray.reporting.tables.model_tables import shortcomings
from fscil_ray.reporting.tables.sample_counts import SampleCounts, samples_in
from fscil_ray.storage.replacing import check_replaceable, write_output

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    """The files to make of the predictions. Each has the name of its option."""

    csv: Path | None = None
    html: Path | None = None
    counts: Path | None = None
    sort_into: Path | None = None
    sample: str | None = None
    force: bool = False

    @property
    def has_files(self) -> bool:
        return any((self.csv, self.html, self.counts, self.sort_into))

    def check(self) -> None:
        """Refuses, before any image is read, what could not be written afterwards."""
        files = {
            "--csv": (self.csv, ".csv", "predictions"),
            "--html": (self.html, ".html", "review"),
            "--counts": (self.counts, ".csv", "counts"),
        }
        for option, (file, suffix, kind) in files.items():
            if file and (file.suffix.lower() != suffix or file.is_dir()):
                raise UserError(f"{option} {file}: give a file name that ends in {suffix}.")
            if file:
                check_replaceable(file, kind=kind, force=self.force)
        if self.csv and self.counts and self.csv.resolve() == self.counts.resolve():
            raise UserError("Give --csv and --counts two different files.")
        if self.sample and not self.counts:
            raise UserError("--sample says how to count. Add --counts FILE.csv.")


def predict(
    model: Classifier | AnyPath,
    images: ImagePaths,
    *,
    csv: AnyPath | None = None,
    html: AnyPath | None = None,
    counts: AnyPath | None = None,
    sample: str | None = None,
    sort_into: AnyPath | None = None,
    top: int = 3,
    closed: bool = False,
    force: bool = False,
) -> list[Prediction]:
    """Names each image's class, and writes the files that are asked for.

    `csv` gets the predictions, `html` a page on which to review them, `counts` the classes by
    sample, and the folder `sort_into` a copy of each image. A sample is an image's folder or, if
    `images` is a table, its cell in the column `sample`. Only with `force` is a file replaced that
    someone has made or changed.
    """
    classifier = model if isinstance(model, Classifier) else Classifier(model)
    outputs = Outputs(_path(csv), _path(html), _path(counts), _path(sort_into), sample, force)
    return list(predict_into(outputs, classifier, images, top, closed, report=log.info))


def predict_into(
    outputs: Outputs,
    model: Classifier,
    images: ImagePaths,
    top: int,
    closed: bool,
    report: Callable[[str], None],
) -> Iterator[Prediction]:
    """Yields each prediction as it arrives. After the last, it reports the files it has written."""
    outputs.check()
    paths = list(as_paths(images))
    total, names = model.count(paths), list(model.classes)
    samples = samples_in(paths, outputs.sample, model.settings) if outputs.sample else None
    if samples is not None and len(samples) != total:
        raise UserError(f"Cannot tell the samples, as a table's images are not found: {paths[0]}.")
    notes = shortcomings(model, closed=closed, examples=bool(outputs.html))
    page = ReviewPage(outputs.html, model, paths, total, notes) if outputs.html else None
    counts = SampleCounts(names, samples) if outputs.counts else None
    copies = SortedCopies(outputs.sort_into, names, paths) if outputs.sort_into else None
    for note in notes:
        log.warning(note)

    with ExitStack() as stack:
        takers: list[Callable[[Prediction], None]] = [
            output.take for output in (counts, copies) if output
        ]
        if outputs.csv:
            writer = csv_writer(outputs.csv, min(top, len(names)), outputs.force)
            takers.append(stack.enter_context(writer))
        advance = stack.enter_context(model.progress.task("Predicting", total))
        for answer in model.answers(paths, top=top, closed=closed, thumbnails=bool(page)):
            for take in takers:
                take(answer.prediction)
            if page:
                page.take(answer)
            yield answer.prediction
            advance()

    if outputs.csv:
        report(f"Wrote {counted(total, 'row')} to {outputs.csv}.")
    if counts and outputs.counts:
        content = as_csv(counts.table()).encode(CSV_ENCODING)
        _write(outputs.counts, content, "counts", outputs.force)
        report(f"Wrote the counts of {counted(len(counts.counts), 'sample')} to {outputs.counts}.")
    if copies:
        report(copies.summary)
    if page:
        _write(page.file, page.html().encode(), "review", outputs.force)
        report(f"Wrote {page.file}. Open it in a browser.")


def _path(given: AnyPath | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def _write(file: Path, content: bytes, kind: str, force: bool) -> None:
    check_replaceable(file, kind=kind, force=force)  # it may have been edited meanwhile
    write_output(file, content, kind)
