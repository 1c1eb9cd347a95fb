import logging
import os
import uuid
from contextlib import ExitStack
from unittest.mock import patch
from urllib.parse import urlencode

# Read when torch is imported. Idle threads would spin on the cores of the tests that run beside.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import ONNX Runtime themselves

import numpy as np
import pytest
from PIL import Image
from pyarrow.fs import S3FileSystem

from fscil_ray.data.generated import generate_microorganisms
from fscil_ray.methods.registry import METHODS
from fscil_ray.plugins.own_parts import AUGMENTATIONS, BACKBONES, MODULES
from fscil_ray.storage.cache.cache_folder import Cache

os.environ["HF_HUB_OFFLINE"] = "1"  # no test downloads anything
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # nor asks a cloud where it is running


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    return Cache.open()


@pytest.fixture(autouse=True)
def forgotten_plugins():
    """Whatever a test registers is gone afterwards."""
    with ExitStack() as stack:
        for registered in (METHODS, BACKBONES, AUGMENTATIONS, MODULES):
            stack.enter_context(patch.dict(registered))
        yield


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """8 classes x 24 generated images. Tests that alter them work on a copy."""
    return generate_microorganisms(tmp_path_factory.mktemp("data") / "images", 8, 24)


@pytest.fixture(scope="session")
def noise(tmp_path_factory):
    root, chance = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for label in range(68):
        (root / str(label)).mkdir()
        for number in range(6):
            pixels = chance.integers(0, 256, (8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / f"{label}/{number}.png")
    return root


@pytest.fixture
def bucket(monkeypatch):
    """An S3 server on loopback. Yields a function from a path to its URI."""
    from moto.server import ThreadedMotoServer

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint, name = f"127.0.0.1:{server.get_host_and_port()[1]}", uuid.uuid4().hex
    options = {"endpoint_override": endpoint, "scheme": "http", "region": "us-east-1"}
    S3FileSystem(**options, allow_bucket_creation=True).create_dir(name)
    yield lambda path: f"s3://{name}/{path}?{urlencode(options)}"
    server.stop()
