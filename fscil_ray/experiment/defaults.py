"""The settings whose defaults depend on the method and the protocol."""

from fscil_ray.config.schema import Config
from fscil_ray.config.sources import Settings, flatten, override
from fscil_ray.methods.method import Method
from fscil_ray.methods.registry import build_methods

GENERAL = {"backbone": "resnet18", "image_size": 224, "draws": 5}
# The field trains these two from random weights: ImageNet's have seen their classes.
FROM_SCRATCH: dict[str | None, Settings] = {
    "cifar100": {"backbone": "resnet20", "image_size": 32, "method.least_area": 0.64},
    "miniimagenet": {"backbone": "resnet18", "image_size": 84},
}
FIELDS_BACKBONES = (None, "resnet12", "resnet18", "resnet20")


def for_method(config: Config, method: Method) -> Config:
    return override(config, _open(config, method))


def with_defaults(config: Config) -> Config:
    """Fills those on which all of the config's methods agree."""
    first, *others = (_open(config, method) for method in build_methods(config.method))
    return override(config, {k: v for k, v in first.items() if all(o.get(k) == v for o in others)})


def _open(config: Config, method: Method) -> Settings:
    defaults: Settings = dict(GENERAL)
    setup = FROM_SCRATCH.get(config.protocol.name)
    if setup and method.recipe and config.backbone in FIELDS_BACKBONES:
        defaults |= setup | {"pretrained": False}
    if method.default_backbone:
        defaults["backbone"] = method.default_backbone
    if method.learns_in_sessions or config.protocol.index_list:
        defaults["draws"] = 1
    given = flatten(config.model_dump(exclude_none=True))
    return {key: value for key, value in defaults.items() if key not in given}
