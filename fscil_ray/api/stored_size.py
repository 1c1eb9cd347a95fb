"""A folder that was filled at the general image size keeps it, where images would now choose."""

from fscil_ray.common.locations import Location
from fscil_ray.config.schema import Config
from fscil_ray.config.sources import Settings
from fscil_ray.methods.registry import build_methods
from fscil_ray.pipeline.defaults import GENERAL, for_method
from fscil_ray.storage.manifests import MANIFEST, Kind, read_manifest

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
