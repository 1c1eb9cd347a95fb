"""The commands on a saved model."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import fscil_ray
from fscil_ray.cli.options import (
    DATA_HELP,
    AsJson,
    Assignments,
    BackboneName,
    ConfigFile,
    Force,
    Preset,
    UseCache,
)
from fscil_ray.common.messages import counted, printable
from fscil_ray.errors import UserError

if TYPE_CHECKING:
    from fscil_ray.classifier.model import Addition, Classifier
    from fscil_ray.classifier.prediction import Prediction

commands = Typer()

IMAGES_HELP = "Image files, folders of them, or tables that list them."
Model = Annotated[
    Path, Argument(help="The model's folder: one from 'fscil fit', or model/ in a run's folder.")
]
ClassName = Annotated[str, Argument(metavar="CLASS", help="The name of the class.")]
DeviceName = Annotated[
    str, Option(metavar="NAME", help="Where to compute: cpu, cuda, or auto for the quickest.")
]
Reading = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Say how to read these images, as in data.margin=footer:31. You can repeat it.",
    ),
]
Keep = Annotated[
    int | None,
    Option(
        metavar="PERCENT",
        help="Set the threshold so that this share of known classes' images get a label. It is 95 "
        "unless you give 50 to 99. A lower one refuses more images of unknown classes too.",
    ),
]


@commands.command(epilog="Example: fscil fit photos --out my-model")
def fit(
    data: Annotated[Path, Argument(help=DATA_HELP)],
    out: Annotated[str, Option(metavar="MODEL", help="Save the model in this new folder.")],
    backbone: BackboneName = None,
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    cache: UseCache = True,
) -> None:
    """Learn a classifier from labelled images, and show how well it knows each class."""
    from fscil_ray.config.sources import parse_assignments
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.tables.model_tables import fit_summary

    settings = parse_assignments(assignments or [])
    model = fscil_ray.fit(
        data, out, backbone=backbone, preset=preset, config=config, settings=settings, cache=cache
    )
    show(fit_summary(model))


@commands.command(epilog="Example: fscil save runs/a --method fgde --seed 1 --out my-model")
def save(
    run: Annotated[str, Argument(metavar="DIR", help="The folder that a run wrote.")],
    out: Annotated[str, Option(metavar="MODEL", help="Save the model in this new folder.")],
    method: Annotated[
        str | None, Option(metavar="NAME", help="Which method, if the run has several.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Which seed, from 0.")] = 0,
    draw: Annotated[int, Option(metavar="N", help="Which draw of the shots, from 0.")] = 0,
    data: Annotated[
        Path | None, Option(help="Where the images are now, if they have moved.")
    ] = None,
) -> None:
    """Save any trained model of a run as a classifier."""
    model = fscil_ray.save_classifier(run, out, method=method, seed=seed, draw=draw, data=data)
    print(printable(f"Saved a model of {len(model.classes)} classes in {model.folder}."))


@commands.command(epilog="Example: fscil evaluate my-model other-photos")
def evaluate(
    model: Model,
    data: Annotated[Path, Argument(help=DATA_HELP)],
    as_json: AsJson = False,
    keep: Keep = None,
    device: DeviceName = "auto",
    assignments: Reading = None,
) -> None:
    """Test a model on labelled images that it has not learned from."""
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.tables.model_tables import evaluation_summary, shortcomings

    classifier = _opened(model, device, assignments, keep=keep)
    _warn(shortcomings(classifier, examples=False), prefix="")
    with _showing_progress(classifier):
        found = classifier.evaluate(data)
    if as_json:
        print(found.model_dump_json(indent=1))
    else:
        show(evaluation_summary(found))


@commands.command(epilog="Example: fscil predict my-model new-photos --html review.html")
def predict(
    model: Model,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help=IMAGES_HELP)],
    as_json: AsJson = False,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write the answers to this CSV file.")
    ] = None,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write a page on which you confirm or correct the answers."),
    ] = None,
    counts: Annotated[
        Path | None,
        Option(metavar="FILE", help="Count each class in each sample, and write that as CSV."),
    ] = None,
    sample: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Take the samples from this column of a table. Otherwise each folder is one.",
        ),
    ] = None,
    sort_into: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Copy the images into a folder for each class, below this."),
    ] = None,
    doubt: Annotated[
        float | None,
        Option(
            metavar="PROBABILITY",
            help="Count and sort an answer as doubtful below this probability. It is 0.7 unless "
            "you give another, and 0 doubts none.",
        ),
    ] = None,
    keep: Keep = None,
    closed: Annotated[
        bool, Option("--closed", help="Give every image a known class, however unlike it is.")
    ] = False,
    top: Annotated[
        int, Option(metavar="N", min=1, help="How many of the nearest classes to give.")
    ] = 3,
    device: DeviceName = "auto",
    assignments: Reading = None,
    force: Force = False,
) -> None:
    """Name each image's class, or say that it is none of those known."""
    from fscil_ray.api.predict import Outputs, predict_into
    from fscil_ray.reporting.console.predictions import prediction_table, print_json
    from fscil_ray.reporting.console.printing import show

    outputs = Outputs(csv, html, counts, sort_into, sample, force)
    if as_json and outputs.has_files:
        raise UserError("Give either --json, or options that write files.")
    classifier = _opened(model, device, assignments, keep=keep, doubt=doubt)
    written: list[str] = []
    answers = predict_into(outputs, classifier, images, top, closed, report=written.append)
    tally = _Tally()
    with _showing_progress(classifier) if outputs.has_files else nullcontext():
        if outputs.has_files:
            for _ in tally.of(answers):
                pass
        elif as_json:
            print_json(tally.of(answers))
        else:
            show(prediction_table(tally.of(answers)))
    show(written)
    if tally.unreadable:
        raise UserError(f"{tally.unreadable} of {counted(tally.files, 'file')} could not be read.")


