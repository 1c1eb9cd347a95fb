"""Changes to a process's global settings that last for one `with` block."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager


@contextmanager
def attributes(owner: object, **values: object) -> Iterator[None]:
    """Gives an object's attributes these values within the block."""
    with ExitStack() as undo:
        for name, value in values.items():
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets variables within the block, and undoes whatever a library sets there too."""
    before = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
