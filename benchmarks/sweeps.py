"""The cost of a trial whose model and embeddings are cached, and the driver's memory.

The trials differ only in a setting of the head. Each is timed from the end of the one before, so
the figure includes its own sessions, Optuna, Tune, the store actor and the write to storage.
"""

import json
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import psutil
import typer

from benchmarks.measure import hardware, scratch
from fscil_ray.data.generated import generate_microorganisms
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table

CONFIG = {
    "backbone": "resnet20",
    "image_size": 16,
    "protocol": {"base_samples": 10, "shots": 3},
    "train": {"epochs": 1, "batch_size": 16, "lr": 0.01},
}
RATES = {"low": 0.001, "high": 0.1, "log": True}
IN_PYTHON = "import fscil_ray, sys; fscil_ray.sweep(*sys.argv[1:])"


def overhead(
    trials: int = 500,
    data: Annotated[Path | None, typer.Option(help="Default: 240 generated images.")] = None,
) -> None:
    """Seconds for each cached trial of a sweep, and the driver's memory."""
    with scratch() as folder:
        images = data or generate_microorganisms(folder / "images", 10, 24)
        rows = []
        for interface, sampler in (("CLI", "tpe"), ("Python", "grid")):
            space, out = folder / f"{sampler}.yaml", folder / sampler
            rates = RATES | ({"steps": trials} if sampler == "grid" else {})
            content = {"trials": trials, "sampler": sampler, "config": CONFIG}
            space.write_text(json.dumps(content | {"search": {"method.update_lr": rates}}))
            command = ["-m", "fscil_ray", "sweep", space, "--data", images, "--out", out]
            command = command if interface == "CLI" else ["-c", IN_PYTHON, space, images, out]
            rows.append([interface, sampler, *_measure([sys.executable, *map(str, command)])])
    headers = ["s a trial", "in the\nlast tenth", "whole\ncommand, s", "driver MB\nat a tenth"]
    headers += ["at the last", "ratio"]
    show([table(f"{trials} cached trials: {hardware()}", ["interface", "sampler", *headers], rows)])


def _measure(command: list[str]) -> list[str]:
    started, ends, memory = time.perf_counter(), [], []
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    for line in driver.stderr:
        if ") scored" in line:
            ends.append(time.perf_counter())
            memory.append(driver.memory_info().rss / 1e6)
    if driver.wait():
        raise SystemExit(f"The sweep failed: {line}")
    gaps, tenth = [b - a for a, b in pairwise(ends)], len(ends) // 10
    return [
        f"{statistics.fmean(gaps):.3f}",
        f"{statistics.fmean(gaps[-tenth:]):.3f}",
        f"{time.perf_counter() - started:.0f}",
        f"{memory[tenth]:.0f}",
        f"{memory[-1]:.0f}",
        f"{memory[-1] / memory[tenth]:.3f}",
    ]
