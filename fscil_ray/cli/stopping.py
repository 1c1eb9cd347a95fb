"""Ends a command within seconds of a SIGTERM."""

import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType

from fscil_ray.common.messages import STOPPED

GRACE_SECONDS = 8


def stop_in_time(number: int, frame: FrameType | None) -> None:
    """Unwinds as Ctrl-C does, but not for longer than the grace.

    A signal to the whole process group ends Ray's servers too, and calls to those wait a minute.
    """
    timer = threading.Timer(GRACE_SECONDS, _exit_now)
    timer.daemon = True
    timer.start()
    raise KeyboardInterrupt


def _exit_now() -> None:
    """Nothing is lost, as every file is written whole or not at all."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    print(STOPPED, file=sys.stderr, flush=True)
    os._exit(128 + signal.SIGTERM)
