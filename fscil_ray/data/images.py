"""The one image reader: a file becomes the square RGB picture that a model sees."""

import numpy as np
from PIL import Image

from fscil_ray.config.schema import Resize
from fscil_ray.data.decoding import Decoded, Source, decode

READER_VERSION = 2  # part of the cache keys: raise it when the same file gives other pixels
LEAST_DRAFT = 512
CENTRE_CROP_SHARE, TRIM_SHARE = 224 / 256, 84 / 92
CUTTING = ("crop", "trim")  # the rules that lose some of the picture
RESIZE_RULES = {  # for those who use an exported model; the filter is Pillow's BILINEAR
    "pad": "Resize bilinearly, with antialiasing, until the longer side is `size`. Centre the "
    "result on a square of the median colour of its border.",
    "stretch": "Resize bilinearly, with antialiasing, to `size` x `size`.",
    "crop": "Take the central square of 87.5% of the shorter side, and resize it bilinearly, with "
    "antialiasing, to `size`.",
    "trim": "Take the central 84/92 of the width and of the height, and resize that bilinearly, "
    "with antialiasing, to `size` x `size`.",
}


def read_or_explain(source: Source, size: int, resize: Resize) -> np.ndarray | str:
    """The picture, or why there is none."""
    try:
        return read_square(source, size, resize)
    except Exception as error:
        return reason_for(error)


def reason_for(error: Exception) -> str:
    """Decoders raise errors of many kinds on damaged files."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def read_square(source: Source, size: int, resize: Resize) -> np.ndarray:
    """Returns (size, size, 3) uint8."""
    return square(decode_for(source, size), size, resize)


def decode_for(source: Source, size: int) -> Decoded:
    """With enough pixels for a square of this size."""
    return decode(source, max(2 * size, LEAST_DRAFT))


def square(decoded: Decoded, size: int, resize: Resize) -> np.ndarray:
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
