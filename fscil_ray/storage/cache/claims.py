"""Claims on products about to be computed, so that no two tasks or commands compute the same.

The driver holds them for its workers: they need no shared disk, and end if the command is killed.
"""

from typing import Self

from filelock import BaseFileLock

from fscil_ray.common.locks import try_to_lock
from fscil_ray.storage.cache.cache_folder import Cache


class Claims:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.held: dict[str, BaseFileLock] = {}

    def take(self, key: str) -> bool:
        """Claims the key. Returns False, at once, if this command or another holds it."""
        if key in self.held or not (lock := try_to_lock(self.cache.books("locks") / key)):
            return False
        self.held[key] = lock
        return True

    def release(self, key: str) -> None:
        self.held.pop(key).release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        for key in list(self.held):
            self.release(key)
