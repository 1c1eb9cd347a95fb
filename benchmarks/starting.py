"""What a command costs before it computes: a Train launch, and a run that finds all cached."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from benchmarks.measure import hardware, measure, measure_run, scratch, write_settings
from benchmarks.photos import photos
from benchmarks.training import UNTRAINED
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table
from fscil_ray.storage.run_folder import CONFIG

Repeats = Annotated[int, Option(min=1, help="Each figure is the median of this many.")]
# A method that leaves a file at the end of its first forward pass on real images.
MARKING = """
from pathlib import Path
from torch._subclasses import FakeTensor
from fscil_ray.extending import Cosine, CosineObjective, register

class MarkingObjective(CosineObjective):
    def losses(self, views, batch):
        terms, mark = super().losses(views, batch), Path(__file__).with_name("stepped")
        if not isinstance(terms["loss"], FakeTensor) and not mark.exists():
            mark.touch()
        return terms

@register
class Marking(Cosine):
    name = "marking"

    def objective(self, backbone, task):
        return MarkingObjective(backbone, self, task.classes)
"""


def launch(repeats: Repeats = 3) -> None:
    """Time to ResNet-18's first step, from the Train launch and from the command's start."""
    settings = UNTRAINED | {"method.name": "marking", "image_size": 32, "draws": 1}
    settings |= {"train.epochs": 1, "train.batch_size": 8}
    cases: dict[str, dict] = {"empty cache": {}, "another lr": {"train.lr": 0.001}}
    cases["then 2 workers"] = {"workers": 2}
    times: dict[str, list[tuple[float, float, float]]] = {name: [] for name in cases}
    for _ in range(repeats):
        with scratch() as folder:
            data = photos(folder, 8, 12, (32, 32))
            (plugin := folder / "marking.py").write_text(MARKING)
            for number, (name, changes) in enumerate(cases.items()):
                given = settings | changes
                out, mark = folder / f"run-{number}", folder / "stepped"
                command = ["run", data, "--out", out, "--config", write_settings(given, folder)]
                unit, started = _importing_torch(), time.time()
                measure("-m", "fscil_ray", "--plugin", plugin, *command)
                # A run writes its config just before it hands out its jobs.
                launched, stepped = (file.stat().st_mtime for file in (out / CONFIG, mark))
                times[name].append((unit, stepped - launched, stepped - started))
                mark.unlink()
    headers = ["", "import torch, s", "launch, s", "x", "command, s", "x"]
    rows = [[name, *_against_the_first(found)] for name, found in times.items()]
    show([table(f"Up to the first step: {hardware()}", headers, rows)])


def cached(
    data: Annotated[Path | None, Option(help="41 classes. Default: generated.")] = None,
    repeats: Repeats = 3,
) -> None:
    """A whole run under emds7 into a new folder, with nothing left to train or embed."""
    settings = UNTRAINED | {"protocol.name": "emds7", "image_size": 32, "train.epochs": 1}
    rows = []
    with scratch() as folder:
        data = data or photos(folder, 41, 58, (32, 32))
        for method in ("calibrated", "cosine"):
            given = settings | {"method.name": method}
            given |= {"image_size": 28, "pretrained": True} if method == "calibrated" else {}
            measure_run(data, given, folder)
            for interface in ("CLI", "Python"):
                times = [
                    (_importing_torch(), measure_run(data, given, folder, interface)[0].seconds)
                    for _ in range(repeats)
                ]
                rows.append([f"{method}, {interface}", *_against_the_first(times)])
    headers = ["", "import torch, s", "run, s", "x"]
    show([table(f"Runs with everything cached: {hardware()}", headers, rows)])


def _importing_torch() -> float:
    return measure("-c", "import torch").seconds


def _against_the_first(repeats: Sequence[Sequence[float]]) -> list[str]:
    """The median of each column, and for all but the first its ratio to that one."""
    unit, *others = map(statistics.median, zip(*repeats, strict=True))
    return [f"{unit:.1f}", *(f"{value:.1f}" for one in others for value in (one, one / unit))]
