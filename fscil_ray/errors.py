"""The failures that are reported in words rather than with a traceback."""

import errno
import re
import sysconfig
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NoReturn

# Torch has a class for only some of these, and this module must load without torch.
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED")
CARD_ERROR = re.compile(
    r"CUDA error|CUDA driver error|cuDNN error|CUBLAS_STATUS|NCCL error|\[CUDA\]"
)
FRAME = re.compile(r'^  File "(?P<file>.*)", line .*(\n    .*)*', re.MULTILINE)
NOT_THE_USERS = {
    Path(__file__).parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
}
NUMBER_FORMAT = re.compile(r"(?i:float16)|\bHalf|unable to find an engine")


class UserError(ValueError):
    """A mistake in the input, found before any training. The command line exits 2."""


class JobError(RuntimeError):
    """Valid input whose computation failed, such as a diverged loss. The command line exits 1."""


class Diverged(JobError):
    """A loss or a feature that is not finite."""


class Pruned(JobError):
    """A training that was stopped on purpose."""


@dataclass(frozen=True)
class Failure:
    """Why a job has no outcome.

    `lost` means that a process or node died under it, `card` that CUDA failed, and `numbers` that
    its number format may be to blame.
    """

    reason: str
    kind: Literal["error", "memory", "card", "numbers", "lost", "disk", "pruned"] = "error"
    details: str = field(default="", compare=False)  # for the log

    def spoils(self, gpus: float) -> bool:
        """Whether its workers should take no further job. After a CUDA error, any would fail."""
        return self.kind == "lost" or (gpus > 0 and self.kind != "pruned")

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        reason, details = describe(error), "".join(traceback.format_exception(error))
        if isinstance(error, Pruned):
            return cls(reason, "pruned")
        if is_disk_full(error):
            return cls(reason, "disk", details)
        if is_out_of_memory(error):
            advice = getattr(error, "__notes__", ["try a lower image_size"])[-1]
            return cls(f"out of memory ({reason}); {advice}", "memory", details)
        if is_card_error(error):
            return cls(reason, "card", details)
        if isinstance(error, Diverged) or NUMBER_FORMAT.search(str(error)):
            return cls(reason, "numbers", details)
        return cls(reason, "error", details)


def is_out_of_memory(error: BaseException) -> bool:
    """Says whether the error means that a card or the machine ran out of memory."""
    return "MemoryError" in type(error).__name__ or bool(OUT_OF_MEMORY.search(str(error)))


def is_card_error(error: BaseException) -> bool:
    """Says whether CUDA or one of its libraries failed.

    After most of these, nothing in the same process can use the card again.
    """
    return bool(CARD_ERROR.search(str(error))) and not is_out_of_memory(error)


def describe(error: BaseException) -> str:
    """One line on why a computation failed."""
    first_line = str(error).partition("\n")[0]
    own = isinstance(error, JobError | UserError)
    return first_line if own else f"{type(error).__name__}: {first_line}"


def users_frames(traceback_text: str) -> str:
    """Returns the frames that lie in neither this package nor a library, each on a new line."""
    frames = FRAME.finditer(traceback_text)
    return "".join(f"\n{frame[0]}" for frame in frames if is_users_file(Path(frame["file"])))


def is_users_file(file: Path) -> bool:
    """Says whether this is Python source from neither this package nor a library."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    is_ours_or_pythons = any(file.is_relative_to(folder) for folder in NOT_THE_USERS)
    return file.suffix == ".py" and not is_installed and not is_ours_or_pythons


def refuse_breakpoint() -> NoReturn:
    """Stands in for `breakpoint()` where no terminal is attached, or no tensor is real."""
    caller = traceback.extract_stack(limit=2)[0]
    raise UserError(
        f"{caller.filename}, line {caller.lineno}, calls breakpoint(). Use 'fscil run' with "
        "--debug to stop there."
    )


def is_disk_full(error: BaseException) -> bool:
    """Says whether the error means that a disk or a quota is full."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def disk_full(reason: str) -> JobError:
    """Returns the error that tells the user how to go on after a full disk."""
    return JobError(
        f"A disk is full ({reason}). Free some space, as 'fscil cache --clear' does, and run the "
        "same command again: it resumes."
    )
