"""The sentences under a table that define its columns and say what it averages."""

from collections import defaultdict
from collections.abc import Iterable

from fscil_ray.common.messages import counted

DEFINITIONS = {
    "AA": "the mean accuracy over the sessions",
    "PD": "the first session's accuracy minus the last's",
    "HM base/new": "the harmonic mean of the accuracies on base and on new classes",
    "HM sessions": "the harmonic mean of the sessions' accuracies",
    "mean HM": "the base/new harmonic mean, averaged over the later sessions",
    "gAcc": "as AA, but with the base classes weighing from nothing to their full share",
}


def definitions(headers: Iterable[str]) -> str:
    """Defines the abbreviations among these headers."""
    terms = (header.replace("\n", " ") for header in headers)
    return " ".join(f"{term}: {DEFINITIONS[term]}." for term in terms if term in DEFINITIONS)


def seeds_by_draws(seeds: int, draws: int, shuffled: bool = False) -> str:
    """Returns a phrase such as "2 seeds x 5 draws"."""
    repeats = f"{counted(seeds, 'seed')} x {counted(draws, 'draw')}"
    return f"{repeats}, in {counted(seeds, 'class order')}" if shuffled else repeats


def usual_and_exceptions(phrases: Iterable[tuple[str, str]]) -> str:
    """Joins (name, phrase) pairs into the commonest phrase, with the others in brackets."""
    holders = defaultdict[str, list[str]](list)
    for name, phrase in phrases:
        if name not in holders[phrase]:
            holders[phrase].append(name)
    usual, *others = sorted(holders, key=lambda phrase: -len(holders[phrase]))
    exceptions = "; ".join(f"{', '.join(holders[phrase])}: {phrase}" for phrase in others)
    return f"{usual} ({exceptions})" if others else usual
