"""The one image reader: a file becomes the square RGB picture that a model sees."""

from dataclasses import replace

import numpy as np
from PIL import Image

from fscil_ray.config.schema import AS_STORED, Reading, Resize
from fscil_ray.data.images.decoding import Decoded, Source, decode
from fscil_ray.data.images.margins import inner_box

# Parts of the cache keys. Raise one when the same file gives other pixels.
READER_VERSION = 2
DEPTH_VERSION = 1  # for deep images alone
LEAST_DRAFT = 512
CENTRE_CROP_SHARE, TRIM_SHARE = 224 / 256, 84 / 92
CUTTING = ("crop", "trim")  # the rules that lose some of the picture


def reason_for(error: Exception) -> str:
    """Decoders raise errors of many kinds on damaged files."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def read_square(
    source: Source, size: int, resize: Resize, reading: Reading = AS_STORED
) -> np.ndarray:
    """Returns (size, size, 3) uint8."""
    return square(without_margin(decode_for(source, size, reading), reading), size, resize)


def decode_for(source: Source, size: int, reading: Reading) -> Decoded:
    """Decodes a picture with enough pixels for a square of this size."""
    return decode(source, max(2 * size, LEAST_DRAFT), reading)


def without_margin(decoded: Decoded, reading: Reading) -> Decoded:
    """Cuts off the margin that the settings name."""
    if not reading.margin:
        return decoded
    box = inner_box(np.asarray(decoded.picture), reading.margin)
    return replace(decoded, picture=decoded.picture.crop(box))


def square(decoded: Decoded, size: int, resize: Resize) -> np.ndarray:
    """Makes a picture square at this size, by the given rule."""
    width, height = decoded.picture.size
    fitted, box = (size, size), None
    if resize in CUTTING:
        across = down = min(width, height) * CENTRE_CROP_SHARE / 2
        if resize == "trim":
            across, down = width * TRIM_SHARE / 2, height * TRIM_SHARE / 2
        box = (width / 2 - across, height / 2 - down, width / 2 + across, height / 2 + down)
    elif resize == "pad":
        scale = size / max(width, height)
        fitted = (max(1, round(width * scale)), max(1, round(height * scale)))
    resized = decoded.picture.resize(fitted, Image.Resampling.BILINEAR, box)
    pixels = np.asarray(decoded.in_srgb(resized))
    return pixels if fitted == (size, size) else _pad(pixels, size)


def _pad(pixels: np.ndarray, size: int) -> np.ndarray:
    """Pads with the border's median colour, so that the background simply continues."""
    height, width, _ = pixels.shape
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = np.full((size, size, 3), np.median(border, axis=0), dtype=np.uint8)
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = pixels
    return square
