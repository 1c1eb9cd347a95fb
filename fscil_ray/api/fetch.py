"""`fetch`: downloads pretrained weights ahead of time, for machines without a network."""

from pathlib import Path

from fscil_ray.config.schema import MethodSettings
from fscil_ray.methods.registry import METHODS
from fscil_ray.pipeline.defaults import GENERAL
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.training.backbones.downloads import keep_published_weights
from fscil_ray.training.backbones.resolve import ALIASES, published_config


def fetch(*backbones: str) -> list[Path]:
    """The files, in the cache. With no name, those of the two default backbones."""
    default_method = METHODS[MethodSettings().names[0]]
    asked = backbones or (str(default_method.default_backbone), str(GENERAL["backbone"]))
    names = (ALIASES.get(name, name) for name in asked)
    repositories = {name: published_config(name).hf_hub_id for name in names}
    return [keep_published_weights(*named, Cache.open()) for named in repositories.items()]
