"""`method.adapter` and `method.calibration`, from a job to an exported model."""

import numpy as np
import onnxruntime
import pytest
import torch

import fscil_ray
from fscil_ray.data.images.squares import read_square
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import METHODS, checked_config
from fscil_ray.pipeline.base_model import initial_backbone, train_base_model
from fscil_ray.pipeline.sessions import run_sessions, use_device
from fscil_ray.training.worker import Worker
from tests.cards import trained
from tests.helpers import BRIEF, CPU, plan, random_images, weights_of
from tests.saved_models import SMALL, folder_of, fscil, photos

ON_A_VIT = BRIEF | {"backbone": "test_vit", "method.adapter": 4, "draws": 1}


@pytest.mark.parametrize("name", ["calibrated", "savc", "fsll", "metafscil", "bidist"])
def test_training_moves_the_adapters_and_nothing_else_of_the_network(name, images):
    [job] = plan(images, ON_A_VIT | {"method.name": name, "protocol.ways": 4})
    before = initial_backbone(job, CPU).network.state_dict()
    train_base_model(job, Worker(CPU))
    after = weights_of(job)
    moved = {key.split(".")[-2] for key in before if not before[key].equal(after[key])}
    assert moved == {"down", "up"}
    use_device(job, CPU, role="test")
    assert len(set(run_sessions(job, "test").predicted[0])) > 1


def test_fresh_adapters_change_no_feature(images):
    plain, adapted = (
        initial_backbone(*plan(images, ON_A_VIT | {"method.adapter": width}), CPU)
        for width in (False, True)
    )
    assert adapted.network.blocks[0].down.out_features == 64
    torch.testing.assert_close(adapted(random_images(2, 32)), plain(random_images(2, 32)))


def test_methods_that_train_nothing_else_go_on_from_frozens_adapters(images):
    frozen, ranpac = plan(images, ON_A_VIT | {"method.name": ["frozen", "ranpac"]})
    *expected, _ = trained(ranpac)
    trained(frozen)
    *found, [message] = trained(ranpac)
    assert "starts from the base model of frozen" in message
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_keys_and_files_name_an_add_on_only_when_it_is_on():
    ranpac = METHODS["ranpac"]
    plain = {"views": None, "head": "own", "projections": 2000}
    assert ranpac(adapter=False).model_dump() == plain
    full = ranpac(adapter=True, calibration=True)
    assert full.model_dump() == plain | {"adapter": 64, "calibration": 0.1}
    assert full.full_name == "ranpac with adapter and calibration"


def test_a_network_without_blocks_and_a_wrong_width_are_refused(images):
    [job] = plan(images, BRIEF | {"method.adapter": True})
    with pytest.raises(UserError, match=r"method\.adapter needs a plain vision transformer"):
        initial_backbone(job, CPU)
    with pytest.raises(UserError, match=r"method\.adapter=-1"):
        checked_config({"method.adapter": -1})


@pytest.mark.parametrize("name", ["ranpac", "fecam"])
def test_a_calibrated_head_learns_a_class_from_one_image(name):
    head = METHODS[name](calibration=True).make_head({})
    vectors = torch.randn(13, 1, 8, generator=torch.Generator().manual_seed(0))
    head.add_classes(vectors[:12], torch.arange(12) // 4)
    head.add_classes(vectors[12:], torch.tensor([3]))
    assert head(vectors).isfinite().all() and head(vectors[12:]).argmax() == 3


def test_a_fitted_model_keeps_its_adapters_through_add_and_export(images, tmp_path):
    data = folder_of(images, tmp_path / "data", {"amoeba": 6, "cyst": 6})
    settings = SMALL | {"backbone": "test_vit", "train.epochs": 2, "method.name": "fecam"}
    settings |= {"method.adapter": 4, "method.calibration": True}
    fscil_ray.fit(data, folder := tmp_path / "model", settings=settings)
    assert fscil("add", folder, "diatom", *photos(images, "diatom", stop=2)).exit_code == 0
    assert fscil("export", folder, tmp_path / "model.onnx").exit_code == 0
    files = photos(images, "diatom", stop=3)
    squares = np.stack([read_square(file, 32, "pad") for file in files])
    scores = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": squares})[0]
    expected = [answer.score for answer in fscil_ray.Classifier(folder).predict(files)]
    assert scores.shape == (3, 3) and scores.max(1) == pytest.approx(expected, abs=1e-4)
