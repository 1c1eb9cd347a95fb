"""Messages and progress on stderr: bars on a terminal, and plain lines elsewhere."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fscil_ray.common.progress import RunningTasks, TaskState
from fscil_ray.reporting.console.log import handled_by

FIRST_LINE_SECONDS, LINE_SECONDS = 3, 30
MOST_BARS = 12


def stderr_console() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _Messages(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__(logging.INFO)
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        self.console.print(record.getMessage())


@contextmanager
def messages_alone() -> Iterator[None]:
    """Prints messages, and no progress."""
    with handled_by(_Messages(stderr_console()), "fscil_ray"):
        yield


@contextmanager
def live_view(tasks: RunningTasks, header: Callable[[], list[RenderableType]]) -> Iterator[None]:
    """On a terminal, `header` gives what stands above the bars."""
    console = stderr_console()
    view: AbstractContextManager = _plain_lines(tasks, console)
    if console.is_terminal:
        view = Live(
            console=console,
            get_renderable=lambda: Group(*header(), _bars(tasks.states())),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
        )
    with handled_by(_Messages(console), "fscil_ray"), view:
        yield


def _bars(tasks: dict[str, TaskState]) -> Table:
    grid = Table.grid(padding=(0, 1))
    for label, task in list(tasks.items())[:MOST_BARS]:
        grid.add_row(Text(label), ProgressBar(task.total, task.done, 24), _status(task))
    if len(tasks) > MOST_BARS:
        grid.add_row(f"and {len(tasks) - MOST_BARS} more")
    if not tasks:
        grid.add_row("Working", ProgressBar(None, width=24))
    return grid


def _status(task: TaskState) -> str:
    left = task.seconds_left
    estimate = "" if left is None else f", {timedelta(seconds=round(left))} left"
    return f"{task.done}/{task.total}{estimate}" + (f"; {task.note}" if task.note else "")


@contextmanager
def _plain_lines(tasks: RunningTasks, console: Console) -> Iterator[None]:
    ended = threading.Event()

    def print_lines() -> None:
        due: dict[str, float] = {}
        while not ended.wait(1):
            now = time.monotonic()
            states = tasks.states()
            due = {label: due.get(label, now + FIRST_LINE_SECONDS) for label in states}
            for label, task in states.items():
                if now >= due[label] and task.seconds_left is not None:
                    console.print(f"{label}: {_status(task)}")
                    due[label] = now + LINE_SECONDS

    thread = threading.Thread(target=print_lines, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
