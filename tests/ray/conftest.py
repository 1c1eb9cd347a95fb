import numpy as np
import pytest
from PIL import Image

from fscil_ray.distributed.runtime import ray_runtime


@pytest.fixture(scope="module")
def ray_started():
    """One local Ray for a module's tests, started as the product starts it."""
    with ray_runtime():
        yield


@pytest.fixture(scope="session")
def noise(tmp_path_factory):
    root, chance = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for label in range(68):
        (root / str(label)).mkdir()
        for number in range(6):
            pixels = chance.integers(0, 256, (8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / f"{label}/{number}.png")
    return root
