"""A file's content as the picture that a viewer shows, whatever its extension says."""

import re
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from fscil_ray.data.depth import to_8_bits, white_of

# Naming the formats keeps Pillow from handing a disguised EPS file to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
# Bytes 4 to 12 of a HEIC file. Some AVIF files start with the last two as well.
HEIF_BRANDS = re.compile(rb"ftyp(hei[cxms]|hev[cxms]|mif1|msf1)")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_PIXELS = 250_000_000
ORIENTATION = ExifTags.Base.Orientation
DEEP_TIFF_MODES = {  # by colour model and samples a pixel
    ("MINISBLACK", 1): "L",
    ("MINISWHITE", 1): "L",
    ("MINISBLACK", 2): "LA",
    ("RGB", 3): "RGB",
    ("RGB", 4): "RGBA",
    ("SEPARATED", 4): "CMYK",
}
SEVERAL = "it holds several images, as a stack or an animation; save the one to use on its own"
TOO_LARGE = f"it has over {MOST_PIXELS // 10**6} megapixels, which is the limit; crop or shrink it"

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

    def in_srgb(self, resized: Image.Image) -> Image.Image:
        """Takes the picture after resizing, where the conversion costs next to nothing."""
        transform = _to_srgb(self.profile, resized.mode) if self.profile else None
        return transform.apply(resized) if transform else resized.convert("RGB")


def decode(source: Source, least_side: int) -> Decoded:
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        if not (start := file.read(12)):
            raise ValueError("the file is empty")
        file.seek(0)
        if start[:4] in TIFF_STARTS and (deep := _deep_tiff(file)):
            return deep
        try:
            return _by_pillow(
                _opened(file, is_heif=bool(HEIF_BRANDS.match(start, 4))), file, least_side
            )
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
    _decoder("pillow_heif", "HEIC").register_heif_opener(thumbnails=False)
    return Image.open(file, formats=["HEIF"])


def _decoder(module: str, kind: str) -> Any:
    """Imported only when a file needs it, so that a machine without it can read all the others."""
    try:
        return import_module(module)
    except ImportError:
        package = module.replace("_", "-")
        raise ValueError(f"reading {kind} needs one more package: pip install {package}") from None


def _by_pillow(stored: ImageFile, file: BinaryIO, least_side: int) -> Decoded:
    size, kind, profile = stored.size, str(stored.format), stored.info.get("icc_profile")
    if size[0] * size[1] > MOST_PIXELS:
        raise ValueError(TOO_LARGE)
    # The further images of a phone's JPEG or HEIC are previews and depth maps.
    if kind in ("GIF", "PNG", "WEBP", "AVIF") and getattr(stored, "is_animated", False):
        raise ValueError(SEVERAL)
    stored.draft(None, (least_side, least_side))  # a JPEG decodes far faster at a reduced size
    if kind == "PNG" and stored.tile[0].args in ("LA;16B", "RGB;16B", "RGBA;16B"):
        file.seek(0)  # Pillow would keep each value's high byte alone
        values = _decoder("imagecodecs", "a 16-bit colour PNG").png_decode(file.read())
        mode = {2: "LA", 3: "RGB", 4: "RGBA"}[values.shape[-1]]
        return _from_deep(values, mode, kind, profile, stored.getexif().get(ORIENTATION))
    if stored.mode.startswith(("I", "F")):
        orientation = stored.getexif().get(ORIENTATION)
        return _from_deep(np.asarray(stored), "L", kind, profile, orientation)
    return Decoded(_as_shown(stored), profile, size, f"{kind} {stored.mode}")


def _deep_tiff(file: BinaryIO) -> Decoded | None:
    """None for a single image of up to 8 bits, which Pillow reads well."""
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(file, name="image", is_ome=False) as tiff:
        page: Any = tiff.pages.first
        if page.is_reduced:
            raise ValueError("it starts with a preview, as a camera's raw file does; export it")
        area = page.imagewidth * page.imagelength
        for later in (each.aspage() for each in islice(tiff.pages, 1, 8)):
            is_preview = later.is_reduced or 4 * later.imagewidth * later.imagelength <= area
            if not (is_preview or later.is_mask):
                raise ValueError(SEVERAL)
        if page.imagedepth > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1:
            raise ValueError(SEVERAL)
        if area > MOST_PIXELS:
            raise ValueError(TOO_LARGE)
        if page.dtype is not None and page.dtype.itemsize == 1:
            return None
        colours = PHOTOMETRIC(page.photometric).name
        if not (mode := DEEP_TIFF_MODES.get((colours, page.samplesperpixel))):
            raise ValueError(f"it has {page.samplesperpixel} {colours} channels; save it as RGB")
        if mode.endswith("A") and not any(page.extrasamples):
            raise ValueError("it has a further channel that is not transparency; save it as RGB")
        values = np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray()
        profile, orientation = page.iccprofile, page.tags.valueof(ORIENTATION)
        inverted = colours == "MINISWHITE"
        return _from_deep(values, mode, "TIFF", profile, orientation, _bits(page), inverted)


def _bits(page: Any) -> int:
    """How many the file says that it uses: in OME's metadata, or as its greatest possible value."""
    if significant := re.search(r'SignificantBits="(\d+)"', page.description):
        return int(significant[1])
    greatest = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return greatest.bit_length() if greatest + 1 in (2**10, 2**12, 2**14) else page.bitspersample


def _from_deep(
    values: np.ndarray,
    mode: str,
    kind: str,
    profile: bytes | None,
    orientation: int | None,
    bits: int | None = None,
    inverted: bool = False,
) -> Decoded:
    colours, *alpha = np.split(values, [-1], -1) if mode.endswith("A") else [values]
    white = white_of(colours, bits)
    parts = [to_8_bits(colours, white), *(to_8_bits(part, white_of(part)) for part in alpha)]
    pixels, size = np.concatenate(parts, -1), (values.shape[1], values.shape[0])
    picture = Image.frombytes(mode, size, (~pixels if inverted else pixels).tobytes())
    picture.getexif()[ORIENTATION] = int(orientation or 1)
    described = f"{kind} {mode}, {values.dtype.name} with white at {white}"
    return Decoded(_as_shown(picture), profile, size, described)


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
