"""The saved classifier: what it costs beyond its backbone, and how quick its review page is."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from typer import Option

import fscil_ray
from benchmarks.measure import hardware, measure, scratch
from benchmarks.photos import CUB_SIZE, photos
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table
from fscil_ray.training.views.symmetries import view_count

PHONE_SIZE, REPEATS = (4032, 3024), 3


def latency() -> None:
    """`add` and `predict` after loading, against the bare backbone passes that they need."""
    with scratch() as folder:
        headers = ["preset", "photos", "predict 1, s", "x bare", "add 3, s", "x bare"]
        rows = [row for preset in (None, "fast") for row in _latencies(folder, preset)]
        show([table(f"The classifier after loading: {hardware()}", headers, rows)])
        photo = next(photos(folder, 1, 3).glob("*/*"))
        whole = measure("-m", "fscil_ray", "predict", folder / "default", photo, on_host=True)
        show([f"The command, with its imports and loading: {whole.seconds:.1f} s for one photo."])


def _latencies(folder: Path, preset: str | None) -> Iterator[list[str]]:
    name = preset or "default"
    model = fscil_ray.fit(photos(folder, 2, 5), folder / name, preset=preset, quiet=True)
    network, views = model._backbone.network, view_count(model._method.view_set)
    batch = torch.rand(views, 3, *[model._backbone.spec.image_size] * 2)
    for size in (CUB_SIZE, PHONE_SIZE):
        files = sorted(photos(folder, 1, 3, size).glob("*/*"))
        times = [
            [
                _seconds(network, batch),
                _seconds(model.predict, files[0]),
                _seconds(model.add, f"{size} {repeat}", files),
            ]
            for repeat in range(REPEATS)
        ]
        bare, predict, add = np.median(times, 0)
        figures = (predict, predict / bare, add, add / (3 * bare))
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
