import pytest

from fscil_ray.distributed.runtime import ray_runtime


@pytest.fixture(scope="module")
def ray_started():
    """One local Ray for a module's tests, started as the product starts it."""
    with ray_runtime():
        yield
