"""A plugin's parts and files on Ray's workers, which cannot import them by themselves."""

import pytest

import fscil_ray
from fscil_ray.plugins.loading import load_plugin
from fscil_ray.reporting.tables.sweep_tables import retrain_hint
from tests.helpers import space

pytestmark = pytest.mark.usefixtures("ray_started")

PLUGIN = """
from torch import nn
from fscil_ray.extending import *

@register_backbone
def small():
    return nn.Conv2d(3, 8, 3)

@register_augmentation
def mirrored(images, uniform):
    from beside_it import mirror
    return mirror(images)

@register
class Moody(Cosine):
    name = "moody"
    mood: str = "good"

    def objective(self, backbone, task):
        return MoodyObjective(backbone, self, task.classes)

class MoodyObjective(CosineObjective):
    def classify(self, features, labels):
        if features.isfinite().all() and self.method.mood == "bad":
            features = features @ features
        if self.method.mood == "curious":
            breakpoint()
        return super().classify(features, labels)
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "beside_it.py").write_text("def mirror(images):\n    return images.flip(-1)\n")
    (file := tmp_path / "moody.py").write_text(PLUGIN)
    load_plugin(file)
    return file


def test_workers_get_the_parts_and_a_failure_shows_the_users_line(plugin, images, tmp_path):
    config = {"method.name": "moody", "backbone": "small", "method.augmentations": ["mirrored"]}
    config["train.batch_size"] = 6
    moods = space({"method.mood": ["good", "bad", "curious"]}, config=config, sampler="grid")
    sweep = fscil_ray.sweep(moods, images, out := tmp_path / "out", quiet=True)
    good, bad, curious = sweep.trials
    assert good.test and "shapes cannot be multiplied" in bad.error and "--debug" in curious.error
    shown = (out / "ray.log").read_text().partition("Trial 1 failed in your code")[2]
    assert shown.splitlines()[1].startswith(f'  File "{plugin}", line 25, in classify')
    assert {file.name for file in (out / "plugins").iterdir()} == {"moody.py", "beside_it.py"}
    assert (out / "curves/trial-0-seed-0").is_dir()
    assert f"--plugin {plugin}" in list(retrain_hint(sweep))[-1]
