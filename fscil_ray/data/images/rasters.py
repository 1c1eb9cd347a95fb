"""Arrays of any sample type and channels, and the 8-bit pictures that show them."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from fscil_ray.config.schema import Reading
from fscil_ray.data.images import depth
from fscil_ray.data.images.margins import inner_box

CHANNELS = "channels"  # in place of a Pillow mode: a microscope's, which are no colours
MOST_PIXELS = 250_000_000
TOO_LARGE = f"it has over {MOST_PIXELS // 10**6} megapixels, which is the limit; crop or shrink it"


@dataclass(frozen=True)
class Raster:
    values: np.ndarray  # (height, width, channels)
    mode: str  # L, LA, RGB, RGBA, CMYK or CHANNELS
    profile: bytes | None = None
    orientation: int | None = None  # EXIF's
    declared_bits: int | None = None
    zero_is_white: bool = False

    @property
    def is_deep(self) -> bool:
        return self.values.dtype != np.uint8

    def picture(self, reading: Reading) -> Image.Image:
        """The upright picture. The margin has no say in what is black and white."""
        pixels = depth.finite_and_real(_upright(self.values, self.orientation or 1))
        height, width, _ = pixels.shape
        if self.is_deep:
            left, top, right, bottom = inner_box(pixels, reading.margin)
            limits = self._limits(pixels[top:bottom, left:right], reading)
            pixels = np.dstack([depth.to_8_bits(pixels[..., n], of) for n, of in enumerate(limits)])
        if self.zero_is_white:
            pixels = ~pixels
        if self.mode == CHANNELS:
            return as_colours(pixels)
        return Image.frombytes(self.mode, (width, height), pixels.tobytes())

    def _limits(self, values: np.ndarray, reading: Reading) -> list[depth.Limits]:
        """Black and white for each channel."""
        if self.mode == CHANNELS:
            return depth.limits_of_channels(values, reading.range)
        if self.mode == "CMYK":
            return [depth.full_limits(values)] * 4
        colours = len(self.mode.removesuffix("A"))
        limits = depth.limits_of(values[..., :colours], reading.range, self.declared_bits)
        alpha = [depth.full_limits(values[..., -1])] if self.mode.endswith("A") else []
        return [limits] * colours + alpha


def chosen_channels(values: np.ndarray, numbers: tuple[int, ...]) -> np.ndarray:
    """Those of `data.channels`, which counts from 1."""
    if max(numbers) > (count := values.shape[-1]):
        raise ValueError(f"data.channels asks for channel {max(numbers)}, and it has {count}")
    return values[..., [number - 1 for number in numbers]]


def as_colours(channels: np.ndarray) -> Image.Image:
    """One 8-bit channel as grey, and two or three as red, green and blue."""
    if (count := channels.shape[-1]) == 1:
        return Image.fromarray(channels[..., 0])
    return Image.fromarray(np.pad(channels, [(0, 0), (0, 0), (0, 3 - count)]))


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values
