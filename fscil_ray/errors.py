"""The failures that are reported in words rather than with a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the input, found before any training. The command line exits 2."""


class JobError(RuntimeError):
    """Valid input whose computation failed, such as a diverged loss. The command line exits 1."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def bullets(lines: Sequence[str], limit: int = 50) -> str:
    """The lines as an indented list that follows a colon."""
    rest = [f"... and {len(lines) - limit} more"] if len(lines) > limit else []
    return "".join(f"\n  - {line}" for line in [*lines[:limit], *rest])


def describe(error: BaseException) -> str:
    """One line on why a computation failed."""
    first_line = str(error).partition("\n")[0]
    return first_line if isinstance(error, JobError) else f"{type(error).__name__}: {first_line}"
