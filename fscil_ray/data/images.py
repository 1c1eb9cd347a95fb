"""The one image reader: a file becomes the square RGB picture that a model sees."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fscil_ray.config.schema import Resize

READER_VERSION = 2  # part of the cache keys: raise it when the same file gives other pixels
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
LEAST_DRAFT = 512
CENTRE_CROP_SHARE = 224 / 256
RESIZE_RULES = {  # for those who use an exported model; the filter is Pillow's BILINEAR
    "pad": "Resize bilinearly, with antialiasing, until the longer side is `size`. Centre the "
    "result on a square of the median colour of its border.",
    "stretch": "Resize bilinearly, with antialiasing, to `size` x `size`.",
    "crop": "Take the central square of 87.5% of the shorter side, and resize it bilinearly, with "
    "antialiasing, to `size`.",
}


def read_or_explain(path: Path | BinaryIO, size: int, resize: Resize) -> np.ndarray | str:
    """The picture, or why there is none."""
    try:
        return read_square(path, size, resize)
    except UnidentifiedImageError:
        return f"not an image in any of the formats {', '.join(FORMATS)}"
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        return getattr(error, "strerror", None) or str(error) or type(error).__name__


def read_square(path: Path | BinaryIO, size: int, resize: Resize) -> np.ndarray:
    """Returns (size, size, 3) uint8."""
    # Naming the formats keeps Pillow from handing a disguised EPS file to Ghostscript.
    with Image.open(path, formats=FORMATS) as stored:
        if stored.format == "TIFF" and getattr(stored, "n_frames", 1) > 1:
            raise ValueError("it is a stack of several images; save the one to use on its own")
        # A large JPEG decodes several times faster at a half to an eighth of its size.
        stored.draft(None, (max(2 * size, LEAST_DRAFT),) * 2)
        picture = _to_rgb(ImageOps.exif_transpose(stored))
    width, height = picture.size
    box = None
    if resize == "crop":
        half = min(width, height) * CENTRE_CROP_SHARE / 2
        box = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half)
    elif resize == "pad":
        scale = size / max(width, height)
        fitted = (max(1, round(width * scale)), max(1, round(height * scale)))
        return _pad(np.asarray(picture.resize(fitted, Image.Resampling.BILINEAR)), size)
    return np.asarray(picture.resize((size, size), Image.Resampling.BILINEAR, box))


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I") or picture.mode == "F":
        picture = Image.fromarray(_to_8_bits(np.asarray(picture)))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """Pillow's own conversion would clip deep images to white."""
    whites = (1, 255, 4095, 65535) if values.dtype.kind == "f" else (255, 4095, 65535)
    lowest, highest = values.min(), values.max()
    if not 0 <= lowest <= highest <= whites[-1]:
        raise ValueError(f"its values run from {lowest} to {highest}; save it with 8 or 16 bits")
    white = next(white for white in whites if highest <= white)
    return np.rint(values * (255 / white)).astype(np.uint8)


def _pad(pixels: np.ndarray, size: int) -> np.ndarray:
    """Pads with the border's median colour, so that the background simply continues."""
    height, width, _ = pixels.shape
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = np.full((size, size, 3), np.median(border, axis=0), dtype=np.uint8)
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = pixels
    return square
