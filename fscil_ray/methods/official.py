"""Each method's recipes for the standard sets, which stand in a YAML file beside its code."""

from functools import cache
from pathlib import Path
from typing import Any

from fscil_ray.config.schema import Section, validate
from fscil_ray.config.sources import Settings, flatten, read_yaml
from fscil_ray.methods.method import Method
from fscil_ray.training.backbones.resolve import ALIASES
from fscil_ray.training.backbones.vit_blocks import VIT_B16

FOLDER = Path(__file__).parent
SHARED = "standard_sets"  # the file with what the methods have in common on each set
FIELDS_RESNETS = ("resnet12", "resnet18", ALIASES["resnet18"], "resnet20")


class Published(Section):
    """Test accuracies in percent, after the first and the last session."""

    first: float | None = None
    last: float
    source: str


class OfficialRecipe(Section):
    source: str | None = None  # None where the authors give no recipe for the set
    settings: dict[str, Any] = {}  # noqa: RUF012
    departures: tuple[str, ...] = ()  # what no setting can make as the authors had it
    published: Published | None = None


@cache
def recipes_in(name: str) -> dict[str, OfficialRecipe]:
    """Reads a method's file of recipes, and returns them by the protocol's name."""
    file = FOLDER / f"{name}.yaml"
    entries = read_yaml(file) if file.exists() else {}
    return {protocol: validate(OfficialRecipe, entry) for protocol, entry in entries.items()}


def official_recipe(method: Method, protocol: str | None, backbone: str) -> OfficialRecipe | None:
    """A built-in method's own entry for this protocol and backbone."""
    return _entry(method.name, protocol, backbone) if _is_built_in(type(method)) else None


def official_settings(method: Method, protocol: str | None, backbone: str | None) -> Settings:
    """What a standard protocol sets for a method, with the user's backbone if any.

    A user's method gets what the built-in one that it extends gets, but for all that it redefines.
    """
    backbone = backbone or method.default_backbone
    lineage = [parent for parent in type(method).__mro__ if issubclass(parent, Method)]
    built_in = next(parent for parent in lineage if _is_built_in(parent))
    own = _entry(getattr(built_in, "name", ""), protocol, backbone)
    shared = _entry(SHARED, protocol, backbone) if method.recipe else None
    settings: Settings = {}
    for recipe in (shared, own):
        if recipe and _suits(recipe, backbone):
            settings |= flatten(recipe.settings)

    users_classes = lineage[: lineage.index(built_in)]
    redefined = {f"method.{key}" for users in users_classes for key in users.__annotations__}
    if any("recipe" in vars(users) for users in users_classes):
        redefined |= {key for key in settings if key.startswith("train.")}
    fields = {f"method.{key}" for key in type(method).model_fields}
    lacking = {key for key in settings if key.startswith("method.")} - fields
    return {key: value for key, value in settings.items() if key not in redefined | lacking}


def _entry(file: str, protocol: str | None, backbone: str | None) -> OfficialRecipe | None:
    recipes = recipes_in(file)
    for_vit = recipes.get(f"{protocol}_vit") if _is_vit_b16(backbone) else None
    return for_vit or recipes.get(protocol or "")


def _is_vit_b16(backbone: str | None) -> bool:
    return (backbone or "").partition(".")[0] == VIT_B16.partition(".")[0]


def _suits(recipe: OfficialRecipe, backbone: str | None) -> bool:
    """Whether it is for this backbone. The field's ResNets count as one, as do all ViT-B/16s."""
    own = recipe.settings.get("backbone")
    if _is_vit_b16(own) and _is_vit_b16(backbone):
        return True
    return backbone in (None, own) or {backbone, own} <= {None, *FIELDS_RESNETS}


def _is_built_in(method: type) -> bool:
    return method.__module__.startswith(f"{__package__}.")
