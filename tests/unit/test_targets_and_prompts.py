"""What the official numbers of `ncfscil`, `orco` and `asp` do not cover."""

from dataclasses import replace

import pytest
import torch

import fscil_ray
from fscil_ray.config.sources import build_config
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import METHODS, checked_config
from fscil_ray.pipeline.base_model import initial_backbone
from fscil_ray.pipeline.defaults import for_method
from fscil_ray.training.views.mixing import Mixing
from tests.helpers import BRIEF, CPU, TINY, batch_of, plan, random_images


def test_a_mixtures_share_is_that_of_its_partners_pixels():
    labels, shares = torch.arange(4), set()
    images = labels.float().view(-1, 1, 1, 1).expand(-1, 3, 8, 8)
    for seed in range(20):
        mixtures, partners, share = Mixing()(images, batch_of(images, labels, seed))
        torch.testing.assert_close(mixtures.mean((1, 2, 3)), labels + share * (partners - labels))
        shares.add(share.item())
    assert 0 in shares and len(shares) > 10


def test_ncfscil_takes_more_classes_than_its_simplex_has_corners(images):
    [job] = plan(images, BRIEF | {"method.name": "ncfscil", "method.neck_steps": 20})
    head = job.method.make_head(initial_backbone(job, CPU).extra.state_dict())
    features = torch.randn(10, 1, job.backbone.width, generator=torch.Generator().manual_seed(0))
    for labels in torch.arange(10).tensor_split([4, 7]):
        head.add_classes(features[labels], labels)
    assert head(features).argmax(1).tolist() == list(range(10))


@pytest.mark.parametrize(("name", "expected"), [("test_vit", [1, 1e-4]), ("test_resnet", [1, 1])])
def test_a_pretrained_transformer_trains_gently(name, expected, images):
    [job] = plan(images, BRIEF | {"method.name": "ncfscil", "backbone": name})
    backbone = initial_backbone(job, CPU)
    backbone.spec = replace(backbone.spec, weights="some")
    assert [factor for factor, _ in job.method.groups(backbone)] == expected


def test_asp_needs_a_vit_and_all_leaves_it_out_on_another_backbone(images):
    with pytest.raises(UserError, match="asp needs a plain vision transformer"):
        initial_backbone(*plan(images, BRIEF | {"method.name": "asp"}), CPU)
    for backbone, missing in ((None, set()), ("test_vit", set()), ("resnet18", {"asp"})):
        names = checked_config({"method.name": "all", "backbone": backbone}).method.names
        assert set(METHODS) - set(names) == missing


def test_the_calibrated_head_sees_asps_prompts(images):
    settings = {"method.name": "asp", "backbone": "test_vit", "method.head": "calibrated"}
    [job] = plan(images, BRIEF | settings)
    backbone, pictures = initial_backbone(job, CPU), random_images(2, 32)
    before = job.method.descriptors(backbone, pictures)
    backbone.extra.prompts.fixed.data.normal_()
    assert not torch.allclose(job.method.descriptors(backbone, pictures), before)


def test_asps_saved_model_gives_the_runs_predictions(images, tmp_path):
    settings = TINY | BRIEF | {"method.name": "asp", "backbone": "test_vit", "draws": 1}
    settings |= {"protocol.test_samples": 2, "protocol.ways": 4, "method.prompt_momentum": 0.5}
    run = fscil_ray.run(images, tmp_path / "run", settings=settings, debug=True, quiet=True)
    rows = run.table("predictions").to_pylist()
    model = fscil_ray.Classifier(tmp_path / "run/model")
    found = model.predict([images / row["path"] for row in rows], closed=True)
    assert [answer.label for answer in found] == [row["predicted"] for row in rows]


def test_asp_trains_more_gently_on_dinov2_unless_told_otherwise():
    def chosen(**given):
        config = for_method(build_config({"method.name": "asp"} | given), METHODS["asp"]())
        return config.train.lr, config.method.model_extra.get("scale")

    dinov2 = "vit_small_patch14_dinov2.lvd142m"
    assert chosen() == (None, None) and chosen(backbone=dinov2) == (0.001, 16)
    assert chosen(backbone=dinov2, **{"train.lr": 0.5}) == (0.5, 16)
