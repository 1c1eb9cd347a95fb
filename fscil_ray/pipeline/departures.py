"""How a job under a standard protocol differs from what its published figures were made with."""

import json
from typing import Any

from fscil_ray.common.messages import counted
from fscil_ray.config.schema import Config
from fscil_ray.config.sources import Settings, build_config, flatten
from fscil_ray.data.protocol import NAMED
from fscil_ray.methods.first_session import recipe_of
from fscil_ray.methods.official import official_recipe
from fscil_ray.methods.registry import build_method
from fscil_ray.pipeline.defaults import for_method
from fscil_ray.pipeline.job import Job
from fscil_ray.training.backbones.resolve import ALIASES

GENERAL = ("backbone", "pretrained", "image_size", "mean", "std", "workers")


def published_facts(config: Config, job: Job) -> dict[str, Any] | None:
    """The method's published figures on this set, with each setting that departs from them."""
    official = official_recipe(job.method, config.protocol.name, job.backbone.name)
    if official is None or official.published is None:
        return None
    names = {"protocol.name": config.protocol.name, "method.name": job.method.name}
    bare = build_config(names | {"backbone": official.settings.get("backbone")})
    usual, ours = _settings(bare, job), _settings(config, job)
    usual |= _of_the_named_protocol(config.protocol.name or "")
    ours |= _of_the_protocol(job)
    departures = [
        f"{key} is {_shown(ours.get(key))}, not {_shown(usual.get(key))}"
        for key in usual | ours
        if _shown(ours.get(key)) != _shown(usual.get(key))
    ]
    if most := config.protocol.test_samples:
        departures.append(f"at most {most} test images a class")
    if leaked := job.split.holdout.leaked:
        departures.append(f"{counted(leaked, 'test image')} left out for repeating training images")
    if not config.protocol.index_list:
        departures.append("random shots, not the official lists")
    if config.protocol.shuffle_classes:
        departures.append("another class order for each further seed")
    departures += official.departures
    if official.source is None:
        departures.append("our own recipe, as the authors give none for this set")
    return official.published.model_dump() | {"departures": departures}


def _settings(config: Config, job: Job) -> Settings:
    """Those that the job's method would train with under the config."""
    filled = for_method(config, job.method)
    method = build_method(job.method.name, filled.method)
    settings = filled.model_dump(include=set(GENERAL))
    settings["backbone"] = ALIASES.get(settings["backbone"], settings["backbone"])
    settings["pretrained"] = True if filled.pretrained is None else filled.pretrained
    train = filled.train.model_dump(exclude_none=True)
    if recipe := recipe_of(method):
        own = {key: getattr(recipe, key, None) for key in type(filled.train).model_fields}
        train = own | train
    return settings | flatten({"train": train, "method": method.model_dump()})


def _of_the_named_protocol(name: str) -> Settings:
    return {f"protocol.{k}": v for k, v in NAMED[name].items() if k != "in_label_order"}


def _of_the_protocol(job: Job) -> Settings:
    protocol = job.split.protocol
    keys = ("base_classes", "base_samples", "ways", "shots", "resize")
    settings = {f"protocol.{key}": getattr(protocol, key) for key in keys}
    return settings | {"protocol.classes": len(protocol.classes)}


def _shown(value: object) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value)
