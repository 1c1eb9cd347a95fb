"""Whole commands against the baseline: the steady rate, the wall time and the peak memory."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from benchmarks.baseline import Timing
from benchmarks.measure import (
    FULL_SIZE,
    hardware,
    measure,
    measure_run,
    scratch,
    steady_rate,
    write_settings,
)
from benchmarks.photos import photos
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table
from fscil_ray.storage.run_folder import Run

HEADERS = ["", "images/s", "x the\nbaseline", "x its step\nalone", "wall, s", "x", "peak GB"]
UNTRAINED = {"pretrained": False, "train.lr": 0.002}  # the weights' values cost nothing
ROWS = ["baseline", "CLI", "Python", "fgde"]
# That pass through the backbone for each source image.
PIXELS = {"savc": 2 * (3 * 224**2 + 4 * 96**2), "fgde": 3 * (5 * 224**2 + 4 * 128**2)}


def recipe(row: Annotated[list[str], Option(help="Repeatable.")] = ROWS) -> None:
    """SAVC's CUB-200 recipe, and FGDE on the same images. On a CPU, with a batch of 16."""
    base, each, batch = (100, 30, 128) if FULL_SIZE else (2, 8, 16)
    savc = UNTRAINED | {"method.name": "savc", "train.batch_size": batch, "draws": 1}
    savc |= {"protocol.base_classes": base, "protocol.base_samples": each, "protocol.shots": 3}
    savc |= {"train.epochs": 4 if FULL_SIZE else 3, "protocol.test_fraction": 0.1}
    savc |= {"protocol.resize": "crop"}  # and so, to train on, crops of the whole picture
    # The recipe's 120 epochs repay compiling. These few would not, so it is asked for.
    savc |= {"compile": True} if FULL_SIZE else {}
    fgde = savc | {"method.name": "fgde", "train.batch_size": batch // 2}
    with scratch() as folder:
        data = photos(folder, base + 2, each + each // 6)
        rows = _compare(data, savc, folder, [name for name in row if name != "fgde"])
        if "fgde" in row:
            rows += _compare(data, fgde, folder, ["CLI"], "fgde, ")
    for cells in rows:
        pixels = PIXELS["fgde" if cells[0].startswith("fgde") else "savc"]
        cells.append(f"{float(cells[1]) * pixels / 1e6:.4g}")
    title = f"SAVC's CUB-200 recipe, batch {batch}: {hardware()}"
    show([table(title, [*HEADERS, "backbone\nMpixels/s"], rows)])


def emds7() -> None:
    """Five seeds of SAVC under the emds7 protocol. On a CPU, two at 32 pixels and 2 epochs."""
    settings = UNTRAINED | {"method.name": "savc", "protocol.name": "emds7"}
    full = {"train.epochs": 100, "seeds": 5}
    settings |= full if FULL_SIZE else {"train.epochs": 2, "seeds": 2, "image_size": 32}
    with scratch() as folder:
        rows = _compare(photos(folder, 41, 58), settings, folder, ["baseline", "CLI"])
    show(
        [
            table(f"emds7, {settings['seeds']} seeds, cold cache: {hardware()}", HEADERS, rows),
            "The baseline ran one seed, and its wall time is that times the seeds.",
        ]
    )


def _compare(
    data: Path, settings: dict[str, Any], folder: Path, names: list[str], prefix: str = ""
) -> list[list[str]]:
    """A row for each name: `baseline` first, if at all, and then our interfaces."""
    rows, timing, wall = [], None, 0.0
    for name in names:
        if name == "baseline":
            config = write_settings(settings, folder)
            measured = measure("-m", "benchmarks.baseline", data, config, cold=True)
            timing = Timing(**json.loads(measured.output))
            wall = (measured.seconds - timing.untimed_seconds) * settings.get("seeds", 1)
            rate, seconds = timing.rate, wall
        else:
            measured, run = measure_run(data, settings, folder, name, cold=True)
            rate, seconds = _rate(run), measured.seconds
        ratios = [rate / timing.rate, rate / timing.step_rate, wall / seconds] if timing else []
        of_rate, of_step, of_wall = [f"{ratio:.2f}" for ratio in ratios] or [""] * 3
        ends = f"{seconds:.0f}", of_wall, f"{measured.gigabytes:.1f}"
        rows.append([prefix + name, f"{rate:.4g}", of_rate, of_step, *ends])
    return rows


def _rate(run: Run) -> float:
    """Of seed 0. Where several seeds share a card, the card's rate is a multiple of it."""
    [facts], identity = run.manifest.methods.values(), run.manifest.identity
    assert facts.train is not None
    batch = facts.train["batch_size"]
    steps = round(identity["protocol.base_classes"] * identity["protocol.base_samples"] / batch)
    rows = run.table("training").to_pylist()
    seconds = [row["value"] for row in rows if row["term"] == "seconds" and row["seed"] == 0]
    return steady_rate(steps * batch, seconds)
