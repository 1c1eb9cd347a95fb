"""Brings deep images down to 8 bits. Pillow would clip them to white, or blacken them."""

import numpy as np

from fscil_ray.config.schema import ValueRange

BLOCK = 3  # a block's median ignores a stray pixel, a clump of four and a hot column
MOST_STRAY_SHARE = 0.01  # any more pixels are content, such as thin threads
SAMPLED_VALUES = 250_000
WIDENING = 257  # turns an 8-bit value into a 16-bit one
# As the darkest level over the brightest goes from the one to the other, black rises to meet it.
WIDE_BAND, NARROW_BAND = 0.5, 0.75
MOST_CHANNEL_GAIN = 10  # over the widest channel, so that an empty one's noise stays dark
USUAL_WHITES = (255, 4095, 65535)
OVERSHOOT = 1.1

Limits = tuple[float, float]  # the values of black and of white


def limits_of(values: np.ndarray, rule: ValueRange | None, declared_bits: int | None) -> Limits:
    """Black and white for a picture of shape (height, width, colours)."""
    if isinstance(rule, tuple):
        return rule
    medians = _block_medians(values)
    if _is_widened(medians):
        return 0, 65535
    darkest, brightest = _levels(values, medians)
    if rule == "bits" and (white := _usual_white(values.dtype, brightest, declared_bits)):
        return 0, white
    if darkest == brightest:
        return 0, max(brightest, 1)
    if darkest <= 0:
        return darkest, brightest
    narrowness = np.interp(darkest / brightest, (WIDE_BAND, NARROW_BAND), (0, 1))
    return darkest * float(narrowness), brightest


def limits_of_channels(values: np.ndarray, rule: ValueRange | None) -> list[Limits]:
    """Black and white for each of a microscope's channels, which are exposed one by one."""
    limits = [limits_of(values[..., [n]], rule, None) for n in range(values.shape[-1])]
    least_span = max(white - black for black, white in limits) / MOST_CHANNEL_GAIN
    return [(black, max(white, black + least_span)) for black, white in limits]


def full_limits(values: np.ndarray) -> Limits:
    """For ink and transparency, which no exposure changes."""
    return 0, _usual_white(values.dtype, values.max().item(), None) or values.max().item()


def to_8_bits(values: np.ndarray, limits: Limits) -> np.ndarray:
    black, white = limits
    scaled = np.subtract(values, black, dtype=np.result_type(values.dtype, np.float32))
    scaled *= 255 / (white - black)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def finite_and_real(values: np.ndarray) -> np.ndarray:
    """Complex values become their magnitude, and NaN, which marks background, becomes black."""
    if values.dtype.kind == "c":
        values = np.abs(values)
    if values.dtype.kind != "f" or (is_finite := np.isfinite(values)).all():
        return values
    if not is_finite.any():
        raise ValueError("none of its values is a finite number")
    lowest, highest = values[is_finite].min(), values[is_finite].max()
    return np.nan_to_num(values, nan=min(lowest, 0), neginf=lowest, posinf=highest)


def _block_medians(values: np.ndarray) -> np.ndarray:
    rows, columns = values.shape[0] // BLOCK, values.shape[1] // BLOCK
    if not (rows and columns):
        return values
    blocks = values[: rows * BLOCK, : columns * BLOCK].reshape(rows, BLOCK, columns, BLOCK, -1)
    members = blocks.transpose(0, 2, 4, 1, 3).reshape(-1, BLOCK**2)
    return np.sort(members)[:, BLOCK**2 // 2]


def _is_widened(medians: np.ndarray) -> bool:
    """Whether these are an 8-bit picture's values, saved again with 16 bits."""
    return medians.dtype.name == "uint16" and bool(medians.any()) and not (medians % WIDENING).any()


def _levels(values: np.ndarray, medians: np.ndarray) -> Limits:
    """The darkest and the brightest level, apart from stray pixels."""
    step = int((values.size / SAMPLED_VALUES) ** 0.5) + 1
    shares = MOST_STRAY_SHARE, 1 - MOST_STRAY_SHARE
    low, high = np.quantile(values[::step, ::step].astype(float), shares, method="nearest")
    darkest, brightest = min(low, medians.min().item()), max(high, medians.max().item())
    if darkest == brightest:  # so the stray pixels are all that there is to see
        return values.min().item(), values.max().item()
    return float(darkest), float(brightest)


def _usual_white(kind: np.dtype, brightest: float, declared_bits: int | None) -> int | None:
    """The first that holds the picture: of the declared bits, then of 8, 12 and 16 bits."""
    whites = list(USUAL_WHITES)
    if declared_bits and declared_bits < 16:
        whites.insert(0, 2**declared_bits - 1)
    if kind.kind == "f":
        whites.insert(0, 1)
    return next((white for white in whites if brightest <= white * OVERSHOOT), None)
