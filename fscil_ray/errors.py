"""The failures that are reported in words rather than with a traceback."""

import errno
import traceback
from dataclasses import dataclass, field
from typing import Literal


class UserError(ValueError):
    """A mistake in the input, found before any training. The command line exits 2."""


class JobError(RuntimeError):
    """Valid input whose computation failed, such as a diverged loss. The command line exits 1."""


class Diverged(JobError):
    """A loss that is not finite. The loop's caller says in which session."""


class Pruned(JobError):
    """A training that was stopped on purpose."""


@dataclass(frozen=True)
class Failure:
    """Why a job has no outcome. `lost` means that a process or node died under it."""

    reason: str
    kind: Literal["error", "memory", "lost", "disk", "pruned"] = "error"
    details: str = field(default="", compare=False)  # for the log

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        reason, details = describe(error), "".join(traceback.format_exception(error))
        if isinstance(error, Pruned):
            return cls(reason, "pruned")
        if is_disk_full(error):
            return cls(reason, "disk", details)
        # torch has a class for a full GPU, but only a message for a full host.
        if "MemoryError" in type(error).__name__ or "can't allocate memory" in str(error):
            return cls(f"out of memory ({reason}); try a lower train.batch_size", "memory", details)
        return cls(reason, "error", details)


def describe(error: BaseException) -> str:
    """One line on why a computation failed."""
    first_line = str(error).partition("\n")[0]
    own = isinstance(error, JobError | UserError)
    return first_line if own else f"{type(error).__name__}: {first_line}"


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def disk_full(reason: str) -> JobError:
    return JobError(
        f"A disk is full ({reason}). Free some space, as 'fscil cache --clear' does, and run the "
        "same command again: it resumes."
    )
