"""What `fscil check` prints."""

from collections.abc import Iterator
from statistics import median_low

from rich.console import RenderableType

from fscil_ray.common.messages import bullets, counted, first_few
from fscil_ray.data.survey import Survey
from fscil_ray.reporting.tables.table import table

SHOWN_DUPLICATES = 20


def survey_tables(survey: Survey) -> Iterator[RenderableType]:
    """Yields what a check found: classes, formats, protocols, copies and unreadable files."""
    images = counted(sum(survey.classes.values()), "image")
    yield table(
        f"{images} in {len(survey.classes)} classes", ["class", "images"], survey.classes.items()
    )
    yield from survey.notes
    if survey.modes:
        yield table("Formats", ["format and mode", "images"], survey.modes.items(), _sizes(survey))
        rows = (
            [name, "yes" if fit.fits else "no", _in_brief(fit.detail)]
            for name, fit in survey.protocols.items()
        )
        yield table("Protocols", ["protocol", "fits", "sessions, or what is lacking"], rows)
    yield from _duplicates(survey)
    if survey.unused:
        yield f"Not used, as they are not class images:{bullets(survey.unused, SHOWN_DUPLICATES)}"
    if lines := [f"{path}: {reason}" for path, reason in survey.unreadable.items()]:
        yield f"Unreadable:{bullets(lines, len(lines))}"
    else:
        yield "Every image can be read."


def _sizes(survey: Survey) -> str:
    sizes = [size for size, count in survey.sizes.items() for _ in range(count)]
    if len(survey.sizes) == 1:
        return f"All have {sizes[0]} pixels."
    areas = {size: int(size.split(" x ")[0]) * int(size.split(" x ")[1]) for size in survey.sizes}
    by_area = [(areas[size], size) for size in sizes]
    least, middle, most = (pick(by_area)[1] for pick in (min, median_low, max))
    return f"Sizes run from {least} to {most} pixels, with a median of {middle}."


def _in_brief(detail: str) -> str:
    """Where classes are too small, the settings that fit take the place of their list."""
    first, *rest = detail.splitlines()
    return f"{first[:-1]}. {rest[-1]}" if first.endswith(":") else first


def _duplicates(survey: Survey) -> Iterator[str]:
    if survey.duplicates:
        copies = counted(sum(len(each.paths) for each in survey.duplicates), "image")
        yield f"{copies} form {counted(len(survey.duplicates), 'group')} of copies."
    for heading, is_across in (("within a class", False), ("across classes", True)):
        lines = [
            first_few(each.paths) + ("" if each.same_bytes else " (mirrored, turned or re-saved)")
            for each in survey.duplicates
            if (len(each.classes) > 1) == is_across
        ]
        yield f"Duplicates {heading}:{bullets(lines, SHOWN_DUPLICATES) or ' none.'}"
