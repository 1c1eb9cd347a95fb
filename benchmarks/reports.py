"""A report's time, on runs whose predictions are made up."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import fscil_ray
from benchmarks.measure import hardware, measure, scratch
from benchmarks.photos import photos
from fscil_ray.api.run import plan_run
from fscil_ray.config.sources import flatten
from fscil_ray.data.catalog import read_catalog
from fscil_ray.methods.registry import BUILT_IN, checked_config
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.metrics import draw_metrics
from fscil_ray.pipeline.planner import Planner
from fscil_ray.pipeline.results import write_tables
from fscil_ray.pipeline.sessions import Outcome
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.manifests import Hardware
from fscil_ray.storage.out_folder import OutFolder
from fscil_ray.storage.run_folder import Run
from fscil_ray.training.tensors import tensor_bytes

SIZES = ((2, 8, 1, 5), (25, 41, 5, 20), (25, 200, 5, 20))  # methods, classes, seeds, draws
TEST_IMAGES = 3280
IN_PYTHON = "import fscil_ray, sys; fscil_ray.report(sys.argv[1], models=False)"


def report() -> None:
    """`fscil report` without activation maps and embedding plots."""
    rows = []
    for methods, classes, seeds, draws in SIZES:
        with scratch() as folder:
            data = photos(folder, classes, 2 * TEST_IMAGES // classes, (32, 32))
            made_up_run(data, out := folder / "run", list(BUILT_IN)[:methods], seeds, draws)
            command = measure("-m", "fscil_ray", "report", out, "--no-models", on_host=True)
            python = measure("-c", IN_PYTHON, out, on_host=True)
        figures = (command.seconds, python.seconds, command.gigabytes)
        rows.append([methods, classes, seeds, draws, *(f"{figure:.1f}" for figure in figures)])
    headers = ["methods", "classes", "seeds", "draws", "CLI, s", "Python, s", "GB"]
    show([table(f"A report on {TEST_IMAGES:,} test images: {hardware()}", headers, rows)])


def made_up_run(
    data: Path,
    out: Path,
    methods: Sequence[str],
    seeds: int,
    draws: int,
    epochs: int = 100,
    **protocol: int,
) -> Run:
    """A run's real manifest, tables and split, in which each later method guesses worse."""
    settings = {"method.name": list(methods), "seeds": seeds, "draws": draws, "image_size": 32}
    settings |= {"backbone": "test_resnet", "pretrained": False, "train.epochs": epochs}
    settings |= {"protocol": {"test_fraction": 0.5, "shots": 2} | protocol}
    planner = Planner(read_catalog(data), Cache.open())
    _, jobs, manifest = plan_run(planner, checked_config(flatten(settings)))
    chance, finished = np.random.default_rng(0), []
    for job in jobs:
        skill = 0.85 - 0.02 * methods.index(job.method.name) + chance.normal(0, 0.01)
        finished.append((job, _guessed(job, skill, chance)))
        _store_curves(job, chance)
    manifest.data, manifest.hardware = str(data), Hardware(cpu="none", placement="made-up results")
    folder = OutFolder(out, manifest)
    with folder.claimed():
        write_tables(out, finished)
        folder.finish()
    return fscil_ray.open_run(out)


def _guessed(job: Job, skill: float, chance: np.random.Generator) -> Outcome:
    protocol, labels = job.split.protocol, np.array(job.split.queries("test").labels)

    def answers(classes: int) -> np.ndarray:
        seen = labels[labels < classes]
        is_right = chance.random(len(seen)) < skill - 0.3 * (seen >= protocol.base_classes)
        return np.where(is_right, seen, (seen + chance.geometric(0.2, len(seen))) % classes)

    first = answers(protocol.base_classes)
    each = [[first, *(answers(s.stop) for s in protocol.sessions[1:])] for _ in range(job.draws)]
    metrics = [draw_metrics(labels, draw, protocol.base_classes, protocol.ways) for draw in each]
    return Outcome(metrics, np.stack([draw[-1] for draw in each]), {}, 60.0, 50.0, 1.0)


def _store_curves(job: Job, chance: np.random.Generator) -> None:
    if job.recipe:
        losses = 3 / np.sqrt(np.arange(1, job.recipe.epochs + 1)) + chance.random()
        history = [
            {"loss": 1.5 * x, "classification": x, "other": x / 2, "accuracy": 90 / (1 + x)}
            | {"seconds": 0.5}
            for x in losses.tolist()
        ]
        job.cache.write(job.model_name, tensor_bytes({}, history=json.dumps(history)))
