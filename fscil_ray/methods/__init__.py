"""The methods, one short file each, and their registry."""

from fscil_ray.config.schema import Config, MethodSettings, keys_of, unknown_key, validate
from fscil_ray.config.sources import SECTIONS, Settings, build_config
from fscil_ray.errors import UserError
from fscil_ray.messages import did_you_mean
from fscil_ray.methods.calibrated import Calibrated
from fscil_ray.methods.cosine import Cosine
from fscil_ray.methods.fgde import Fgde
from fscil_ray.methods.frozen import Frozen
from fscil_ray.methods.method import Method
from fscil_ray.methods.savc import Savc

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Calibrated, Frozen, Cosine, Savc, Fgde)
}


def setting_keys() -> list[str]:
    of_methods = (f"method.{key}" for method in METHODS.values() for key in method.model_fields)
    return [*keys_of(Config), *dict.fromkeys(of_methods)]


def checked_config(settings: Settings) -> Config:
    """A config whose every key and value is valid, the methods' own included."""
    known = setting_keys()
    if unknown := [key for key in settings if key not in known and key not in SECTIONS]:
        raise UserError("\n".join(unknown_key(key, known) for key in unknown))
    config = build_config(settings)
    build_methods(config.method)
    for name in METHODS:  # a wrong value is a mistake even if no chosen method has its key
        build_method(name, config.method)
    return config


def build_methods(settings: MethodSettings) -> list[Method]:
    """Each method takes the keys that it has, so that one config can compare several."""
    for name in settings.names:
        if name not in METHODS:
            hint = did_you_mean(name, METHODS)
            raise UserError(f"Unknown method '{name}'.{hint} Choose from {', '.join(METHODS)}.")
    return [build_method(name, settings) for name in settings.names]


def build_method(name: str, settings: MethodSettings) -> Method:
    method, given = METHODS[name], settings.model_dump(exclude_none=True)
    return validate(method, {k: given[k] for k in given if k in method.model_fields}, "method.")


def unused_keys(settings: MethodSettings) -> list[str]:
    used = {key for name in settings.names for key in METHODS[name].model_fields}
    return [f"method.{key}" for key in settings.model_extra or {} if key not in used]
