"""A file's content as the picture that a viewer shows, whatever its extension says."""

import re
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from fscil_ray.config.schema import AS_STORED, Reading
from fscil_ray.data.images.libraries import library
from fscil_ray.data.images.rasters import (
    CHANNELS,
    MOST_PIXELS,
    TOO_LARGE,
    Raster,
    as_colours,
    chosen_channels,
)
from fscil_ray.data.images.tiffs import read_tiff

# Naming the formats keeps Pillow from handing a disguised EPS file to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
# Bytes 4 to 12 of a HEIC file. Some AVIF files start with the last two as well.
HEIF_BRANDS = re.compile(rb"ftyp(hei[cxms]|hev[cxms]|mif1|msf1)")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# The start of a JPEG 2000 code stream, up to the first colour's bits less one.
JPEG2000_BITS = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)
MODES_BY_CHANNELS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}

if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit would refuse a 200-megapixel phone's photos
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `decode` refuses

Source = Path | BinaryIO


@dataclass(frozen=True)
class Decoded:
    picture: Image.Image  # upright and opaque: L, RGB or CMYK, perhaps at a reduced size
    profile: bytes | None
    size: tuple[int, int]  # as stored
    kind: str
    is_deep: bool = False  # so its black and white were chosen

    def in_srgb(self, resized: Image.Image) -> Image.Image:
        """Takes the picture after resizing, where the conversion costs next to nothing."""
        transform = _to_srgb(self.profile, resized.mode) if self.profile else None
        return transform.apply(resized) if transform else resized.convert("RGB")


def decode(source: Source, least_side: int, reading: Reading = AS_STORED) -> Decoded:
    """The whole picture, with its margin still on."""
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        if not (start := file.read(12)):
            raise ValueError("the file is empty")
        file.seek(0)
        if start[:4] in TIFF_STARTS and (raster := read_tiff(file, reading.channels)):
            return _from_raster(raster, "TIFF", reading)
        try:
            stored = _opened(file, is_heif=bool(HEIF_BRANDS.match(start, 4)))
            return _by_pillow(stored, file, least_side, reading)
        except UnidentifiedImageError:
            formats = ", ".join([*FORMATS, "HEIC"])
            raise ValueError(f"not an image in any of the formats {formats}") from None
        except Image.DecompressionBombError:
            raise ValueError(TOO_LARGE) from None


def _opened(file: BinaryIO, is_heif: bool) -> ImageFile:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        if not is_heif:
            raise
    library("pillow_heif", "HEIC").register_heif_opener(thumbnails=False)
    return Image.open(file, formats=["HEIF"])


def _by_pillow(stored: ImageFile, file: BinaryIO, least_side: int, reading: Reading) -> Decoded:
    size, kind, profile = stored.size, str(stored.format), stored.info.get("icc_profile")
    if size[0] * size[1] > MOST_PIXELS:
        raise ValueError(TOO_LARGE)
    # The further images of a phone's JPEG or HEIC are previews and depth maps.
    if kind in ("GIF", "PNG", "WEBP", "AVIF") and getattr(stored, "is_animated", False):
        raise ValueError("it holds several images, as an animation; save one on its own")
    if not reading.margin:  # which counts the stored pixels
        stored.draft(None, (least_side, least_side))  # a JPEG decodes far faster at a reduced size
    if (values := _deep_values(stored, file)) is not None:
        mode = MODES_BY_CHANNELS[values.shape[-1]]
        raster = Raster(values, mode, profile, stored.getexif().get(ExifTags.Base.Orientation))
        if reading.channels and mode.startswith("RGB"):
            chosen = chosen_channels(values, reading.channels)
            raster = replace(raster, values=chosen, mode=CHANNELS, profile=None)
        return _from_raster(raster, kind, reading)
    picture = _as_shown(stored)
    if reading.channels and picture.mode != "L":
        picture, profile = as_colours(chosen_channels(np.asarray(picture), reading.channels)), None
    return Decoded(picture, profile, size, f"{kind} {stored.mode}")


def _deep_values(stored: ImageFile, file: BinaryIO) -> np.ndarray | None:
    """(height, width, channels), or None with up to 8 bits. Pillow keeps only 8 of a colour's."""
    if stored.mode.startswith(("I", "F")):
        return np.asarray(stored)[..., None]
    if stored.format not in ("PNG", "PPM", "JPEG2000"):
        return None
    tile: Any = stored.tile[0]
    file.seek(0)
    if tile.args in ("LA;16B", "RGB;16B", "RGBA;16B"):
        return library("imagecodecs", "a 16-bit colour PNG").png_decode(file.read())
    if tile.codec_name == "ppm" and tile.args[-1] > 255:
        shape = stored.height, stored.width, 3
        return np.frombuffer(file.read(), ">u2", np.prod(shape), tile.offset).reshape(shape)
    if stored.format == "JPEG2000":
        bits = JPEG2000_BITS.search(content := file.read())
        if bits and ord(bits[1]) % 128 >= 8:
            return library("imagecodecs", "a deep colour JPEG 2000").jpeg2k_decode(content)
    return None


def _from_raster(raster: Raster, kind: str, reading: Reading) -> Decoded:
    height, width, channels = raster.values.shape
    mode = f"{channels}-channel" if raster.mode == CHANNELS else raster.mode
    described = f"{kind} {mode}, {raster.values.dtype.name}"
    picture = _as_shown(raster.picture(reading))
    return Decoded(picture, raster.profile, (width, height), described, raster.is_deep)


def _as_shown(picture: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(picture, in_place=True)
    is_grey = picture.mode in ("1", "L", "LA")
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if picture.mode in ("L", "RGB", "CMYK"):
        return picture
    return picture.convert("L" if is_grey else "RGB")


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that viewers ignore as damaged or misplaced."""
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB"):
            # Without its cache, a transform is safe to share between threads.
            srgb, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
            return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=flags)
    return None
