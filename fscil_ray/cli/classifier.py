"""The commands on a saved model."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from fscil_ray.errors import UserError
from fscil_ray.messages import counted

if TYPE_CHECKING:
    from fscil_ray.classifier.model import Classifier, Prediction

commands = Typer()

Model = Annotated[Path, Argument(help="A folder from 'fscil fit', or a run's model/.")]
ClassName = Annotated[str, Argument(metavar="CLASS", help="The class's name.")]
DeviceName = Annotated[str, Option(metavar="NAME", help="cpu, cuda, or auto for the quickest.")]
Reading = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="How to read these images, such as data.margin=footer:31. Repeatable.",
    ),
]
Images = Annotated[
    list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="Files, folders, or lists of files.")
]


@commands.command(epilog="Example: fscil fit photos --out my-model")
def fit(
    data: Annotated[Path, Argument(help=DATA_HELP)],
    out: Annotated[str, Option(metavar="MODEL", help="A new folder for the model.")],
    backbone: BackboneName = None,
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    cache: UseCache = True,
) -> None:
    """Learn a classifier from all the classes and images of a folder."""
    from fscil_ray.config.sources import parse_assignments
    from fscil_ray.console.printing import show
    from fscil_ray.tables.model import fit_summary

    settings = parse_assignments(assignments or [])
    model = fscil_ray.fit(
        data, out, backbone=backbone, preset=preset, config=config, settings=settings, cache=cache
    )
    show(fit_summary(model))


@commands.command(epilog="Example: fscil add my-model 'Daphnia magna' a.jpg b.jpg c.jpg")
def add(
    model: Model,
    name: ClassName,
    images: Images,
    more: Annotated[bool, Option("--more", help="Give a known class further images.")] = False,
    device: DeviceName = "auto",
    assignments: Reading = None,
) -> None:
    """Teach a model a new class, from one image or more."""
    classifier = _opened(model, device, assignments)
    added = classifier.add(name, images, more=more)
    for warning in added.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    images_learned = counted(added.learned, "further image" if more else "image")
    print(f"Learned '{added.name}' from {images_learned}. Classes: {len(classifier.classes)}.")


@commands.command(epilog="Example: fscil predict my-model new-photos --csv answers.csv")
def predict(
    model: Model,
    images: Images,
    as_json: AsJson = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write a CSV instead.")] = None,
    top: Annotated[int, Option(metavar="N", min=1, help="Nearest classes to give.")] = 3,
    closed: Annotated[
        bool, Option("--closed", help="Always answer with a known class, however unlike.")
    ] = False,
    device: DeviceName = "auto",
    assignments: Reading = None,
    force: Force = False,
) -> None:
    """Name each image's class, or say that it is none of those known."""
    if csv and (as_json or csv.suffix.lower() != ".csv" or csv.is_dir()):
        raise UserError("Give either --json, or --csv with a file name that ends in .csv.")
    from fscil_ray.console.live import live_view
    from fscil_ray.console.predictions import prediction_table, print_json, write_csv
    from fscil_ray.console.printing import show
    from fscil_ray.outputs.replacing import check_replaceable
    from fscil_ray.progress import ProgressBoard, RunningTasks
    from fscil_ray.tables.model import NO_THRESHOLD

    if csv:
        check_replaceable(csv, kind="predictions", force=force)
    classifier, unreadable = _opened(model, device, assignments), 0
    if classifier.threshold is None and not closed:
        print(NO_THRESHOLD, file=sys.stderr)
    board, total = ProgressBoard(RunningTasks()), classifier.count(images)

    def answers() -> Iterator["Prediction"]:
        nonlocal unreadable
        with board.task("Predicting", total) as advance:
            for prediction in classifier.stream(images, top=top, closed=closed):
                if prediction.error:
                    unreadable += 1
                    print(f"Cannot read {prediction.path}: {prediction.error}", file=sys.stderr)
                yield prediction
                advance()

    if csv:
        with live_view(board.tasks, list):
            write_csv(answers(), csv, min(top, len(classifier.classes)), force)
        print(f"Wrote {counted(total, 'row')} to {csv}.")
    elif as_json:
        print_json(answers())
    else:
        show(prediction_table(answers()))
    if unreadable:
        raise UserError(f"{unreadable} of {counted(total, 'file')} could not be read.")


@commands.command(epilog="Example: fscil classes my-model")
def classes(model: Model) -> None:
    """List a model's classes."""
    from fscil_ray.console.printing import show
    from fscil_ray.tables.model import class_table

    show(class_table(fscil_ray.Classifier(model)))


@commands.command(epilog="Example: fscil remove my-model 'Daphnia magna'")
def remove(model: Model, name: ClassName) -> None:
    """Make a model forget a class."""
    fscil_ray.Classifier(model).remove(name)
    print(f"Removed '{name}'.")


@commands.command(epilog="Example: fscil rename my-model unknown-3 'Daphnia magna'")
def rename(model: Model, name: ClassName, new_name: str) -> None:
    """Give a model's class another name."""
    fscil_ray.Classifier(model).rename(name, new_name)
    print(f"Renamed '{name}' to '{new_name}'.")


@commands.command(epilog="Example: fscil export my-model my-model.onnx")
def export(
    model: Model, file: Annotated[Path, Argument(metavar="FILE.onnx")], force: Force = False
) -> None:
    """Write a model as ONNX, with its labels and preprocessing facts."""
    fscil_ray.Classifier(model).export(file, force=force)
    print(f"Wrote {file}.")


def _opened(model: Path, device: str, assignments: list[str] | None) -> "Classifier":
    from fscil_ray.config.sources import parse_assignments

    return fscil_ray.Classifier(model, device=device, settings=parse_assignments(assignments or []))
