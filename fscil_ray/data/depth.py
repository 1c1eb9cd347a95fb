"""Brings deep images down to 8 bits. Pillow would clip them to white, or blacken them."""

import numpy as np

USUAL_BITS = (8, 12, 16)
OVERSHOOT = 0.1  # of the range: what filters and interpolation leave in a float image
LEAST_BRIGHTEST = 16  # a float image whose brightest pixel is from 1.1 to this has no clear range


def white_of(values: np.ndarray, declared_bits: int | None = None) -> int:
    """The value that stands for white. Few cameras say how many of a file's 16 bits they fill."""
    lowest, highest = values.min().item(), values.max().item()
    declared = [declared_bits] if declared_bits and declared_bits < 16 else []
    whites = [2**bits - 1 for bits in (*declared, *USUAL_BITS)]
    if is_float := values.dtype.kind == "f":
        is_clear = not 1 + OVERSHOOT < highest < LEAST_BRIGHTEST
        whites = [w for w in (1, *whites) if is_clear and highest <= w * (1 + OVERSHOOT)]
    elif not declared and highest < 4096 and highest and not (values % 257).any():
        whites = [65535]  # a dark image that was widened from 8 bits
    else:
        whites = [white for white in whites if highest <= white]
    if not whites or not lowest >= -OVERSHOOT * whites[0] * is_float:
        raise ValueError(
            f"its values run from {lowest:g} to {highest:g}, which says nothing sure about black "
            "and white; save it with 8 or 16 bits, or as floats from 0 to 1"
        )
    return whites[0]


def to_8_bits(values: np.ndarray, white: int) -> np.ndarray:
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
