"""What a saved model knows, and how well."""

from collections.abc import Iterator

from rich.console import RenderableType

from fscil_ray.classifier.calibration import LEAST_IMAGES
from fscil_ray.classifier.model import Classifier
from fscil_ray.messages import counted
from fscil_ray.tables.table import table

NO_THRESHOLD = (
    f"This model had too few held-out images for a threshold (it takes {LEAST_IMAGES}), or comes "
    "from an earlier release. So every image gets its nearest class, however unlike it."
)


def class_table(model: Classifier) -> Iterator[RenderableType]:
    rows = ([name, count or "-"] for name, count in model.classes.items())
    yield table(f"{len(model.classes)} classes in {model.folder.name}", ["class", "images"], rows)


def fit_summary(model: Classifier) -> Iterator[RenderableType]:
    yield from class_table(model)
    found = model.calibration
    if found.accuracy is None:
        yield f"Too few images to estimate the accuracy: it takes {LEAST_IMAGES} to hold out."
    else:
        yield (
            f"Held-out accuracy: {found.accuracy:.1f}% of {counted(found.images, 'image')} got the "
            f"right nearest class ({found.class_mean_accuracy:.1f}% as a mean over the classes)."
        )
    if model.threshold is None:
        yield NO_THRESHOLD
    else:
        yield f"Below a score of {model.threshold:.2f}, it says 'none of the known classes'."
