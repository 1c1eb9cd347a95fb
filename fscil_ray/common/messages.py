"""Phrases that errors and notes share."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

STOPPED = "Stopped. The same command goes on from here."


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, or nothing if none is near."""
    by_letters = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), by_letters, n=1)
    return f" Did you mean '{by_letters[nearest[0]]}'?" if nearest else ""


def bullets(lines: Sequence[str], limit: int = 50) -> str:
    """The lines as an indented list that follows a colon."""
    rest = [f"... and {len(lines) - limit} more"] if len(lines) > limit else []
    return "".join(f"\n  - {line}" for line in [*lines[:limit], *rest])


def printable(text: str) -> str:
    """A file's name may hold bytes that are not Unicode, or a terminal's control codes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def first_few(names: list[str], separator: str = ", ") -> str:
    """Joins the first four names, and counts the rest."""
    return separator.join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def counted(count: int, noun: str) -> str:
    """Returns a number with its noun, as in '1 seed' and '2 seeds'."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    """Returns a time in the unit that suits it."""
    if seconds < 100:
        return counted(max(1, round(seconds)), "second")
    return (
        counted(round(seconds / 60), "minute") if seconds < 6000 else f"{seconds / 3600:.1f} hours"
    )
