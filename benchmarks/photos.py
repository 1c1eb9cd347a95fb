"""JPEG files of coloured blotches and grain, which cost as much to decode as photographs do."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

CUB_SIZE = (500, 375)


def photos(parent: Path, classes: int, each: int, size: tuple[int, int] = CUB_SIZE) -> Path:
    folder = parent / f"photos-{classes}-{each}-{size[0]}"
    grain = np.random.default_rng(0).integers(0, 24, (size[1], size[0], 3), dtype=np.uint8)

    def write_class(label: int) -> None:
        (folder / str(label)).mkdir(parents=True)
        chance = np.random.default_rng(label)
        for number in range(each):
            blotches = Image.fromarray(chance.integers(0, 232, (6, 8, 3), dtype=np.uint8))
            pixels = np.asarray(blotches.resize(size, Image.Resampling.BILINEAR)) + grain
            Image.fromarray(pixels).save(folder / f"{label}/{number}.jpg", quality=90)

    if not folder.exists():
        with ThreadPoolExecutor() as threads:
            list(threads.map(write_class, range(classes)))
    return folder
