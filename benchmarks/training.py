"""Whole commands against the baseline: the steady rate, the wall time and the peak memory."""

import json
from pathlib import Path
from typing import Any

from benchmarks.baseline import Timing
from benchmarks.measure import (
    HAS_GPU,
    hardware,
    measure,
    measure_run,
    scratch,
    steady_rate,
    write_settings,
)
from benchmarks.photos import photos
from fscil_ray.console.printing import show
from fscil_ray.outputs.run_folder import Run
from fscil_ray.tables.table import table

HEADERS = ["", "images/s", "x the\nbaseline", "x its step\nalone", "wall, s", "x", "peak GB"]
UNTRAINED = {"pretrained": False, "train.lr": 0.002}  # the weights' values cost nothing


def recipe() -> None:
    """SAVC's CUB-200 recipe, and FGDE on the same images. On a CPU, with a batch of 16."""
    base, each, batch = (100, 30, 128) if HAS_GPU else (2, 8, 16)
    savc = UNTRAINED | {"method.name": "savc", "train.batch_size": batch, "draws": 1}
    savc |= {"protocol.base_classes": base, "protocol.base_samples": each, "protocol.shots": 3}
    savc |= {"train.epochs": 6 if HAS_GPU else 3, "protocol.test_fraction": 0.1}
    # The recipe's 120 epochs repay compiling. These few would not, so it is asked for.
    savc |= {"compile": True} if HAS_GPU else {}
    with scratch() as folder:
        data = photos(folder, base + 2, each + each // 6)
        rows, rate = _compare(data, savc, folder, ("CLI", "Python"))
        fgde = savc | {"method.name": "fgde", "train.batch_size": batch // 2}
        measured, run = measure_run(data, fgde, folder, cold=True)
        fgde_rate = _rate(run)
    wall, memory = f"{measured.seconds:.0f}", f"{measured.gigabytes:.1f}"
    rows.append(["fgde, CLI", f"{fgde_rate:.4g}", "", "", wall, "", memory])
    savc_pixels, fgde_pixels = 2 * (3 * 224**2 + 4 * 96**2), 3 * (5 * 224**2 + 4 * 128**2)
    show(
        [
            table(f"SAVC's CUB-200 recipe, batch {batch}: {hardware()}", HEADERS, rows),
            f"For each pixel through the backbone, fgde has "
            f"{fgde_rate * fgde_pixels / (rate * savc_pixels):.0%} of savc's rate.",
        ]
    )


def emds7() -> None:
    """Five seeds of SAVC under the emds7 protocol. On a CPU, two at 32 pixels and 2 epochs."""
    settings = UNTRAINED | {"method.name": "savc", "protocol.name": "emds7"}
    full = {"train.epochs": 100, "seeds": 5}
    settings |= full if HAS_GPU else {"train.epochs": 2, "seeds": 2, "image_size": 32}
    with scratch() as folder:
        rows, _ = _compare(photos(folder, 41, 58), settings, folder, ("CLI",))
    show(
        [
            table(f"emds7, {settings['seeds']} seeds, cold cache: {hardware()}", HEADERS, rows),
            "The baseline ran one seed, and its wall time is that times the seeds.",
        ]
    )


def _compare(
    data: Path, settings: dict[str, Any], folder: Path, interfaces: tuple[str, ...]
) -> tuple[list[list[str]], float]:
    plain = measure("-m", "benchmarks.baseline", data, write_settings(settings, folder), cold=True)
    timing = Timing(**json.loads(plain.output))
    wall = (plain.seconds - timing.untimed_seconds) * settings.get("seeds", 1)

    def row(name: str, rate: float, seconds: float, gigabytes: float) -> list[str]:
        ratios = (f"{rate / timing.rate:.2f}", f"{rate / timing.step_rate:.2f}")
        ends = (f"{seconds:.0f}", f"{wall / seconds:.2f}", f"{gigabytes:.1f}")
        return [name, f"{rate:.4g}", *ratios, *ends]

    rows = [row("baseline", timing.rate, wall, plain.gigabytes)]
    for interface in interfaces:
        measured, run = measure_run(data, settings, folder, interface, cold=True)
        rows.append(row(interface, _rate(run), measured.seconds, measured.gigabytes))
    return rows, _rate(run)


def _rate(run: Run) -> float:
    """Of seed 0. Where several seeds share a card, the card's rate is a multiple of it."""
    [facts], identity = run.manifest["methods"].values(), run.manifest["identity"]
    batch = facts["train"]["batch_size"]
    steps = round(identity["protocol.base_classes"] * identity["protocol.base_samples"] / batch)
    rows = run.table("training").to_pylist()
    seconds = [row["value"] for row in rows if row["term"] == "seconds" and row["seed"] == 0]
    return steady_rate(steps * batch, seconds)
