"""What a slow check has found, kept so that a later command need not repeat it."""

import json
from collections.abc import Callable
from functools import cache as once
from importlib.metadata import version
from typing import Any

from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.version import VERSION


def remembered(cache: Cache, question: list[Any], check: Callable[[], Any]) -> Any:
    """Returns what `check` returns, as JSON holds it. A check that raises is not remembered."""
    key = key_of(question, _versions())
    cache.keep(key, [key])
    if cache.has(name := f"checks/{key}.json"):
        return json.loads(cache.fetch(name).read_bytes())
    cache.write(name, content := json.dumps(check()).encode())
    return json.loads(content)


@once
def _versions() -> list[str]:
    return [VERSION, version("timm"), version("torch")]
