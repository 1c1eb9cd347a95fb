"""The saved classifier: what it costs beyond its backbone, and how quick its review page is."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

import fscil_ray
from benchmarks.measure import hardware, scratch
from benchmarks.photos import CUB_SIZE, photos
from fscil_ray.data.images.squares import read_square
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table

PHONE_SIZE, REPEATS, MANY = (4032, 3024), 3, 16
IN_PYTHON = "import fscil_ray, sys; fscil_ray.predict(*sys.argv[1:])"


def latency() -> None:
    """A model's commands against `import torch`, and its calls against their bare passes."""
    with scratch() as folder:
        headers = ["preset", "photos", "predict 1, s", "x bare", "add 3, s", "x bare"]
        headers += [f"predict {MANY}, x bare"]
        rows = [row for preset in (None, "fast") for row in _latencies(folder, preset)]
        show([table(f"The classifier after loading: {hardware()}", headers, rows)])
        photo = next(photos(folder, 1, 3).glob("*/*"))
        commands = {
            "import torch": ["-c", "import torch"],
            "predict, one photo": ["-m", "fscil_ray", "predict", folder / "default", photo],
            "the same in Python": ["-c", IN_PYTHON, folder / "default", photo],
            "classes": ["-m", "fscil_ray", "classes", folder / "default"],
        }
        times = [[_seconds(_python, c) for c in commands.values()] for _ in range(2 * REPEATS)]
        medians = np.median(times, 0)
        rows = [
            [name, f"{seconds:.2f}", f"{seconds / medians[0]:.2f}"]
            for name, seconds in zip(commands, medians, strict=True)
        ]
        show([table("Whole commands", ["", "seconds", "x import torch"], rows)])


def _python(arguments: list) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def _latencies(folder: Path, preset: str | None) -> Iterator[list[str]]:
    """The bare passes are the model's own, on squares that are already in memory."""
    name = preset or "default"
    model = fscil_ray.fit(photos(folder, 2, 20), folder / name, preset=preset, quiet=True)
    for size in (CUB_SIZE, PHONE_SIZE):
        files, times = sorted(photos(folder, 1, MANY, size).glob("*/*")), []
        squares = np.stack([read_square(file, model._facts.images.size, "pad") for file in files])
        for repeat in range(REPEATS):
            is_clear = model._query_reader().is_clear
            times.append(
                [
                    _seconds(model.predict, files[0]),
                    _seconds(model._embedder, squares[:1], is_clear),
                    _seconds(model.predict, files),
                    _seconds(model._embedder, squares, is_clear),
                    _seconds(model.add, f"{size} {repeat}", files[:3]),
                    _seconds(model._embedder, squares[:3]),
                ]
            )
        (one, many, add), bare = np.median(times, 0).reshape(3, 2).T
        figures = one, one / bare[0], add, add / bare[2], many / bare[1]
        yield [name, f"{size[0]} x {size[1]}", *(f"{figure:.2f}" for figure in figures)]


def _seconds(action: Callable, *arguments: object) -> float:
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def page(photos_count: Annotated[int, Option("--photos")] = 5000) -> None:
    """Times the review page in Chromium, with all its photos in one species' view."""
    from tests.browser import chromium

    tiny = {"backbone": "test_resnet", "pretrained": False, "image_size": 32}
    with scratch() as folder, chromium(folder) as browser:
        model = fscil_ray.fit(photos(folder, 2, 15), folder / "model", settings=tiny, quiet=True)
        model.remove("1")
        batch, file = photos(folder, 1, photos_count, (160, 160)), folder / "review.html"
        fscil_ray.predict(model, batch, html=file, closed=True)

        def until_drawn(action: Callable, *arguments: object) -> float:
            drawn = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
            return _seconds(action, *arguments) + _seconds(browser.value, drawn)

        seconds = {
            "open the page": until_drawn(browser.open, file),
            "show all the photos": until_drawn(browser.value, "showView(views.length - 1)"),
            "move the cursor": until_drawn(browser.press, "ArrowDown"),
            "confirm one": until_drawn(browser.press, "Enter"),
            "select all": until_drawn(browser.press, "a"),
            "confirm all": until_drawn(browser.press, "Enter"),
            "reload": until_drawn(browser.reload),
        }
        title = f"{photos_count:,} photos in {file.stat().st_size / 1e6:.0f} MB: {hardware()}"
        rows = ([step, f"{taken:.2f}"] for step, taken in seconds.items())
        show([table(title, ["step", "seconds"], rows)])
