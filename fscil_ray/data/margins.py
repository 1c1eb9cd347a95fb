"""The part of a picture that `data.margin` leaves."""

from fscil_ray.config.schema import Margin

Box = tuple[int, int, int, int]  # left, top, right, bottom


def inner_box(size: tuple[int, int], margin: Margin | None) -> Box:
    """The box inside the margin of an upright picture of this width and height."""
    width, height = size
    left, right = (_pixels(margin, edge, width) for edge in ("left", "right"))
    top, bottom = (_pixels(margin, edge, height) for edge in ("top", "bottom"))
    if left + right >= width or top + bottom >= height:
        raise ValueError(f"data.margin leaves nothing of its {width} x {height} pixels")
    return left, top, width - right, height - bottom


def _pixels(margin: Margin | None, edge: str, length: int) -> int:
    amount = (margin or {}).get(edge, 0)
    return amount if isinstance(amount, int) else round(length * float(amount[:-1]) / 100)
