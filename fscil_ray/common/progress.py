"""Progress that any process can post, and the driver displays."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

POST_INTERVAL_SECONDS = 1.0
HELD_OUT = "validation_accuracy"  # among an epoch's terms, where `validation_curve` is on

log = logging.getLogger(__name__)


class Advance(Protocol):
    def __call__(self, steps: int = 1) -> None: ...


@dataclass(frozen=True)
class TaskState:
    done: int
    total: int
    seconds_left: float | None = None
    note: str = ""  # such as the epoch and its loss


@dataclass(frozen=True)
class Epochs:
    """Some of a base training's epochs, each with its terms."""

    owner: str  # the name of the board that they were posted on
    first: int  # counted from 0, over all stages
    terms: list[dict[str, float]]


class RunningTasks:
    """In the driver. A restarted task replaces the entry that its dead process left."""

    def __init__(self) -> None:
        self._posts: dict[str, tuple[TaskState, float]] = {}
        self._said: set[str] = set()
        self.on_epochs: Callable[[Epochs], None] = lambda epochs: None

    def say(self, message: str) -> None:
        """Once, however many workers have the same to say."""
        if message not in self._said:
            self._said.add(message)
            log.info(message)

    def post(self, label: str, state: TaskState | None) -> None:
        if state is None:
            self._posts.pop(label, None)
        else:
            self._posts[label] = state, time.monotonic()

    def record(self, epochs: Epochs) -> None:
        self.on_epochs(epochs)

    def forget(self, prefix: str) -> None:
        """Drops the bars of tasks whose processes may have died without a last post."""
        for label in list(self._posts):
            if label.startswith(prefix):
                self.post(label, None)

    def states(self) -> dict[str, TaskState]:
        """Returns the bars by label, oldest first. The estimates count down between posts."""
        states = {}
        for label, (state, posted) in self._posts.copy().items():
            if state.seconds_left is not None:
                left = state.seconds_left - (time.monotonic() - posted)
                state = replace(state, seconds_left=max(0.0, left))
            states[label] = state
        return states


@dataclass(frozen=True)
class ProgressBoard:
    tasks: RunningTasks  # or a stand-in that forwards the calls
    prefix: str = ""

    def within(self, name: str) -> "ProgressBoard":
        return ProgressBoard(self.tasks, f"{self.prefix}{name}: ")

    def say(self, message: str) -> None:
        self.tasks.say(message)

    def record(self, first: int, terms: list[dict[str, float]]) -> None:
        """Posts finished epochs for the curves."""
        self.tasks.record(Epochs(self.prefix.removesuffix(": "), first, terms))

    @contextmanager
    def task(
        self,
        label: str,
        total: int,
        done: int = 0,
        note: Callable[[], str] = str,
        untimed: int = 0,
    ) -> Iterator[Advance]:
        """Shows a bar while the block runs. `note` is asked for its text only when one is shown.

        The estimate leaves out the first `untimed` steps.
        """
        label, reached, timed_from = self.prefix + label, done, done + untimed
        started = posted = time.monotonic()

        def advance(steps: int = 1) -> None:
            nonlocal started, posted, reached
            reached += steps
            now = time.monotonic()
            if reached <= timed_from:
                started = now
            elif now - posted >= POST_INTERVAL_SECONDS:
                posted = now
                left = (now - started) / (reached - timed_from) * (total - reached)
                self.tasks.post(label, TaskState(reached, total, left, note()))

        self.tasks.post(label, TaskState(done, total))
        try:
            yield advance
        finally:
            self.tasks.post(label, None)


SILENT = ProgressBoard(RunningTasks())  # nothing displays it
