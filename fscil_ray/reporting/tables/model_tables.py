"""What a saved model knows, and how well."""

from collections.abc import Iterator

from rich.console import RenderableType

from fscil_ray.classifier.assessment import Evaluation
from fscil_ray.classifier.calibration import LEAST_IMAGES
from fscil_ray.classifier.stored_model import StoredModel
from fscil_ray.common.messages import counted
from fscil_ray.reporting.tables.table import Measure, Table, table

MOST_PAIRS, MOST_SUSPECTS = 10, 20


def class_table(model: StoredModel) -> Table:
    """Tabulates a model's classes."""
    title = f"{len(model.classes)} classes in {model.folder.name}"
    return table(title, ["class", "images"], model.classes.items())


def shortcomings(model: StoredModel, *, closed: bool = False, examples: bool = True) -> list[str]:
    """Says what the model lacks. With `closed` it needs no threshold."""
    notes = []
    if model.threshold is None:
        note = (
            f"This model had too few held-out images for a threshold and probabilities (it takes "
            f"{LEAST_IMAGES}). So no answer counts as doubtful"
        )
        notes.append(f"{note}." if closed else f"{note}, and every image gets its nearest class.")
    elif not model.calibration.scales:
        notes.append(
            "This model comes from an earlier release, and has no probabilities, so no answer "
            "counts as doubtful. To get them, fit it again into a new folder."
        )
    if examples and not any(model.examples().values()):
        notes.append("It has no example photos. It keeps some of those that you add from now on.")
    return notes


def fit_summary(model: StoredModel) -> Iterator[RenderableType]:
    """Yields how the model did on held-out images, and what it lacks."""
    held_out, found = model.held_out, model.calibration
    if held_out and model.classes.keys() >= held_out.taken_for.keys():
        yield _fitted_classes(model, held_out)
        yield from _mistakes(held_out, "model.json")
    else:
        yield class_table(model)
    if found.accuracy is None:
        yield f"Too few images to estimate the accuracy: it takes {LEAST_IMAGES} to hold out."
    else:
        yield (
            f"Held-out accuracy: {found.accuracy:.1f}% of {counted(found.images, 'image')} got the "
            f"right nearest class ({found.class_mean_accuracy:.1f}% as a mean over the classes)."
        )
    if model.threshold is not None:
        yield f"Below a score of {model.threshold:.2f}, it says 'none of the known classes'."
    yield from shortcomings(model)


def evaluation_summary(found: Evaluation) -> Iterator[RenderableType]:
    """Yields the tables of `fit`, for a model on other labelled images."""
    names = sorted(found.class_accuracy, key=found.class_accuracy.__getitem__)
    rows = ([name, *_accuracy_cells(found, name), found.refused[name]] for name in names)
    yield table(
        "Accuracy by class, the weakest first",
        ["class", "images", "right, %", "most often taken for", "refused"],
        rows,
        "An image is right if its nearest class is. A refused one is 'none of the known classes'.",
    )
    if found.unknown_classes:
        rows = (
            [name, found.images_of(name), _usual_mistake(found, name), found.refused[name]]
            for name in found.unknown_classes
        )
        headers = ["class", "images", "most often taken for", "refused"]
        yield table("Classes that the model lacks, which count in no accuracy", headers, rows)
    yield from _mistakes(found, "--json")
    yield (
        f"Accuracy: {found.accuracy:.1f}% of {counted(found.images, 'image')} got the right "
        f"nearest class ({found.class_mean_accuracy:.1f}% as a mean over the classes)."
    )
    if found.calibration_error is not None:
        yield (
            f"The probabilities are {found.calibration_error:.1f} points off on average. With "
            "under a few hundred images, much of that is chance."
        )


def _fitted_classes(model: StoredModel, held_out: Evaluation) -> Table:
    counts, accuracy = model.classes, held_out.class_accuracy
    names = sorted(counts, key=lambda name: accuracy.get(name, -1))
    return table(
        f"{len(counts)} classes in {model.folder.name}, the weakest first",
        ["class", "images", "held out", "right, %", "most often taken for"],
        ([name, counts[name], *_accuracy_cells(held_out, name)] for name in names),
    )


def _accuracy_cells(found: Evaluation, name: str) -> list[object]:
    accuracy = Measure(found.class_accuracy.get(name), style=".0f")
    return [found.images_of(name), accuracy, _usual_mistake(found, name)]


def _usual_mistake(found: Evaluation, name: str) -> str:
    others = {other: n for other, n in found.taken_for.get(name, {}).items() if other != name}
    if not others:
        return ""
    other = max(others, key=others.__getitem__)
    return f"{other} ({others[other]})"


def _mistakes(found: Evaluation, full_list: str) -> Iterator[Table]:
    """Yields the confused pairs and the suspect labels. `full_list` says where all of those are."""
    if pairs := found.confusions:
        headers = ["class", "taken for", "images", "the other way"]
        yield table("The pairs that it confuses most", headers, pairs[:MOST_PAIRS])
    if suspects := found.suspects:
        rows = ([one.path, one.label, one.nearest] for one in suspects[:MOST_SUSPECTS])
        rest = len(suspects) - MOST_SUSPECTS
        yield table(
            "Images that are probably mislabelled, the clearest first",
            ["image", "label", "looks like"],
            rows,
            f"{rest:,} more are in {full_list}." if rest > 0 else "",
        )
