"""The methods by name, users' own included, and the settings that they take."""

from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import TypeVar, get_args, get_origin

from fscil_ray.common.messages import did_you_mean
from fscil_ray.config.schema import Config, MethodSettings, keys_of, unknown_key, validate
from fscil_ray.config.sources import SECTIONS, Settings, build_config
from fscil_ray.errors import UserError
from fscil_ray.methods.method import Method
from fscil_ray.plugins.own_parts import code_version
from fscil_ray.storage.cache.keys import key_of

BUILT_IN = (
    *("calibrated", "frozen", "cosine", "savc", "fgde"),
    *("finetune", "joint", "icarl", "fsll", "fact", "cfscil", "wang2024"),
    *("cec", "lucir", "topic", "metafscil"),
    *("teen", "limit", "closer", "bidist", "adbs", "comp", "pfr"),
    *("ranpac", "fecam", "ncfscil", "orco", "asp"),
)
METHODS: dict[str, type[Method]] = {
    name: getattr(import_module(f"fscil_ray.methods.{name}"), name.title()) for name in BUILT_IN
}

SWEPT_METHOD = "fgde"  # where a search space names none

MethodClass = TypeVar("MethodClass", bound=type[Method])


def register(method: MethodClass) -> MethodClass:
    """A class decorator that makes a user's method known by its `name`.

    Its `version` then also covers its code, so an edit never meets the earlier code's models.
    """
    if (name := vars(method).get("name")) is None or name in BUILT_IN:
        raise UserError(
            f"Give the method {method.__name__} a name of its own, as in name = 'mine'."
        )
    method.version = key_of(method.version, code_version(method))
    for part in {"citation", "status", "departures"} - vars(
        method
    ).keys():  # its parent's would mislead
        setattr(method, part, "")
    METHODS[name] = method
    return method


def known_methods() -> dict[str, type[Method]]:
    """Returns all methods by name, those of installed packages included."""
    _load_installed()
    return METHODS


@cache
def _load_installed() -> None:
    for entry in entry_points(group="fscil_ray.methods"):
        entry.load()


def setting_keys() -> list[str]:
    """Returns the dotted key of every setting, the methods' own included."""
    methods = known_methods().values()
    of_methods = (f"method.{key}" for method in methods for key in method.model_fields)
    return [*keys_of(Config), *dict.fromkeys(of_methods)]


def keys_checked_against(general: str) -> list[str]:
    """The methods' own settings that must suit this general one."""
    pairs = (pair for method in known_methods().values() for pair in method.checked_against.items())
    return list(dict.fromkeys(f"method.{own}" for own, other in pairs if other == general))


def takes_a_list(key: str) -> bool:
    """Whether a list is one value of this setting of a method."""
    fields = (m.model_fields.get(key.removeprefix("method.")) for m in known_methods().values())
    kinds = (kind for f in fields if f for kind in (f.annotation, *get_args(f.annotation)))
    return any(get_origin(kind) is list for kind in kinds)


def checked_config(settings: Settings) -> Config:
    """A config whose every key and value is valid, the methods' own included."""
    known = setting_keys()
    if unknown := [key for key in settings if key not in known and key not in SECTIONS]:
        raise UserError("\n".join(unknown_key(key, known) for key in unknown))
    if settings.get("method.name") in ("all", ["all"]):
        has_vit = "vit" in str(settings.get("backbone") or "vit")
        names = [name for name, method in METHODS.items() if has_vit or not method.needs_vit]
        settings = settings | {"method.name": names}
    config = build_config(settings)
    build_methods(config.method)
    for key in unused_keys(config.method):  # a wrong value is a mistake even there
        owner = next(m for m in METHODS.values() if key.removeprefix("method.") in m.model_fields)
        build_method(owner.name, config.method)
    return config


def build_methods(settings: MethodSettings) -> list[Method]:
    """Builds each method that the settings name."""
    return [build_method(name, settings) for name in settings.names]


def build_method(name: str, settings: MethodSettings) -> Method:
    """Builds one method from the settings.

    Each method takes the keys that it has, so that one config can compare several.
    """
    if name not in known_methods():
        raise UserError(
            f"Unknown method '{name}'.{did_you_mean(name, METHODS)} Choose from "
            f"{', '.join(METHODS)}, or load your own with --plugin FILE.py."
        )
    method, given = METHODS[name], settings.model_dump(exclude_none=True)
    return validate(method, {k: given[k] for k in given if k in method.model_fields}, "method.")


def unused_keys(settings: MethodSettings) -> list[str]:
    """Returns the given `method.` keys that none of the chosen methods has."""
    used = {key for name in settings.names for key in METHODS[name].model_fields}
    return [f"method.{key}" for key in settings.model_extra or {} if key not in used]
