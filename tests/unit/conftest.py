import shutil

import pytest

import fscil_ray
from tests.saved_models import SIZES, SMALL, folder_of


@pytest.fixture(scope="session")
def model_folder(images, tmp_path_factory):
    """Fitted on SIZES. Its training images and its cache are gone."""
    root = tmp_path_factory.mktemp("fit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSCIL_CACHE", str(root / "cache"))
        fscil_ray.fit(folder_of(images, root / "data", SIZES), root / "model", settings=SMALL)
    for gone in ("cache", "data"):
        shutil.rmtree(root / gone)
    return root / "model"


@pytest.fixture
def model(model_folder, tmp_path):
    """A copy that the test may change."""
    return fscil_ray.Classifier(shutil.copytree(model_folder, tmp_path / "moved"))
