"""Whether two pictures are one, but for a mirroring, a quarter turn, a resizing or a re-saving."""

import numpy as np
from PIL import Image

from fscil_ray.data.images.decoding import Decoded

SKETCH_SIDE = 16
LEAST_SIDE, MOST_SIDE = 8, 256  # of the pictures that are compared
# What saving again leaves, in grey levels. Distinct specimens differ by more.
MOST_ERROR, MOST_LOCAL_ERROR = 3.5, 16
ROUNDING_ERROR, ERROR_PER_DETAIL = 0.4, 0.11
LOCAL_ROUNDING_ERROR, LOCAL_PER_ERROR = 4, 12
MOST_COLOUR_ERROR, COLOUR_SIDE = 12, 4
SIDE_ERROR = 1.5  # pixels that the rounding of a resized picture's sides may account for
LEAST_RESIZING = 4  # pixels; sizes that differ by less are those of two cut-outs


def sketch_of(picture: Image.Image) -> np.ndarray:
    """A tiny grey square that rules most pairs of pictures out."""
    return _grey(picture, (SKETCH_SIDE, SKETCH_SIDE))


def may_be_copies(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Says of each pair of sketches, (pairs, side, side), whether to compare its pictures."""
    first, second = first.astype(np.float32), second.astype(np.float32)
    turns = np.stack([*_mirrorings(second), *_mirrorings(second.swapaxes(1, 2))], 1)
    best = np.einsum("pyx,ptyx->pt", first, turns).argmax(1)
    return _differ_by_noise(first, _exposed_like(turns[np.arange(len(best)), best], first))


def are_copies(first: Decoded, second: Decoded) -> bool:
    """Compares at half the size, where compression has left little trace and a specimen much."""
    small, large = sorted((first.picture, second.picture), key=lambda p: p.width * p.height)
    scale = min(0.5, MOST_SIDE / max(small.size))
    width, height = (max(LEAST_SIDE, round(side * scale)) for side in small.size)
    ours = _grey(small, (width, height)).astype(np.float32)
    is_rescaled = first.is_deep or second.is_deep
    for turned in (large, large.transpose(Image.Transpose.TRANSPOSE)):
        if not _shapes_agree(small.size, turned.size):
            continue
        theirs = np.stack(_mirrorings(_grey(turned, (width, height)))).astype(np.float32)
        fits = _differ_by_noise(ours, _exposed_like(theirs, ours) if is_rescaled else theirs)
        if fits.any() and (fits & _colours_agree(small, turned)).any():
            return True
    return False


def _grey(picture: Image.Image, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(picture.resize(size, Image.Resampling.BILINEAR).convert("L"))


def _mirrorings(pixels: np.ndarray) -> list[np.ndarray]:
    """Of (..., height, width). With those of its transpose, they are all eight symmetries."""
    return [pixels, pixels[..., ::-1], pixels[..., ::-1, :], pixels[..., ::-1, ::-1]]


def _shapes_agree(small: tuple[int, int], large: tuple[int, int]) -> bool:
    """Whether the one size may come from resizing the other."""
    if all(abs(ours - theirs) < LEAST_RESIZING for ours, theirs in zip(small, large, strict=True)):
        return small == large
    if small[0] == small[1] or large[0] == large[1]:  # a square may be any picture, stretched
        return True
    return abs(small[0] * large[1] - small[1] * large[0]) <= SIDE_ERROR * max(large)


def _exposed_like(pixels: np.ndarray, model: np.ndarray) -> np.ndarray:
    """The pixels with the model's brightness and contrast."""
    centred = pixels - pixels.mean((-2, -1), keepdims=True)
    gain = model.std((-2, -1), keepdims=True) / (centred.std((-2, -1), keepdims=True) + 1e-6)
    return centred * gain + model.mean((-2, -1), keepdims=True)


def _differ_by_noise(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether the difference is slight for the detail, and nowhere stands out as a specimen."""
    differences = np.abs(first - second)
    error, local_error = _size(differences), differences.max((-2, -1))
    detail = np.minimum(_detail(first), _detail(second))
    allowed = np.minimum(MOST_ERROR, ROUNDING_ERROR + ERROR_PER_DETAIL * detail)
    locally = np.minimum(MOST_LOCAL_ERROR, LOCAL_ROUNDING_ERROR + LOCAL_PER_ERROR * error)
    # Blank pictures have no detail to be told by, and so are never copies.
    return (error <= allowed) & (error < detail) & (local_error <= locally)


def _detail(pixels: np.ndarray) -> np.ndarray:
    """How much neighbouring pixels differ."""
    return np.hypot(_size(np.diff(pixels, axis=-1)), _size(np.diff(pixels, axis=-2)))


def _size(values: np.ndarray) -> np.ndarray:
    """The root mean square of each picture."""
    return np.sqrt(np.square(values).mean((-2, -1)))


def _colours_agree(first: Image.Image, second: Image.Image) -> np.ndarray:
    """For each mirroring of the second. A grey picture may be a copy of any colour."""
    if "L" in (first.mode, second.mode):
        return np.array(True)

    def tints(picture: Image.Image) -> np.ndarray:
        coarse = picture.resize((COLOUR_SIDE, COLOUR_SIDE), Image.Resampling.BILINEAR)
        return np.asarray(coarse.convert("RGB").convert("YCbCr"), int).transpose(2, 0, 1)[1:]

    errors = np.abs(np.stack(_mirrorings(tints(second))) - tints(first)).max((1, 2, 3))
    return errors <= MOST_COLOUR_ERROR
