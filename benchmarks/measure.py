"""Runs a command in a process of its own, and measures it from outside."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

import fscil_ray
from fscil_ray.distributed.resource_limits import granted_cpus
from fscil_ray.storage.run_folder import Run
from fscil_ray.training.hardware import CPU, local_node, number_format, open_card

MACHINE = local_node()
HAS_GPU = bool(MACHINE.gpus)
FULL_SIZE = HAS_GPU and "FSCIL_BENCH_SHRUNK" not in os.environ
DEVICE = open_card(number=MACHINE.cards.first) if HAS_GPU else CPU
IN_PYTHON = "import fscil_ray, sys; fscil_ray.run(sys.argv[1], sys.argv[2], config=sys.argv[3])"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    gigabytes: float  # at the peak: of the card if there is one, or else of all its processes
    output: str


def hardware() -> str:
    precision = number_format("auto", "auto", [MACHINE])
    kind = MACHINE.cards.name or torch.backends.cpu.get_cpu_capability()
    return f"{kind}, {granted_cpus()} cores, {precision}, torch {torch.__version__}"


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder, with an empty cache in it."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FSCIL_CACHE"] = str(Path(folder, "cache"))
        yield Path(folder)


def measure(*arguments: object, cold: bool = False, on_host: bool = not HAS_GPU) -> Measurement:
    """Runs Python with these arguments. `cold` gives it an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        out, errors = Path(folder, "out"), Path(folder, "errors")
        environment = os.environ | ({"FSCIL_CACHE": str(Path(folder, "cache"))} if cold else {})
        idle, peak, started = 0 if on_host else _card_bytes(), 0, time.perf_counter()
        with out.open("w") as stdout, errors.open("w") as stderr:
            command = [sys.executable, *map(str, arguments)]
            process = psutil.Popen(command, stdout=stdout, stderr=stderr, env=environment)
        while process.poll() is None:
            peak = max(peak, _host_bytes(process) if on_host else _card_bytes() - idle)
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.5)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{errors.read_text()}")
        return Measurement(time.perf_counter() - started, peak / 1e9, out.read_text())


def measure_run(
    data: Path, settings: dict[str, Any], folder: Path, interface: str = "CLI", **options: bool
) -> tuple[Measurement, Run]:
    config, out = write_settings(settings, folder), folder / uuid.uuid4().hex
    command = ["-m", "fscil_ray", "run", data, "--out", out, "--config", config]
    arguments = command if interface == "CLI" else ["-c", IN_PYTHON, data, out, config]
    return measure(*arguments, **options), fscil_ray.open_run(out)


def write_settings(settings: dict[str, Any], folder: Path) -> Path:
    path = folder / f"{uuid.uuid4().hex}.yaml"
    path.write_text(json.dumps(settings))
    return path


def steady_rate(images_an_epoch: int, epoch_seconds: list[float]) -> float:
    """Source images a second, without the first epoch and its warm-up."""
    return images_an_epoch / statistics.median(epoch_seconds[1:])


def _card_bytes() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free


def _host_bytes(process: psutil.Process) -> int:
    """Without the pages of files, such as libraries and the pack, which the system can drop."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                memory = member.memory_info()
                total += memory.rss - getattr(memory, "shared", 0)
    return total
