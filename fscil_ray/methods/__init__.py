"""The methods, one short file each, and their registry."""

from fscil_ray.config.schema import Config, MethodSettings, keys_of, unknown_key, validate
from fscil_ray.errors import UserError, did_you_mean
from fscil_ray.methods.cosine import Cosine
from fscil_ray.methods.fgde import Fgde
from fscil_ray.methods.frozen import Frozen
from fscil_ray.methods.method import Method
from fscil_ray.methods.savc import Savc

METHODS: dict[str, type[Method]] = {method.name: method for method in (Frozen, Cosine, Savc, Fgde)}


def build_methods(settings: MethodSettings) -> list[Method]:
    """Each method takes the keys that it has, so that one config can compare several."""
    for name in settings.names:
        if name not in METHODS:
            hint = did_you_mean(name, METHODS)
            raise UserError(f"Unknown method '{name}'.{hint} Choose from {', '.join(METHODS)}.")
    given = {key: value for key, value in (settings.model_extra or {}).items() if value is not None}
    known = {f"method.{key}": None for method in METHODS.values() for key in method.model_fields}
    for key in given:
        if f"method.{key}" not in known:
            raise UserError(unknown_key(f"method.{key}", keys_of(Config) + list(known)))
    built = {
        name: validate(method, {k: given[k] for k in given if k in method.model_fields}, "method.")
        for name, method in METHODS.items()
    }
    return [built[name] for name in settings.names]


def unused_keys(settings: MethodSettings) -> list[str]:
    used = {key for name in settings.names for key in METHODS[name].model_fields}
    return [f"method.{key}" for key in settings.model_extra or {} if key not in used]
