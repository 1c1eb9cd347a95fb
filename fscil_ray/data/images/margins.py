"""The part of a picture that `data.margin` leaves."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fscil_ray.config.schema import Margin

# Differences from a footer's ground, as shares of the picture's range.
FAINT, BLANK, MARK = 0.05, 0.15, 0.4
LEAST_BAR = 10  # pixels in a row

Box = tuple[int, int, int, int]  # left, top, right, bottom


def inner_box(pixels: np.ndarray, margin: Margin | None) -> Box:
    """The box inside the margin of an upright picture, (height, width) or with colours."""
    height, width = pixels.shape[:2]
    left, right = (_length(margin, edge, width) for edge in ("left", "right"))
    top, bottom, footer = (_length(margin, edge, height) for edge in ("top", "bottom", "footer"))
    if 0 < footer < height and _has_footer(pixels, footer):
        bottom = max(bottom, footer)
    if left + right >= width or top + bottom >= height:
        raise ValueError(f"data.margin leaves nothing of its {width} x {height} pixels")
    return left, top, width - right, height - bottom


def _length(margin: Margin | None, edge: str, whole: int) -> int:
    amount = (margin or {}).get(edge, 0)
    return amount if isinstance(amount, int) else round(whole * float(amount[:-1]) / 100)


def _has_footer(pixels: np.ndarray, rows: int) -> bool:
    """Whether the last rows are a plain strip with a bar, below a blank row and the specimen."""
    grey = np.atleast_3d(pixels).mean(-1, dtype=np.float32)
    if grey.shape[1] < LEAST_BAR or not (span := np.ptp(grey)):
        return False
    contrast = np.abs(grey - np.median(grey[-rows:])) / span
    above, strip = contrast[:-rows], contrast[-rows:]
    blank_rows = np.flatnonzero(strip[: rows // 3 + 1].max(1) < BLANK)
    if not len(blank_rows) or above.max() < FAINT:
        return False
    # A bar has a sharp, level upper edge. Unlike a frame, it does not cross the whole picture.
    below = strip[blank_rows[0] :]
    edges = (below[2:] > MARK) & (below[:-2] < BLANK) & (below[2:].min(1, keepdims=True) < BLANK)
    return bool(len(edges) and sliding_window_view(edges, LEAST_BAR, axis=1).all(-1).any())
