"""Finds an installed font for names in scripts that matplotlib's own font lacks."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager

OWN_FONT = "DejaVu Sans"


def lacking(text: str, family: str = OWN_FONT) -> set[str]:
    """Returns the signs in `text` that the font does not have."""
    return {sign for sign in set(text) if not sign.isspace() and ord(sign) not in _signs(family)}


def fonts_for(signs: set[str]) -> tuple[list[str], set[str]]:
    """Finds a few families that have these signs between them, and the signs that none has."""
    families: list[str] = []
    while signs and _installed():
        best = min(_installed(), key=lambda family: len(lacking("".join(signs), family)))
        if (left := lacking("".join(signs), best)) == signs:
            break
        families.append(best)
        signs = left
    return families, signs


@cache
def _installed() -> list[str]:
    """matplotlib's own list dates from its first use, and misses any font installed since."""
    manager, files = font_manager.fontManager, set(font_manager.findSystemFonts())
    for file in sorted(files - {font.fname for font in manager.ttflist}):
        with suppress(OSError, RuntimeError, NotImplementedError):  # such as a bitmap font
            manager.addfont(file)
    regular = (font for font in manager.ttflist if (font.weight, font.style) == (400, "normal"))
    names = {font.name for font in regular if font.fname in files}
    # Some systems have a font of boxes for every sign.
    return sorted(name for name in names if "lastresort" not in name.lower().replace(" ", ""))


@cache
def _signs(family: str) -> frozenset[int]:
    file = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return frozenset(font_manager.get_font(file).get_charmap())
