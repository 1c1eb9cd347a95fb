"""Progress that any process can post and the driver can display: one small file per task."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol
from uuid import uuid4

from fscil_ray.files import read_json, write_json

POST_INTERVAL_SECONDS = 0.5


class Advance(Protocol):
    def __call__(self, steps: int = 1) -> None: ...


@dataclass
class TaskState:
    label: str
    done: int
    total: int
    seconds_left: float | None = None


@dataclass(frozen=True)
class ProgressBoard:
    """Without a folder, posts go nowhere."""

    folder: Path | None = None
    prefix: str = ""

    def within(self, name: str) -> "ProgressBoard":
        return ProgressBoard(self.folder, f"{self.prefix}{name}: ")

    @contextmanager
    def task(self, label: str, total: int, done: int = 0) -> Iterator[Advance]:
        if self.folder is None:
            yield lambda steps=1: None
            return
        path = self.folder / f"{time.time_ns()}-{uuid4().hex}.json"
        state = TaskState(self.prefix + label, done, total)
        started = posted = time.monotonic()

        def advance(steps: int = 1) -> None:
            nonlocal posted
            state.done += steps
            now = time.monotonic()
            if now - posted >= POST_INTERVAL_SECONDS:
                posted = now
                state.seconds_left = (now - started) / (state.done - done) * (total - state.done)
                write_json(path, asdict(state))

        write_json(path, asdict(state))
        try:
            yield advance
        finally:
            path.unlink(missing_ok=True)

    def running(self) -> list[TaskState]:
        """Oldest first. A restarted task replaces the entry that its dead process left."""
        states = {}
        for path in sorted(self.folder.glob("*.json")) if self.folder else []:
            with suppress(FileNotFoundError):
                state = TaskState(**read_json(path))
                if state.seconds_left is not None:  # counts down between posts
                    age = max(0.0, time.time() - path.stat().st_mtime)
                    state.seconds_left = max(0.0, state.seconds_left - age)
                states[state.label] = state
        return list(states.values())


SILENT = ProgressBoard()
