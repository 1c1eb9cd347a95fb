"""A folder keeps the defaults that it was filled under, so that its results stay comparable."""

from contextlib import suppress
from pathlib import Path

from fscil_ray.classifier.model_facts import read_facts
from fscil_ray.common.locations import Location
from fscil_ray.config.schema import Config
from fscil_ray.config.sources import Settings
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import build_methods
from fscil_ray.pipeline.defaults import GENERAL, for_method
from fscil_ray.storage.manifests import MANIFEST, Kind, RunManifest, SweepManifest, read_manifest

GENERAL_SIZE: Settings = {"image_size": GENERAL["image_size"]}


def kept_size(config: Config, place: Location, kind: type[Kind]) -> Settings:
    """The setting with which the same command goes on in this run's or sweep's folder, if any."""
    if not (place / MANIFEST).exists():
        return {}
    identity = read_manifest(place, kind).identity
    stored = identity.get("method.name") or []
    # A method that the folder lacks may still choose.
    methods = [method for method in build_methods(config.method) if method.name in stored]
    would_choose = any(for_method(config, method).image_size is None for method in methods)
    has_general_size = identity.get("image_size") == GENERAL["image_size"]
    return GENERAL_SIZE if would_choose and has_general_size else {}


def has_earlier_defaults(out: Location | None) -> bool:
    """Tells whether a folder holds a run, sweep or model from before release 0.3's defaults."""
    with suppress(UserError):  # it is new, or the command will refuse it
        if out and (out / MANIFEST).exists():
            return read_manifest(out, RunManifest, SweepManifest).earlier_defaults
        if isinstance(out, Path):
            return read_facts(out).earlier_defaults
    return False
