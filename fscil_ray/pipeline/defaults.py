"""The settings whose defaults depend on the method and the protocol."""

from fscil_ray.config.schema import Config
from fscil_ray.config.sources import Settings, flatten, override
from fscil_ray.methods.method import Method
from fscil_ray.methods.official import official_settings
from fscil_ray.methods.registry import build_methods

GENERAL = {"backbone": "resnet18", "image_size": 224, "draws": 5}
SCHEDULE = {"train.schedule", "train.decay_at", "train.warm_up"}


def for_method(config: Config, method: Method) -> Config:
    """The config with this method's defaults wherever it leaves a setting open."""
    return override(config, _open(config, method))


def with_defaults(config: Config) -> Config:
    """Fills the general settings on which all of the config's methods agree."""
    first, *others = (_open(config, method) for method in build_methods(config.method))
    agreed = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
    return override(config, {k: v for k, v in agreed.items() if k in (*GENERAL, "pretrained")})


def defaults_of(config: Config, method: Method) -> Settings:
    """What the method would get if the config set nothing but its protocol and backbone."""
    defaults: Settings = GENERAL | official_settings(method, config.protocol.name, config.backbone)
    if method.default_backbone:
        defaults["backbone"] = method.default_backbone
    defaults |= method.defaults_on(config.backbone or defaults["backbone"])
    is_pretrained = config.pretrained is not False
    if is_pretrained and method.open_choice(config.backbone):
        del defaults["image_size"]  # the training images choose it
    if method.learns_in_sessions or config.protocol.index_list:
        defaults["draws"] = 1
    return defaults


def _open(config: Config, method: Method) -> Settings:
    given = set(flatten(config.model_dump(exclude_none=True)))
    if given & {"train.decay_at", "train.warm_up"}:  # each of which implies its kind of schedule
        given |= SCHEDULE
    given |= {f"method.{b}" for a, b in method.implies.items() if f"method.{a}" in given}
    return {key: value for key, value in defaults_of(config, method).items() if key not in given}
