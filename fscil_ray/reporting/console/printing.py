"""Results on stdout. Names from users' files stay text, never markup."""

from collections.abc import Iterable

from rich.console import Console, RenderableType

from fscil_ray.common.messages import printable

PIPED_WIDTH = 200


def show(parts: Iterable[RenderableType]) -> None:
    """Prints tables and lines of text."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    for part in parts:
        part = printable(part) if isinstance(part, str) else part
        console.print(part, soft_wrap=isinstance(part, str))
