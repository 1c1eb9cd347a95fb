"""The log in an output folder: our messages, failures' tracebacks, and all of Ray's noise."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from fscil_ray.common.locations import Location, RemotePath


class _QuietFile(logging.FileHandler):
    """A full disk costs the log some lines, and nothing else."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def handled_by(handler: logging.Handler, name: str) -> Iterator[None]:
    """Gives all of a logger's messages to the handler, and none to its parents."""
    logger = logging.getLogger(name)
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def logging_to(path: Location) -> Iterator[None]:
    """Appends messages to a log file. A remote one is brought up to date at the end."""
    with ExitStack() as stack:
        local = stack.enter_context(_local_copy(path)) if isinstance(path, RemotePath) else path
        handler = stack.enter_context(closing(_QuietFile(local, encoding="utf-8")))
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
        stack.enter_context(handled_by(handler, "fscil_ray"))
        logging.getLogger("ray").addHandler(handler)
        stack.callback(logging.getLogger("ray").removeHandler, handler)
        yield


@contextmanager
def _local_copy(path: RemotePath) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        copy.write_bytes(path.read_bytes() if path.exists() else b"")
        try:
            yield copy
        finally:
            with suppress(OSError):
                path.upload(copy)
