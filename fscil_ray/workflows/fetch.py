"""`fetch`: downloads pretrained weights ahead of time, for machines without a network."""

from pathlib import Path

from fscil_ray.backbones.downloads import keep_published_weights
from fscil_ray.backbones.resolve import ALIASES, published_config
from fscil_ray.cache.folder import Cache
from fscil_ray.experiment.defaults import GENERAL
from fscil_ray.methods.calibrated import Calibrated


def fetch(*backbones: str) -> list[Path]:
    """The files, in the cache. With no name, those of the two default backbones."""
    asked = backbones or (Calibrated.default_backbone, str(GENERAL["backbone"]))
    configs = {name: published_config(name) for name in (ALIASES.get(n, n) for n in asked)}
    return [keep_published_weights(*named, Cache.open()) for named in configs.items()]
