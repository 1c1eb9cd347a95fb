"""Messages and progress on stderr: bars on a terminal, and plain lines elsewhere."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fscil_ray.progress import ProgressBoard, TaskState

FIRST_LINE_SECONDS, LINE_SECONDS = 3, 30


def stderr_console() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _Messages(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        self.console.print(record.getMessage())


@contextmanager
def live_view(board: ProgressBoard) -> Iterator[None]:
    console = stderr_console()
    logger, handler = logging.getLogger("fscil_ray"), _Messages(console)
    level, propagate = logger.level, logger.propagate
    view: AbstractContextManager = _plain_lines(board, console)
    if console.is_terminal:
        view = Live(
            console=console,
            get_renderable=lambda: _bars(board.running()),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
        )
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with view:
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def _bars(tasks: list[TaskState]) -> Table:
    grid = Table.grid(padding=(0, 1))
    for task in tasks:
        grid.add_row(Text(task.label), ProgressBar(task.total, task.done, 24), _status(task))
    if not tasks:
        grid.add_row("Working", ProgressBar(None, width=24))
    return grid


def _status(task: TaskState) -> str:
    left = task.seconds_left
    estimate = "" if left is None else f", {timedelta(seconds=round(left))} left"
    return f"{task.done}/{task.total}{estimate}"


@contextmanager
def _plain_lines(board: ProgressBoard, console: Console) -> Iterator[None]:
    ended = threading.Event()

    def print_lines() -> None:
        due: dict[str, float] = {}
        while not ended.wait(1):
            now = time.monotonic()
            for task in board.running():
                is_due = now >= due.setdefault(task.label, now + FIRST_LINE_SECONDS)
                if is_due and task.seconds_left is not None:
                    console.print(f"{task.label}: {_status(task)}")
                    due[task.label] = now + LINE_SECONDS

    thread = threading.Thread(target=print_lines, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
