"""One writer for each output folder. A killed writer leaves nothing that blocks the next."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fscil_ray.common.files import guarded, write_json
from fscil_ray.common.locations import Location, RemotePath
from fscil_ray.common.locks import try_to_lock
from fscil_ray.errors import JobError, UserError

LEASE = ".writer-"
RENEW_SECONDS, SILENT_SECONDS = 4.0, 16.0

log = logging.getLogger(__name__)


@contextmanager
def sole_writer(folder: Location) -> Iterator[Callable[[], None]]:
    """Yields a check to call before writing, which raises if the right has been lost."""
    with _leased(folder) if isinstance(folder, RemotePath) else _locked(folder) as check:
        yield check


def _taken(folder: Location) -> UserError:
    return UserError(
        f"Another command is writing to {folder}. Wait for it, or choose another --out."
    )


@contextmanager
def _locked(folder: Path) -> Iterator[Callable[[], None]]:
    folder.mkdir(parents=True, exist_ok=True)
    if not (lock := try_to_lock(folder / ".lock", patient=True)):
        raise _taken(folder)
    claimed = folder.stat()

    def check() -> None:
        """Writing on would make the folder anew, and leave half of the results in each."""
        if not (folder.exists() and os.path.samestat(folder.stat(), claimed)):
            raise JobError(
                f"{folder} was moved or deleted while this command ran. Run the same command with "
                "its new place as --out: it resumes."
            )

    try:
        with guarded(folder, check):
            yield check
    finally:
        lock.release()


@contextmanager
def _leased(folder: RemotePath) -> Iterator[Callable[[], None]]:
    """Object stores have no locks. Each writer posts a lease first and looks for others second,
    so two can never both find none. A lease lives while its content changes: no clocks compare.
    """
    lease, ended, lost = folder / f"{LEASE}{uuid.uuid4().hex}", threading.Event(), threading.Event()

    def check() -> None:
        if lost.is_set() or not lease.exists():
            lost.set()
            raise JobError(f"Another command took over {folder} while this one was stalled.")

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(OSError, JobError):
                check()
                write_json(lease, time.time())

    try:
        write_json(lease, time.time())
    except OSError as error:
        raise UserError(f"Cannot write to --out {folder}: {error}") from error
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        _outlast_rivals(folder, lease)
        yield check
    finally:
        ended.set()
        renewer.join()
        with suppress(OSError):
            lease.unlink(missing_ok=True)


def _outlast_rivals(folder: RemotePath, own: RemotePath) -> None:
    def rivals() -> dict[str, bytes]:
        found = {}
        for child in folder.iterdir():
            if child.name.startswith(LEASE) and child.name != own.name:
                with suppress(FileNotFoundError):
                    found[child.name] = child.read_bytes()
        return found

    if before := rivals():
        log.info(f"Checking that the last command to write to {folder} has ended.")
    deadline = time.monotonic() + SILENT_SECONDS
    while before and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 4)
        now = rivals()
        if any(now[name] != content for name, content in before.items() if name in now):
            raise _taken(folder)
        before = {name: content for name, content in before.items() if name in now}
    for name in before:
        (folder / name).unlink(missing_ok=True)
