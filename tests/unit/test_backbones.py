import sys

import pytest
import timm
import torch
from safetensors.torch import save_file

from fscil_ray.errors import UserError
from fscil_ray.methods.fgde import Fgde
from fscil_ray.training.backbones.resolve import check_crop_size, resolve_backbone
from tests.helpers import CPU, batch_of, circumstances, random_images, task_of


def built(spec, cache):
    return spec.build(cache.fetch(spec.weights), CPU)


@pytest.mark.parametrize(
    "name",
    ["resnet20", "test_efficientnet", "test_convnext", "test_vit", "swin_tiny_patch4_window7_224"],
)
def test_fgde_trains_on_any_layout_of_features(name, cache):
    spec = resolve_backbone(name, False, 64, cache)
    method = Fgde(local_crops=1).adapted(circumstances(image_size=64))
    objective = method.objective(spec.build(None, CPU), task_of(2, 8, 2))
    objective(batch_of(random_images(2, 64)))["loss"].backward()
    assert all(p.grad.isfinite().all() for p in objective.backbone.parameters())
    assert method.embed(objective.backbone.eval(), random_images(2, 64)).shape == (2, 3, spec.width)


def test_resnet20_has_the_published_size_and_needs_no_weights(cache):
    spec = resolve_backbone("resnet20", None, 32, cache)
    assert round(sum(p.numel() for p in spec.build(None, CPU).parameters()) / 1e6, 2) == 0.27


@pytest.mark.parametrize("suffix", ["safetensors", "pth"])
def test_a_local_file_gives_timms_own_features(suffix, cache, tmp_path):
    original, file = timm.create_model("test_resnet").eval(), tmp_path / f"weights.{suffix}"
    (torch.save if suffix == "pth" else save_file)(original.state_dict(), file)
    backbone = built(resolve_backbone("test_resnet", str(file), 32, cache), cache).eval()
    images = random_images(2, 32)
    expected = original.forward_head(original.forward_features(backbone.normalise(images)), True)
    torch.testing.assert_close(backbone(images), expected)


def test_a_vits_weights_adapt_to_the_image_size(cache, tmp_path):
    original = timm.create_model("test_vit")
    save_file(original.state_dict(), tmp_path / "vit.safetensors")
    spec = resolve_backbone("test_vit", str(tmp_path / "vit.safetensors"), 32, cache)
    assert (
        built(spec, cache).network.blocks[0].mlp.fc1.weight.equal(original.blocks[0].mlp.fc1.weight)
    )


def test_wrong_weights_are_never_replaced_by_random_ones(cache, tmp_path):
    file = tmp_path / "weights.safetensors"
    save_file(timm.create_model("test_vit").state_dict(), file)
    with pytest.raises(UserError, match=r"lacks \d+ of the weights of test_resnet"):
        resolve_backbone("test_resnet", str(file), 32, cache)
    file.write_text("not weights")
    with pytest.raises(UserError, match="does not hold weights"):
        resolve_backbone("resnet20", str(file), 32, cache)
    with pytest.raises(UserError, match="pretrained=false"):
        resolve_backbone("resnet20", True, 32, cache)


def test_missing_weights_say_what_to_fetch(cache, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"huggingface\.co/timm/resnet18\.tv_in1k/"):
        resolve_backbone("resnet18", None, 32, cache)


def test_downloaded_weights_are_used_without_the_hub(cache, tmp_path, monkeypatch):
    repository, revision = tmp_path / "models--timm--test_resnet.r160_in1k", "0" * 40
    for folder in ("refs", f"snapshots/{revision}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(revision)
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, repository / f"snapshots/{revision}/model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda *_, **__: pytest.fail("asked the hub"),
    )
    network = built(resolve_backbone("test_resnet", None, 32, cache), cache).network
    assert network.conv1[0].weight.equal(weights["conv1.0.weight"])


def test_sizes_that_a_backbone_cannot_take_are_refused(cache):
    with pytest.raises(UserError, match="image_size=224"):
        resolve_backbone("densenet121", False, 16, cache)
    with pytest.raises(UserError, match="crop_size=32"):
        check_crop_size(
            resolve_backbone("densenet121", False, 32, cache), 16, cache, ["method.crop_size"]
        )


def test_bf16_gives_the_right_gradient_where_a_map_has_shrunk_to_one_pixel(cache):
    spec, images = resolve_backbone("resnet18", False, 16, cache), torch.rand(6, 3, 16, 16)

    def gradient(number_format):
        torch.manual_seed(0)
        backbone = spec.build(None, CPU, number_format).eval()
        torch.nn.init.ones_(backbone.network.layer4[0].bn2.weight)
        [torch.full((2**n,), torch.nan).bfloat16() for n in range(8, 22)]  # soils freed memory
        backbone(images).square().sum().backward()
        return backbone.network.layer4[0].conv1.weight.grad

    exact, found = gradient("fp32"), gradient("bf16")
    assert (found - exact).norm() < 0.2 * exact.norm()
    assert not found[..., 0, :].any() and not found[..., 2, :].any()  # these meet only padding


def test_a_checked_backbone_is_not_built_again_but_for_another_size(cache, tmp_path, monkeypatch):
    save_file(timm.create_model("test_vit").state_dict(), weights := tmp_path / "w.safetensors")
    first = resolve_backbone("test_vit", str(weights), 32, cache)
    check_crop_size(first, 16, cache)
    monkeypatch.setitem(sys.modules, "timm", None)  # which makes importing it an error
    assert resolve_backbone("test_vit", str(weights), 32, cache) == first
    check_crop_size(first, 16, cache)
    with pytest.raises(ImportError):
        resolve_backbone("test_vit", str(weights), 48, cache)
