"""Every file in search_spaces/, shrunk by `--set` alone and run on pictures of noise."""

from pathlib import Path

import pytest

import fscil_ray
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.sweep_tables import sweep_tables
from fscil_ray.search.space import read_space

pytestmark = pytest.mark.usefixtures("ray_started")

SPACES = Path(__file__).parents[2] / "search_spaces"
SHRUNK = {
    "pretrained": False,
    "device": "cpu",
    "backbone": "test_resnet",
    "image_size": 16,
    "seeds": 1,
    "draws": 2,
    "train.epochs": 1,
    "train.lr": 1e-3,
    "method.local_crops": 1,
    "protocol.classes": 18,
    "protocol.base_samples": 1,
    "protocol.shots": 1,
}
TWO_BASE_CLASSES = {"protocol.classes": 3, "protocol.base_classes": 2}
FURTHER = {
    "backbones": TWO_BASE_CLASSES | {"image_size": 32, "method.crop_size": 32},
    "base_classes": {"seeds": 2},
    "base_samples": TWO_BASE_CLASSES | {"protocol.base_samples": [1, 2, 3]},
    "crop_size": TWO_BASE_CLASSES,
    "fgde": {"backbone": ["test_resnet", "resnet20"]},
    "fgde_reduced": {"backbone": ["test_resnet", "resnet20"], "protocol.classes": 21},
    "frequency_bands": TWO_BASE_CLASSES,
}
# In test_docs.py and test_every_method.py.
TESTED_ELSEWHERE = {"smoke", *(file.stem for file in SPACES.glob("*_benchmark*.yaml"))}
NAMES = sorted({file.stem for file in SPACES.glob("*.yaml")} - TESTED_ELSEWHERE)


def shrunk(name):
    whole = read_space(file := SPACES / f"{name}.yaml", {})
    settings = {key: value for key, value in SHRUNK.items() if key not in whole.dimensions.names}
    return file, whole, settings | FURTHER.get(name, {})


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_space_is_valid_and_can_be_shrunk(name):
    file, whole, settings = shrunk(name)
    assert read_space(file, settings).dimensions.names == whole.dimensions.names != []


@pytest.mark.parametrize(
    "name",
    [
        name if name == "frequency_bands" else pytest.param(name, marks=pytest.mark.slow)
        for name in NAMES
    ],
)
def test_a_shipped_space_gives_its_table(name, noise, tmp_path, capsys):
    file, whole, settings = shrunk(name)
    is_grid = whole.file.sampler == "grid"
    trials = None if is_grid else 2
    sweep = fscil_ray.sweep(file, noise, tmp_path / "out", settings=settings, trials=trials)
    assert sweep.searched == whole.dimensions.names
    assert len([trial for trial in sweep.ranked if trial.test]) == (trials or whole.trials)
    show(sweep_tables(sweep))
    shown = capsys.readouterr().out
    assert ("Test accuracy (%) of every config" in shown) == is_grid
    assert ("ms/image" in shown) == ("Pareto front" in shown) == (name == "backbones")
