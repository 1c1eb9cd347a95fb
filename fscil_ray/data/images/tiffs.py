"""TIFF files that Pillow reads badly: deep ones, and those with several channels or planes."""

import re
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags

from fscil_ray.data.images.rasters import CHANNELS, MOST_PIXELS, TOO_LARGE, Raster, chosen_channels

MODES = {  # by colour model and samples a pixel
    ("MINISBLACK", 1): "L",
    ("MINISWHITE", 1): "L",
    ("PALETTE", 1): "L",
    ("MINISBLACK", 2): "LA",
    ("RGB", 3): "RGB",
    ("RGB", 4): "RGBA",
    ("SEPARATED", 4): "CMYK",
}
GREYS, RAW = ("MINISBLACK", "MINISWHITE", "PALETTE"), ("CFA", "LINEAR_RAW")
MOST_VALUES = 4 * MOST_PIXELS
ALONE = "save the one to use on its own"


def read_tiff(file: BinaryIO, channels: tuple[int, ...] | None) -> Raster | None:
    """The file's one picture. None for an ordinary one of up to 8 bits, which Pillow reads well."""
    from tifffile import PHOTOMETRIC, TiffFile

    # OME's metadata can name other files, which tifffile would open.
    with TiffFile(file, name="image", is_ome=False, is_mmstack=False, is_ndtiff=False) as tiff:
        page: Any = tiff.pages.first
        colours, area = PHOTOMETRIC(page.photometric).name, page.imagewidth * page.imagelength
        if page.is_reduced or colours in RAW:
            raise ValueError("it is a camera's raw file, or starts with a preview; export it")
        if area > MOST_PIXELS:
            raise ValueError(TOO_LARGE)
        series = _only_series(tiff, area)
        if series.size > MOST_VALUES:
            raise ValueError(f"its planes have over {MOST_VALUES:,} values, the limit; {ALONE}")
        planes, samples = series.size // area, page.samplesperpixel
        is_one_page = planes == samples
        mode = MODES.get((colours, samples)) if is_one_page else None
        if mode in ("LA", "RGBA") and not any(page.extrasamples):
            mode = None  # the last sample is a further channel, and not transparency
        is_shallow = page.dtype in (np.uint8, np.bool_)
        if mode == "RGBA" and page.axes[0] == "S" and not is_shallow:
            mode = None  # tifffile calls any four planes so, unless it is told otherwise
        if is_one_page and is_shallow and (mode or colours not in GREYS):
            return None
        if not (mode or channels or _is_composite(series, page, colours)):
            raise ValueError(_several(series, planes))

        order = [series.axes.index(axis) for axis in "YX"]
        values = np.moveaxis(series.asarray(), order, (0, 1))
        values = values.reshape(*values.shape[:2], planes)
        if channels and planes > 1:
            values, mode = chosen_channels(values, channels), None
        return Raster(
            values,
            mode or CHANNELS,
            page.iccprofile if mode else None,
            page.tags.valueof(ExifTags.Base.Orientation),
            _declared_bits(page),
            zero_is_white=colours == "MINISWHITE",
        )


def _only_series(tiff: Any, area: int) -> Any:
    """The planes of the picture, without its previews and masks."""
    first, *others = tiff.series
    for page in (series.keyframe for series in others):
        is_preview = page.is_reduced or 4 * page.imagewidth * page.imagelength <= area
        if not (is_preview or page.is_mask):
            raise ValueError(f"it holds several images that are not one stack; {ALONE}")
    return first


def _is_composite(series: Any, page: Any, colours: str) -> bool:
    """Whether the file says that its planes are two or three channels of one picture."""
    further = {axis: size for axis, size in _shape(series).items() if axis not in "YX"}
    if colours not in GREYS or list(further.values()) not in ([2], [3]):
        return False
    [(axis, size)] = further.items()
    return axis in "CS" or f'SizeC="{size}"' in page.description


def _shape(series: Any) -> dict[str, int]:
    pairs = zip(series.axes, series.shape, strict=True)
    return {axis: size for axis, size in pairs if size > 1 or axis in "YX"}


def _several(series: Any, planes: int) -> str:
    shape = " x ".join(map(str, series.shape))
    return (
        f"it holds several images or channels, with the shape {shape} ({series.axes}); choose up "
        f"to three of its {planes} planes, as in --set data.channels=1 or data.channels=[1,2]"
    )


def _declared_bits(page: Any) -> int:
    """How many the file says that it uses: in OME's metadata, or as its greatest possible value."""
    if significant := re.search(r'SignificantBits="(\d+)"', page.description):
        return int(significant[1])
    greatest = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return greatest.bit_length() if greatest + 1 in (2**10, 2**12, 2**14) else page.bitspersample
