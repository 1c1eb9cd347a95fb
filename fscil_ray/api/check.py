"""`check`: reads every image of a data set, and says what a run would find."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from fscil_ray.common.locations import AnyPath
from fscil_ray.common.progress import ProgressBoard, RunningTasks
from fscil_ray.config.schema import (
    DataSettings,
    Pixels,
    Resize,
    Section,
    keys_of,
    unknown_key,
    validate,
)
from fscil_ray.config.sources import data_settings, flatten, merged_settings
from fscil_ray.data.catalog import open_catalog
from fscil_ray.data.survey import Survey, survey
from fscil_ray.distributed.resource_limits import granted_cpus
from fscil_ray.errors import UserError
from fscil_ray.reporting.console.live import live_view
from fscil_ray.storage.replacing import check_replaceable, write_output


class _View(Section):
    image_size: Pixels
    resize: Resize


def check(
    data: AnyPath,
    *,
    sheet: AnyPath | None = None,
    image_size: int = 224,
    resize: str = "pad",
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
    quiet: bool = False,
) -> Survey:
    """Reads every image, and lists the unreadable ones rather than raising an error.

    `sheet` gets a few images a class, as a model with this `image_size` and `resize` sees them.
    Of `config` and `settings`, the `data.*` keys count.
    """
    asked = merged_settings(config, {}, settings, {})
    if others := [key for key in flatten(settings or {}) if not key.startswith("data.")]:
        raise UserError(unknown_key(others[0], keys_of(DataSettings, "data.")))
    view = validate(_View, {"image_size": image_size, "resize": resize})
    root, board = Path(data).expanduser().resolve(), ProgressBoard(RunningTasks())
    file = Path(sheet).expanduser().resolve() if sheet else None
    if file and (file.suffix.lower() not in (".png", ".pdf") or file.is_dir()):
        raise UserError(f"--sheet {sheet}: give a file name that ends in .png or .pdf.")
    if file and file.parent != root and file.is_relative_to(root):
        raise UserError(f"--sheet {sheet} would become one of the images. Choose a place outside.")
    if file:
        check_replaceable(file, kind="sheet", force=force)
    with nullcontext() if quiet else live_view(board.tasks, list):
        catalog = open_catalog(root, granted_cpus(), data_settings(asked), with_validation=True)
        found, readable = survey(catalog, board, granted_cpus())
        if file and readable.samples:
            from fscil_ray.reporting.figures.pictures import contact_sheet
            from fscil_ray.reporting.figures.style import drawn

            figure = drawn(lambda: contact_sheet(readable, view.image_size, view.resize))
            write_output(file, figure.as_bytes(file.suffix.lower()[1:]), "sheet")
            board.say(f"Wrote {sheet}.")
    return found
