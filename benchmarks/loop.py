"""The training loop alone, without Ray: other inputs, streaming, and accuracy."""

import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

from benchmarks.baseline import plan, train_plainly
from benchmarks.measure import DEVICE, FULL_SIZE, hardware, scratch, steady_rate
from benchmarks.photos import photos
from benchmarks.training import UNTRAINED
from fscil_ray.distributed.runtime import FOR_SPEED
from fscil_ray.pipeline.base_model import train_base_model, training_history
from fscil_ray.pipeline.embeddings import embed
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.sessions import run_sessions
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import spread, table
from fscil_ray.training import training_set
from fscil_ray.training.worker import Worker

BACKBONES = ("resnet18", "efficientnet_b0", "vit_tiny_patch16_224")
MOST_CPU_PIXELS = 256 * 84**2  # in a batch: more outgrows a small machine's memory


def inputs() -> None:
    """`cosine` at three sizes, on three kinds of backbone, with two batch sizes."""
    headers = [
        "backbone",
        "pixels",
        "batch",
        "baseline\nimages/s",
        "ours",
        "x",
        "x its step\nalone",
    ]
    with scratch() as folder, ProcessPoolExecutor(1, get_context("spawn")) as ours:
        with mock.patch.dict(os.environ, FOR_SPEED):  # a process as Ray's workers are started
            ours.submit(int).result()
        rows = list(_input_rows(photos(folder, 3, 2600 if FULL_SIZE else 290), ours))
    show([table(f"Other inputs: {hardware()}", headers, rows)])


def _input_rows(data: Path, ours: ProcessPoolExecutor) -> Iterator[list[object]]:
    steps, epochs = (16, 7) if FULL_SIZE else (2, 2)
    for backbone, size, batch in product(BACKBONES, (32, 84, 224), (32, 256)):
        if FULL_SIZE or batch * size**2 <= MOST_CPU_PIXELS:
            given = {"backbone": backbone, "image_size": size, "train.batch_size": batch}
            count = max(steps * batch, 256 if size == 32 else 0)
            job = _job(data, given | {"train.epochs": epochs}, count)
            short = _job(data, given | {"train.epochs": 2}, count)
            plain, rate = train_plainly(short, data), ours.submit(_rate, job).result()
            ratios = (f"{rate / plain.rate:.2f}", f"{rate / plain.step_rate:.2f}")
            yield [backbone, size, batch, f"{plain.rate:.4g}", f"{rate:.4g}", *ratios]


def streaming() -> None:
    """Images streamed from the pack against resident ones, in the lightest step: `cosine`'s."""
    size, count, batch = (224, 4096, 128) if FULL_SIZE else (32, 512, 32)
    with scratch() as folder:
        settings = {"image_size": size, "train.batch_size": batch, "train.epochs": 5}
        job = _job(photos(folder, 3, count * 6 // 10), settings, count)
        resident = _rate(job)
        with mock.patch.multiple(training_set, HOST_BYTES=0, CARD_SHARE=0):
            streamed = _rate(job)
    row = [f"{resident:.4g}", f"{streamed:.4g}", f"{streamed / resident:.0%}"]
    show([table(f"Images/s at {size} pixels: {hardware()}", ["resident", "streamed", ""], [row])])


def graphs() -> None:
    """ResNet-20 at 32 pixels under a cosine schedule, with and without CUDA graphs."""
    count, batch, epochs = (8192, 256, 6) if FULL_SIZE else (200, 4, 2)
    settings = {"backbone": "resnet20", "image_size": 32, "compile": False}
    settings |= {"train.batch_size": batch, "train.epochs": epochs}
    rows = []
    with scratch() as folder:
        data = photos(folder, 3, count * 6 // 10, (32, 32))
        for method in ("cosine", "savc"):
            job = _job(data, settings | {"method": method}, count)
            assert job.recipe is not None
            job = replace(job, recipe=replace(job.recipe, warm_up=0))
            plain, graphed = _rate(replace(job, cuda_graphs=False)), _rate(job)
            rows.append([method, f"{plain:.0f}", f"{graphed:.0f}", f"{graphed / plain:.2f}"])
    title = f"Images/s, batch {batch}: {hardware()}"
    show([table(title, ["method", "plain", "as a graph", "x"], rows)])


def accuracy(data: Path, seeds: int = 3) -> None:
    """SAVC on both paths, on 41 real classes. On a CPU, at 32 pixels and 5 epochs."""
    settings = {"method.name": "savc", "protocol.name": "emds7", "seeds": seeds, "draws": 10}
    reduced = {"image_size": 32, "train.epochs": 5, "train.batch_size": 32, "method.local_crops": 2}
    settings |= {"train.epochs": 30, "compile": True} if FULL_SIZE else reduced
    results: dict[str, list[float]] = {"baseline": [], "ours": []}
    with scratch():
        for job in plan(data, settings):
            results["baseline"].append(train_plainly(job, data, tested=True).accuracy or 0)
            train_base_model(job, Worker(DEVICE))
            embed(job, job.digests("test"), DEVICE)
            draws = run_sessions(job, "test").metrics
            results["ours"].append(statistics.fmean(d[-1]["accuracy"] or 0 for d in draws))
    rows = ([name, spread(v), *(f"{x:.1f}" for x in v)] for name, v in results.items())
    headers = ["", "last session", *(f"seed {seed}" for seed in range(seeds))]
    show([table(f"Test accuracy (%): {hardware()}", headers, rows)])


def _job(data: Path, settings: dict, images: int) -> Job:
    protocol = {"base_classes": 2, "base_samples": images // 2, "test_fraction": 0.1}
    return plan(data, UNTRAINED | {"method": "cosine", "protocol": protocol} | settings)[0]


def _rate(job: Job) -> float:
    assert job.recipe is not None
    job.cache.remove(job.model_name)
    train_base_model(job, Worker(DEVICE))
    seconds = [epoch["seconds"] for epoch in training_history(job)]
    return steady_rate(job.steps // job.recipe.epochs * job.recipe.batch_size, seconds)
