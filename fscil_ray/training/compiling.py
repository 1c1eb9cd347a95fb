"""torch.compile, applied to marked functions rather than to a whole step.

The marked ones take tensors and hold nearly all the work: the backbone, the augmentations and the
contrastive loss. What differs between trials, such as τ, a loss's weight or the learning rate,
stays outside them and so never causes a recompile, and a method needs no care to be compiled.
"""

import os
import shutil
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from importlib.util import find_spec
from pathlib import Path
from typing import ParamSpec, TypeVar

import torch

from fscil_ray.common.temporary import attributes, environment
from fscil_ray.errors import describe

BACKEND = "inductor"
MOST_VARIANTS = 1024  # of one function, over all the backbones and sizes that a sweep may try

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


@dataclass
class _Switch:
    on: bool = False
    say: Callable[[str], None] = print


_switch = _Switch()


def compilable(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Marks a function to be compiled whenever it is called inside `compiling`."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        if torch.compiler.is_compiling() or not _switch.on:
            return function(*arguments, **keywords)
        try:
            return _compiled(function, BACKEND)(*arguments, **keywords)
        except torch._dynamo.exc.TorchDynamoException as error:  # raised before anything has run
            _switch.on = False
            _switch.say(f"Compiling failed, so training goes on without ({describe(error)}).")
            return function(*arguments, **keywords)

    return call


@cache
def _compiled(function: Callable, backend: str) -> Callable:
    return torch.compile(function, backend=backend, dynamic=False)


@contextmanager
def not_compiling() -> Iterator[None]:
    """Turns compiling off within the block, for a few passes that would not repay it."""
    with attributes(_switch, on=False):
        yield


def missing_compiler(device: torch.device) -> str | None:
    """The name of something that compiling for this device needs, and the machine lacks."""
    if device.type == "cuda" and not find_spec("triton"):
        return "Triton"
    # Triton builds its launchers with a C compiler.
    variable, names = ("CC", "gcc clang") if device.type == "cuda" else ("CXX", "g++ clang++")
    candidates = [os.environ[variable]] if variable in os.environ else names.split()
    if not any(map(shutil.which, candidates)):
        return candidates[0]
    has_header = Path(sysconfig.get_path("include"), "Python.h").exists()
    return None if has_header else "Python.h (the package python3-dev)"


@contextmanager
def compiling(folder: Path, say: Callable[[str], None]) -> Iterator[None]:
    """Compiled code stays in the process, and in `folder` for later ones."""
    from torch import _dynamo, _functorch  # seconds of imports

    with (
        environment({"TORCHINDUCTOR_CACHE_DIR": str(folder)}),
        attributes(_switch, on=True, say=say),
        # Splitting for DDP gains nothing here, as a step passes through the backbone many times.
        _dynamo.config.patch(
            recompile_limit=MOST_VARIANTS,
            accumulated_recompile_limit=MOST_VARIANTS,
            optimize_ddp=False,
        ),
        # So that a backward pass that cannot be compiled fails where it can still be caught.
        _functorch.config.patch(force_non_lazy_backward_lowering=True),
    ):
        yield
