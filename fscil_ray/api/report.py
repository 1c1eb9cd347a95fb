"""`report`: runs and sweeps as one page, with every figure and table as files beside it."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.reporting.comparison import Spread
from fscil_ray.reporting.console.live import live_view
from fscil_ray.reporting.document import Report
from fscil_ray.reporting.writing import write_report
from fscil_ray.storage.out_folder import check_writable


def report(
    *folders: AnyPath | Location,
    out: AnyPath | Location | None = None,
    methods: str | Sequence[str] = (),
    data: AnyPath | None = None,
    models: bool = True,
    names: AnyPath | Mapping[str, Any] | None = None,
    spread: Spread = "draws",
    force: bool = False,
    cache: bool = True,
    quiet: bool = False,
) -> Report:
    """Writes `report.html` and `report/` in `out`, or else in the first folder. Trains nothing.

    What cannot be drawn is named on the page, and in the result's `missing`. Only with `force` does
    it replace a file that someone has made or changed. Without `cache`, it draws its maps anew.
    The other options are those of `Report`.
    """
    opened = Report(
        *folders, methods=methods, data=data, models=models, cache=cache, names=names, spread=spread
    )
    check_writable(place := locate(out) if out else opened.folders[0])
    with nullcontext() if quiet else live_view(opened.board.tasks, list):
        write_report(opened, place, force)
    return opened
