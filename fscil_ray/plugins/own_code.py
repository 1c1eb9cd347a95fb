"""Finds the code that a user's method is made of, so that an edit meets no stale result."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions, version
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from fscil_ray.errors import is_users_file
from fscil_ray.storage.cache.keys import bytes_digest, key_of

OURS = __name__.partition(".")[0]
PLUGIN_PREFIX = "fscil_plugin_"  # of the name of a module that `--plugin` has loaded
COMMON_LIBRARIES = {"numpy", "pydantic", "ray", "timm", "torch", "torchvision"}

# A file that is edited after its import leaves the old code running, so the first reading counts.
_first_read: dict[int, tuple[object, bytes]] = {}


class SourceFile(NamedTuple):
    path: Path
    source: bytes  # as it was when the module was loaded


def code_digest(module: ModuleType) -> str:
    """Returns a digest of a module, and of all the user's own modules that it imports."""
    sources, libraries = _own_code(module)
    return key_of(sorted(map(bytes_digest, sources.values())), sorted({*map(_release, libraries)}))


def own_files(module: ModuleType) -> dict[str, SourceFile]:
    """Returns the Python files of the same modules, by the modules' names."""
    found = ((name, _file_of(name), source) for name, source in _own_code(module)[0].items())
    return {name: SourceFile(f, source) for name, f, source in found if f and f.suffix == ".py"}


def _own_code(root: ModuleType) -> tuple[dict[str, bytes], set[str]]:
    """The sources of the user's own modules by name, and the libraries that these import."""
    package, sources, libraries = root.__name__.partition(".")[0], dict[str, bytes](), set[str]()
    waiting = [root.__name__]
    while waiting:
        name = waiting.pop()
        top, file = name.partition(".")[0], _file_of(name)
        if name in sources or file is None or top == OURS:
            continue
        if top != package and not is_users_file(file):
            libraries.add(top)
            continue
        sources[name] = _source_as_loaded(name, file)
        if file.suffix == ".py":
            parent = name if file.stem == "__init__" else name.rpartition(".")[0]
            waiting += [parent, *_imported(sources[name], parent), *_referred_to(name)]
    return sources, libraries


def _imported(source: bytes, package: str) -> Iterator[str]:
    """The names in its import statements, those inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                yield (base := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _referred_to(name: str) -> Iterator[str]:
    """The modules behind its globals, which finds those that it has imported by other means."""
    for value in list(vars(sys.modules[name]).values()) if name in sys.modules else ():
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if isinstance(home, str):
            yield home


def _file_of(name: str) -> Path | None:
    """Where a module is, found without running any."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        spec, folders = None, None
        for depth, _ in enumerate(parts := name.split("."), 1):
            known = sys.modules.get(".".join(parts[:depth]))
            spec = getattr(known, "__spec__", None) or PathFinder.find_spec(
                parts[depth - 1], folders
            )
            folders = list(spec.submodule_search_locations or ()) if spec else []
        file = spec.origin if spec else None
    return Path(file) if file and Path(file).is_file() else None


def _source_as_loaded(name: str, file: Path) -> bytes:
    if (spec := getattr(sys.modules.get(name), "__spec__", None)) is None:
        return file.read_bytes()
    # Reloading a module gives it a new spec. The entry keeps the old one, and so its id, alive.
    return _first_read.setdefault(id(spec), (spec, file.read_bytes()))[1]


def _release(library: str) -> str:
    """The version of a library that the user has added. Those that we need are in no key."""
    if library in sys.stdlib_module_names or library in COMMON_LIBRARIES:
        return ""
    return " ".join(map(version, _distributions().get(library, ())))


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(packages_distributions())
