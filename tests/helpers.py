import time
from dataclasses import replace

import torch
from safetensors.torch import load_file

from fscil_ray.config.sources import build_config, flatten
from fscil_ray.data.catalog import Catalog, Sample, read_catalog
from fscil_ray.methods.method import Circumstances
from fscil_ray.methods.registry import METHODS
from fscil_ray.pipeline.planner import Planner
from fscil_ray.search.space import read_space
from fscil_ray.search.trials import TrialPlanner
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.objective import Batch, Task
from fscil_ray.training.recipe import Recipe

CPU = torch.device("cpu")
TINY = {
    "backbone": "resnet20",
    "pretrained": False,
    "image_size": 16,
    "draws": 2,
    "device": "cpu",
    "precision": "fp32",
    "protocol.base_classes": 4,
    "protocol.base_samples": 6,
    "protocol.ways": 2,
    "protocol.shots": 3,
    "train.epochs": 2,
    "train.batch_size": 8,
    "train.lr": 0.01,
    "method.name": "fgde",
    "method.local_crops": 1,
}
# For the methods with later stages, long sessions or large heads.
BRIEF = {
    "backbone": "test_resnet",
    "image_size": 32,
    "train.epochs": 1,
    "train.lr": 1e-3,
    "method.episodes": 1,
    "method.session_epochs": 2,
    "method.session_lr": 1e-4,
    "method.row_steps": 10,
    "method.neck_steps": 3,
    "method.projections": 64,
}


def choosing(name):
    """The settings for this method, with a tiny ViT if it needs one."""
    return {"method": name} | ({"backbone": "test_vit"} if METHODS[name].needs_vit else {})


def as_arguments(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def plan(data, settings=None):
    config = build_config(TINY | flatten(settings or {}))
    planner = Planner(read_catalog(data), Cache.open())
    return planner.jobs(config, *planner.protocol(config.protocol))


def space(search, **options):
    """A search space over tiny trainings of one epoch."""
    left_out = {*search, "method.name"}  # a sweep's default is fgde
    fixed = {k: v for k, v in (TINY | {"train.epochs": 1}).items() if k not in left_out}
    return {"config": fixed | options.pop("config", {}), "search": search} | options


def trial_planner(data, content, overrides=None):
    return TrialPlanner(
        read_space(content, overrides or {}), Planner(read_catalog(data), Cache.open())
    )


def weights_of(job):
    return load_file(job.cache.fetch(job.model_name))


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def catalog_of(counts):
    """A catalog with no files behind it, for tests of the split."""
    samples = [
        Sample(f"{label}/{n}.png", label, None, None, key_of(label, n))
        for label, count in counts.items()
        for n in range(count)
    ]
    return Catalog(None, samples, [])


def circumstances(**changes):
    return replace(Circumstances(16, False, True, True, 4, 6, 4, 2, 3), **changes)


def task_of(classes, images, batch_size):
    return Task(classes, images, Recipe(2, batch_size, 0.01), lambda: None)


def batch_of(images, labels=None, seed=0):
    count = len(images)
    labels = torch.arange(count) % 2 if labels is None else labels
    generator = torch.Generator(images.device).manual_seed(seed)
    return Batch(images, labels, slice(0, count), count, generator)


def random_images(count, size, seed=0):
    return torch.rand(count, 3, size, size, generator=torch.Generator().manual_seed(seed))
