"""The backbones and augmentations that users have registered, and the code behind all they add."""

import sys
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from fscil_ray.common.messages import did_you_mean
from fscil_ray.errors import UserError
from fscil_ray.plugins.own_code import code_digest

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class OwnPart:
    function: Callable[..., Any]
    version: str  # of its code


BACKBONES: dict[str, OwnPart] = {}
AUGMENTATIONS: dict[str, OwnPart] = {}
MODULES: dict[str, ModuleType] = {}  # that have registered anything, a method too


def register_backbone(build: Function) -> Function:
    """Makes a function that returns an `nn.Module` known as a `backbone`, by the function's name.

    The module takes normalised images, and returns maps, tokens or features.
    """
    BACKBONES[build.__name__] = OwnPart(build, code_version(build))
    return build


def register_augmentation(augment: Function) -> Function:
    """Makes a function known as an augmentation, by the function's name.

    It takes (images, 3, H, W) in [0, 1] and the batch's `uniform`, and returns such images.
    """
    AUGMENTATIONS[augment.__name__] = OwnPart(augment, code_version(augment))
    return augment


def code_version(definition: Any) -> str:
    """Returns a text that changes whenever the code behind this class or function does."""
    module = sys.modules.get(definition.__module__)
    if not (module and Path(getattr(module, "__file__", None) or "").is_file()):
        return uuid.uuid4().hex  # it was typed in a notebook or at a prompt
    MODULES[module.__name__] = module
    return code_digest(module)


def check_augmentations(names: list[str]) -> list[str]:
    """Returns the names if a plugin has registered each, and refuses them otherwise."""
    for name in names:
        if name not in AUGMENTATIONS:
            raise UserError(
                f"no plugin has registered '{name}'.{did_you_mean(name, AUGMENTATIONS)} "
                "Load it with --plugin FILE.py"
            )
    return names


def versions_of(names: Iterable[str]) -> dict[str, str]:
    """Returns the version of each of these names that is a registered backbone or augmentation."""
    parts = BACKBONES | AUGMENTATIONS
    return {name: parts[name].version for name in names if name in parts}
