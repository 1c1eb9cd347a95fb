"""Config files and `KEY=VALUE` arguments, merged as flat dictionaries of dotted keys."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.config.schema import Config, DataSettings, validate
from fscil_ray.errors import UserError

Settings = dict[str, Any]

MOST_BYTES, MOST_VALUES = 2_000_000, 100_000
SECTIONS = ("data", "protocol", "train", "method")
SHORTHANDS = {"protocol": "protocol.name", "method": "method.name"}
NAMING = (  # the settings whose values name something of the user's
    *(f"protocol.{name}" for name in ("index_list", "taxonomy")),
    *(f"data.{name}" for name in ("path", "label", "group", "split", "sheet", "images")),
)
TRUTH_WORDS = {"true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "0", "1"}


def _yaml() -> YAML:
    # YAML 1.2: 1e-3 is a number, and a repeated key is an error.
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    return yaml


def _loaded(text: str | bytes, key: str = "") -> Any:
    """The content of a file, or the value of the setting `key`."""
    # Aliases let a few lines stand for billions of values, or for a list that holds itself.
    try:
        values = [content := _yaml().load(text)]
    except (RecursionError, TypeError) as error:
        raise ValueError("it is nested too deeply, or has a group of values as a key") from error
    for value in values:
        if isinstance(value, dict | list | tuple):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > MOST_VALUES:
            raise ValueError(f"it holds more than the limit of {MOST_VALUES:,} values")
    return _with_names_as_typed(content, YAML(typ="base", pure=True).load(text), key)


def _with_names_as_typed(value: Any, as_typed: Any, key: str) -> Any:
    """To YAML, the class 007 is the number 7, 1.10 is 1.1, and null is nothing."""
    if isinstance(value, dict) and isinstance(as_typed, dict):
        return {
            name: _with_names_as_typed(inner, as_typed.get(name, inner), f"{key}.{name}")
            for name, inner in value.items()
        }
    is_names = key.endswith("protocol.classes") and isinstance(value, list)
    is_a_name = key.endswith(NAMING) and value is not None and value is not False
    return as_typed if is_names or is_a_name else value


def read_yaml(path: Location) -> dict[str, Any]:
    """Reads a YAML file. Raises UserError, with the cause, if it cannot be used."""
    try:
        if isinstance(path, Path) and path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is larger than the limit of {MOST_BYTES // 10**6} MB")
        content = _loaded(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (YAMLError, ValueError) as error:
        # These look like spaces, and the parser's own words do not point to them.
        has_blanks = isinstance(error, YAMLError) and re.search(rb"\t|\xc2\xa0", path.read_bytes())
        hint = "\nIt has tabs or non-breaking spaces. Type plain spaces." if has_blanks else ""
        raise UserError(f"{path} is not valid YAML: {error}{hint}") from error
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold 'key: value' lines.")
    return content or {}


def as_yaml(config: Config) -> bytes:
    """Returns a config as the content of a file for `--config`."""
    values = config.model_dump(mode="json", exclude_none=True)
    if not values["data"]:
        del values["data"]
    _yaml().dump(values, content := BytesIO())
    return content.getvalue()


def flatten(nested: Mapping[str, Any]) -> Settings:
    """Turns nested settings, such as `{"train": {"lr": 1}}`, into dotted ones."""
    flat: Settings = {}
    for key, value in nested.items():
        if key in SECTIONS and isinstance(value, Mapping | None):
            entries = {f"{key}.{name}": inner for name, inner in (value or {}).items()}
        else:
            entries = {SHORTHANDS.get(key, str(key)): value}
        if repeated := flat.keys() & entries.keys():
            raise UserError(f"'{min(repeated)}' is set twice. Keep one.")
        flat |= entries
    return flat


def anchor_weights(value: Any, folder: Path) -> Any:
    """A value of `pretrained`, with a weights file's path made absolute from `folder`."""
    if isinstance(value, list):
        return [anchor_weights(choice, folder) for choice in value]
    if isinstance(value, str | Path) and str(value).lower() not in TRUTH_WORDS:
        return str((folder / Path(value).expanduser()).absolute())
    return value


def settings_from(nested: Mapping[str, Any], folder: Path = Path()) -> Settings:
    """Flattens nested settings, and makes their paths start from `folder`."""
    settings = flatten(nested)
    if "pretrained" in settings:
        settings["pretrained"] = anchor_weights(settings["pretrained"], folder)
    if isinstance(listed := settings.get("protocol.index_list"), str | Path):
        settings["protocol.index_list"] = str((folder / Path(listed).expanduser()).absolute())
    return settings


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """Turns `KEY=VALUE` arguments into settings."""
    settings = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not key or not text:
            raise UserError(f"--set {assignment}: write KEY=VALUE, as in --set train.epochs=10.")
        try:
            settings[key] = _loaded(text, key)
        except (YAMLError, ValueError) as error:
            raise UserError(f"--set {assignment}: the value is not valid YAML.") from error
    return settings


def as_flags(settings: Settings) -> str:
    """The settings as a user would type them, for advice in a message."""
    typed = (f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in settings.items())
    return " ".join(f"--set {shlex.quote(assignment)}" for assignment in typed)


def merged_settings(
    config: AnyPath | Location | None,
    preset: Settings,
    settings: Mapping[str, Any] | None,
    named: Settings,
) -> Settings:
    """A command's config file, then its preset, then its `--set` and its other flags."""
    given, named = settings_from(settings or {}), {k: v for k, v in named.items() if v is not None}
    for key in given.keys() & named.keys():
        if named[key] not in (given[key], [given[key]]):
            raise UserError(f"{key} is given as both {named[key]} and {given[key]}. Keep one.")
    from_file = {}
    if config is not None:
        path = locate(config) if "://" in str(config) else Path(str(config)).expanduser()
        folder = path.parent if isinstance(path, Path) else Path()
        from_file = settings_from(read_yaml(path), folder)
    return from_file | preset | given | named


def build_config(settings: Settings) -> Config:
    """Validates dotted settings, and returns them as a config."""
    nested: dict[str, Any] = {section: {} for section in SECTIONS}
    for key, value in settings.items():
        section, _, name = key.partition(".")
        if section in SECTIONS and name:
            nested[section][name] = value
        elif section in SECTIONS:
            raise UserError(f"'{key}' is a group of settings. Name one, as in train.epochs=10.")
        else:
            nested[key] = value
    return validate(Config, nested)


def data_settings(settings: Mapping[str, Any]) -> DataSettings:
    """The `data.*` settings among dotted keys."""
    return build_config({k: v for k, v in settings.items() if k.startswith("data.")}).data


def override(config: Config, settings: Settings) -> Config:
    """Returns the config with these dotted settings in place of its own."""
    return build_config(flatten(config.model_dump()) | settings)
