import os

import pytest

from fscil_ray.cache import Cache
from fscil_ray.data.generated import generate_microorganisms

os.environ["HF_HUB_OFFLINE"] = "1"  # no test downloads anything


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    return Cache.open()


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """8 classes x 24 generated images. Tests that alter them work on a copy."""
    return generate_microorganisms(tmp_path_factory.mktemp("data") / "images", 8, 24)
