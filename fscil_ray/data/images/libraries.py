"""The libraries of rarer file formats."""

from importlib import import_module
from typing import Any


def library(module: str, kind: str) -> Any:
    """Imports one when a file needs it, so that a machine without it can read all the others."""
    try:
        return import_module(module)
    except ImportError:
        package = module.replace("_", "-")
        raise ValueError(f"reading {kind} needs one more package: pip install {package}") from None
