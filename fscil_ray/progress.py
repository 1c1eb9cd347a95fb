"""Progress that any process can post, and the driver displays."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

POST_INTERVAL_SECONDS = 1.0


class Advance(Protocol):
    def __call__(self, steps: int = 1) -> None: ...


@dataclass(frozen=True)
class TaskState:
    done: int
    total: int
    seconds_left: float | None = None


class RunningTasks:
    """In the driver. A restarted task replaces the entry that its dead process left."""

    def __init__(self) -> None:
        self._posts: dict[str, tuple[TaskState, float]] = {}

    def post(self, label: str, state: TaskState | None) -> None:
        if state is None:
            self._posts.pop(label, None)
        else:
            self._posts[label] = state, time.monotonic()

    def forget(self, prefix: str) -> None:
        """For tasks whose processes may have died without a last post."""
        for label in list(self._posts):
            if label.startswith(prefix):
                self.post(label, None)

    def states(self) -> dict[str, TaskState]:
        """By label, oldest first. The estimates count down between posts."""
        states = {}
        for label, (state, posted) in self._posts.copy().items():
            if state.seconds_left is not None:
                left = state.seconds_left - (time.monotonic() - posted)
                state = replace(state, seconds_left=max(0.0, left))
            states[label] = state
        return states


@dataclass(frozen=True)
class ProgressBoard:
    post: Callable[[str, TaskState | None], None]
    prefix: str = ""

    def within(self, name: str) -> "ProgressBoard":
        return ProgressBoard(self.post, f"{self.prefix}{name}: ")

    @contextmanager
    def task(self, label: str, total: int, done: int = 0) -> Iterator[Advance]:
        label, reached = self.prefix + label, done
        started = posted = time.monotonic()

        def advance(steps: int = 1) -> None:
            nonlocal posted, reached
            reached += steps
            now = time.monotonic()
            if now - posted >= POST_INTERVAL_SECONDS:
                posted = now
                left = (now - started) / (reached - done) * (total - reached)
                self.post(label, TaskState(reached, total, left))

        self.post(label, TaskState(done, total))
        try:
            yield advance
        finally:
            self.post(label, None)


def _nowhere(label: str, state: TaskState | None) -> None:
    pass


SILENT = ProgressBoard(_nowhere)
