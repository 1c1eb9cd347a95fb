"""Small JPEG pictures, for the review page and for a model's examples of each class."""

from io import BytesIO

import numpy as np
from PIL import Image

THUMBNAIL_SIZE = 128
EXAMPLES_PER_CLASS = 4

Thumbnails = dict[str, bytes]  # by the digest of the image


def as_jpeg(pixels: np.ndarray) -> bytes:
    """Encodes (H, W, 3) uint8 pixels, shrunk to a thumbnail if they are larger."""
    picture, file = Image.fromarray(pixels), BytesIO()
    picture.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    picture.save(file, "JPEG", quality=80)
    return file.getvalue()
