"""Locks between processes, also on network file systems that have none of their own."""

import errno
import tempfile
from functools import cache
from pathlib import Path

import filelock
from filelock import BaseFileLock, Timeout

LEASE_SECONDS = 15.0  # a lease that its holder has not renewed for this long may be taken
NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)  # what NFS and Lustre answer

# A lease counts as abandoned only once one and the same contender has watched it stand still.
_contenders: dict[Path, BaseFileLock] = {}


def lock_at(path: Path) -> BaseFileLock:
    """The system's lock, which ends with its process, or else a lease that a thread renews."""
    if _has_locks(path.parent):
        return filelock.FileLock(path)
    return filelock.SoftFileLease(path, lease_duration=LEASE_SECONDS)


def try_to_lock(path: Path, patient: bool = False) -> BaseFileLock | None:
    """The acquired lock, or None if someone holds it.

    A lease that a killed command left on another machine is taken over by a later call, or by this
    one if it is `patient`.
    """
    lock = _contenders.pop(path, None) or lock_at(path)
    is_lease = not _has_locks(path.parent)
    try:
        lock.acquire(timeout=1.2 * LEASE_SECONDS if patient and is_lease else 0)
    except Timeout:
        if is_lease:
            _contenders[path] = lock
        return None
    return lock


@cache
def _has_locks(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            filelock.lock_descriptor(file.fileno())
    except OSError as error:
        if error.errno in NO_LOCKS:
            return False
        raise
    return True
