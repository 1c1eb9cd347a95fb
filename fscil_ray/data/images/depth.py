"""Brings deep images down to 8 bits. Pillow would clip them to white, or blacken them."""

from typing import NamedTuple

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

# A stray pixel lies this many grey levels beyond all its neighbours. Unless it is also off the
# scale, it lies further from them than their spread times this.
STRAY_GAP, OFF_SCALE, STRAY_SPREADS = 50, 12, 2
NEIGHBOURS = [(y, x) for y in range(3) for x in range(3) if (y, x) != (1, 1)]


class Limits(NamedTuple):
    black: float
    white: float
    mends_strays: bool = False


def limits_of(values: np.ndarray, rule: ValueRange | None, declared_bits: int | None) -> Limits:
    """Black and white for a picture of shape (height, width, colours)."""
    if isinstance(rule, tuple):
        return Limits(*rule)
    medians = _block_medians(values)
    if _is_widened(medians):
        return Limits(0, 65535)
    darkest, brightest = _levels(values, medians)
    if rule == "bits" and (white := _usual_white(values.dtype, brightest, declared_bits)):
        return Limits(0, white)
    if darkest == brightest:  # so the stray pixels are all that there is to see
        black, white = values.min().item(), values.max().item()
        return Limits(black, white) if black < white else Limits(0, max(white, 1))
    if darkest > 0:
        darkest *= float(np.interp(darkest / brightest, (WIDE_BAND, NARROW_BAND), (0, 1)))
    return Limits(darkest, brightest, mends_strays=True)


def limits_of_channels(values: np.ndarray, rule: ValueRange | None) -> list[Limits]:
    """Black and white for each of a microscope's channels, which are exposed one by one."""
    limits = [limits_of(values[..., [n]], rule, None) for n in range(values.shape[-1])]
    least_span = max(own.white - own.black for own in limits) / MOST_CHANNEL_GAIN
    return [own._replace(white=max(own.white, own.black + least_span)) for own in limits]


def full_limits(values: np.ndarray) -> Limits:
    """Returns the whole range of a type, for ink and transparency, which no exposure changes."""
    highest = values.max().item()
    return Limits(0, _usual_white(values.dtype, highest, None) or highest)


def to_8_bits(values: np.ndarray, limits: Limits) -> np.ndarray:
    """One channel, (height, width)."""
    scaled = np.subtract(values, limits.black, dtype=np.result_type(values.dtype, np.float32))
    scaled *= 255 / (limits.white - limits.black)
    if limits.mends_strays:
        _mend_strays(scaled)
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


def _mend_strays(levels: np.ndarray) -> None:
    """Gives each hot or dead pixel the median of its neighbours."""
    padded = np.pad(levels, 1, mode="reflect")
    rows, columns = np.nonzero(np.abs(levels - padded[1:-1, 2:]) > STRAY_GAP)  # the only suspects
    own = levels[rows, columns]
    around = np.stack([padded[rows + y, columns + x] for y, x in NEIGHBOURS])
    gaps = np.maximum(own - around.max(0), around.min(0) - own)
    is_off_scale = (own < -OFF_SCALE) | (own > 255 + OFF_SCALE)
    is_stray = (gaps > STRAY_GAP) & (is_off_scale | (gaps > STRAY_SPREADS * np.ptp(around, axis=0)))
    if 0 < is_stray.sum() <= MOST_STRAY_SHARE * levels.size:
        levels[rows[is_stray], columns[is_stray]] = np.median(around[:, is_stray], axis=0)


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


def _levels(values: np.ndarray, medians: np.ndarray) -> tuple[float, float]:
    """The darkest and the brightest level, apart from stray pixels."""
    step = int((values.size / SAMPLED_VALUES) ** 0.5) + 1
    shares = MOST_STRAY_SHARE, 1 - MOST_STRAY_SHARE
    low, high = np.quantile(values[::step, ::step].astype(float), shares, method="nearest")
    return float(min(low, medians.min())), float(max(high, medians.max()))


def _usual_white(kind: np.dtype, brightest: float, declared_bits: int | None) -> int | None:
    """The first that holds the picture: of the declared bits, then of 8, 12 and 16 bits."""
    whites = list(USUAL_WHITES)
    if declared_bits and declared_bits < 16:
        whites.insert(0, 2**declared_bits - 1)
    if kind.kind == "f":
        whites.insert(0, 1)
    return next((white for white in whites if brightest <= white * OVERSHOOT), None)