@commands.command(epilog="Example: fscil add my-model 'Daphnia magna' a.jpg b.jpg c.jpg")
def add(
    model: Model,
    name: Annotated[
        str | None, Argument(metavar="[CLASS]", help="The name of the class.", show_default=False)
    ] = None,
    images: Annotated[
        list[Path] | None,
        Argument(metavar="[IMAGE_OR_FOLDER]...", help=IMAGES_HELP, show_default=False),
    ] = None,
    more: Annotated[
        bool, Option("--more", help="Give further images to a class that the model knows.")
    ] = False,
    table: Annotated[
        Path | None,
        Option(
            "--from",
            metavar="FILE",
            help="Learn from the rows that you confirmed or corrected, on the review page or in "
            "the CSV of 'fscil predict'.",
        ),
    ] = None,
    new: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="With --from, take this name as a new class, although it is nearly a known one.",
        ),
    ] = None,
    device: DeviceName = "auto",
    assignments: Reading = None,
) -> None:
    """Teach a model a new class, further images of one, or the answers that you have checked."""
    by_name = name is not None and bool(images) and not table and not new
    if not (by_name or (table and name is None)):
        raise UserError("Give either a class's name and its images, or --from FILE.csv.")
    classifier = _opened(model, device, assignments)
    with _showing_progress(classifier):
        if table:
            additions = classifier.add_from(table, new=new or [])
        else:
            additions = [classifier.add(name or "", images or [], more=more)]
    _print_additions(additions, len(classifier.classes))


@commands.command(epilog="Example: fscil classes my-model")
def classes(model: Model) -> None:
    """List a model's classes, and say if it lacks anything."""
    from fscil_ray.classifier.stored_model import StoredModel
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.tables.model_tables import class_table, shortcomings

    stored = StoredModel(model)
    stored.check_network()
    show([class_table(stored), *shortcomings(stored)])


@commands.command(epilog="Example: fscil merge my-model 'Daphnia juvenile' 'Daphnia magna'")
def merge(
    model: Model,
    name: Annotated[str, Argument(metavar="CLASS", help="The class whose name goes.")],
    into: Annotated[str, Argument(help="The class that gets its images, and keeps its name.")],
) -> None:
    """Join two classes of a model into one."""
    fscil_ray.Classifier(model).merge(name, into)
    print(f"Merged '{name}' into '{into}'.")


@commands.command(epilog="Example: fscil remove my-model 'Daphnia magna'")
def remove(model: Model, name: ClassName) -> None:
    """Make a model forget a class."""
    fscil_ray.Classifier(model).remove(name)
    print(f"Removed '{name}'.")


@commands.command(epilog="Example: fscil rename my-model unknown-3 'Daphnia magna'")
def rename(
    model: Model,
    name: ClassName,
    new_name: Annotated[str, Argument(help="The name that it gets.")],
) -> None:
    """Give a model's class another name."""
    fscil_ray.Classifier(model).rename(name, new_name)
    print(f"Renamed '{name}' to '{new_name}'.")


@commands.command(epilog="Example: fscil undo my-model")
def undo(model: Model) -> None:
    """Take back a model's last add, merge, rename or remove."""
    print(f"Took back {fscil_ray.Classifier(model).undo()}.")


@commands.command(epilog="Example: fscil export my-model my-model.onnx")
def export(
    model: Model,
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="The file to write.")],
    keep: Keep = None,
    force: Force = False,
) -> None:
    """Write a model as one ONNX file, with its labels and the way to prepare an image."""
    from fscil_ray.reporting.tables.model_tables import shortcomings

    classifier = _opened(model, "cpu", None, keep=keep)
    _warn(shortcomings(classifier, examples=False), prefix="")
    classifier.export(file, force=force)
    print(f"Wrote {file}.")


class _Tally:
    """Counts the predictions that pass through it, and names each unreadable file."""

    files = unreadable = 0

    def of(self, predictions: Iterable["Prediction"]) -> Iterator["Prediction"]:
        for prediction in predictions:
            self.files += 1
            if prediction.error:
                self.unreadable += 1
                _warn([f"Cannot read {prediction.path}: {prediction.error}"], prefix="")
            yield prediction


def _opened(
    model: Path, device: str, assignments: list[str] | None, **options: Any
) -> "Classifier":
    """Opens a model. An option that is None keeps its default."""
    from fscil_ray.config.sources import parse_assignments

    given = {name: value for name, value in options.items() if value is not None}
    settings = parse_assignments(assignments or [])
    return fscil_ray.Classifier(model, device=device, settings=settings, **given)


def _showing_progress(classifier: "Classifier") -> AbstractContextManager:
    from fscil_ray.common.progress import ProgressBoard, RunningTasks
    from fscil_ray.reporting.console.live import live_view

    classifier.progress = ProgressBoard(RunningTasks())
    return live_view(classifier.progress.tasks, list)


def _print_additions(additions: list["Addition"], classes: int) -> None:
    _warn(warning for added in additions for warning in added.warnings)
    lines = []
    for added in sorted(additions, key=lambda added: (added.is_new, added.name)):
        images = counted(added.learned, "image" if added.is_new else "further image")
        what = f"the new class '{added.name}'" if added.is_new else f"'{added.name}'"
        lines.append(f"Learned {what} from {images}.")
    print("\n".join(lines), f"Classes: {classes}.")


def _warn(messages: Iterable[str], prefix: str = "Warning: ") -> None:
    for message in messages:
        print(prefix + printable(message), file=sys.stderr)
