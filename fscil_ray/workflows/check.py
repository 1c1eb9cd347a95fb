"""`check`: reads every image of a data set, and says what a run would find."""

from contextlib import nullcontext
from pathlib import Path

from fscil_ray.config.schema import Pixels, Resize, Section, validate
from fscil_ray.console.live import live_view
from fscil_ray.data.catalog import open_catalog
from fscil_ray.data.survey import Survey, survey
from fscil_ray.distributed.grants import granted_cpus
from fscil_ray.errors import UserError
from fscil_ray.locations import AnyPath
from fscil_ray.outputs.replacing import check_replaceable, write_output
from fscil_ray.progress import ProgressBoard, RunningTasks


class _View(Section):
    image_size: Pixels
    resize: Resize


def check(
    data: AnyPath,
    *,
    sheet: AnyPath | None = None,
    image_size: int = 224,
    resize: str = "pad",
    force: bool = False,
    quiet: bool = False,
) -> Survey:
    """Unreadable files are listed, not raised. `sheet` gets a few images a class, as a model
    with this `image_size` and `resize` sees them."""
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
        found, readable = survey(open_catalog(root, granted_cpus()), board, granted_cpus())
        if file and readable.samples:
            from fscil_ray.reporting.figures.pictures import contact_sheet
            from fscil_ray.reporting.figures.style import drawn

            figure = drawn(lambda: contact_sheet(readable, view.image_size, view.resize))
            write_output(file, figure.as_bytes(file.suffix.lower()[1:]), "sheet")
            board.say(f"Wrote {sheet}.")
    return found
