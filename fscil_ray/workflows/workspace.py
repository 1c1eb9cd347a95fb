"""What every workflow sets up first: the data, the cache, scratch space and the live view."""

import logging
import platform
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from fscil_ray.cache import Cache
from fscil_ray.data.catalog import read_catalog
from fscil_ray.distributed.placement import Placement
from fscil_ray.errors import UserError
from fscil_ray.experiment.planner import Planner
from fscil_ray.outputs.folder import check_usable
from fscil_ray.progress import ProgressBoard
from fscil_ray.report.live import live_view

AnyPath = str | PathLike[str]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workspace:
    data: Path
    out: Path
    scratch: Path
    planner: Planner

    def facts(self, placement: Placement) -> dict[str, Any]:
        """For the manifest. The names of the processor and cards are the driver's."""
        hardware = {
            "platform": platform.platform(),
            "cpu": torch.backends.cpu.get_cpu_capability(),
            "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
            "placement": placement.describe(),
        }
        return {"data": str(self.data), "hardware": hardware}


@contextmanager
def open_workspace(data: AnyPath, out: AnyPath, quiet: bool) -> Iterator[Workspace]:
    if "://" in str(out):
        raise UserError(f"--out {out}: give a local or mounted folder, not a URI.")
    data, out = Path(data).expanduser().resolve(), Path(out).expanduser().resolve()
    cache = Cache.open()
    for name, folder in (("--out", out), ("FSCIL_CACHE", cache.root)):
        if data.is_dir() and folder.is_relative_to(data):
            raise UserError(f"{name} lies inside the data folder {data}. Choose a place outside.")
    check_usable(out)
    with tempfile.TemporaryDirectory(
        dir=cache.folder("scratch"), ignore_cleanup_errors=True
    ) as tmp:
        board = ProgressBoard(Path(tmp, "progress"))
        with nullcontext() if quiet else live_view(board):
            catalog = read_catalog(data)
            log.info(f"Found {len(catalog.samples)} images in {len(catalog.labels)} classes.")
            for note in catalog.notes:
                log.info(note)
            yield Workspace(data, out, Path(tmp), Planner(catalog, cache, board))
