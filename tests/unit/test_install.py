"""The wheel outside the checkout, and pretrained weights without a network."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import timm
from safetensors.torch import save_file

import fscil_ray
from fscil_ray.search.space import find_space
from fscil_ray.training.backbones.resolve import resolve_backbone

ROOT = Path(__file__).parents[2]


def test_the_wheel_has_the_shipped_spaces_and_the_page(images, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    assert {child.name.partition("-")[0] for child in site.iterdir()} == {"fscil_ray"}
    assert (site / "fscil_ray/reporting/page.html").exists()
    command = [sys.executable, "-m", "fscil_ray", "sweep", "smoke", "--data", images, "--dry-run"]
    with (site / "fscil_ray/search_spaces/smoke.yaml").open("a") as space:
        space.write("seed: from the wheel")
    environment = os.environ | {"PYTHONPATH": str(site)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "from the wheel" in result.stderr


def test_a_users_file_goes_before_a_shipped_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_space(Path("smoke")) == ROOT / "search_spaces/smoke.yaml"
    assert find_space(Path("smoke.yaml")) == Path("smoke.yaml")
    with pytest.raises(fscil_ray.UserError, match="Did you mean 'smoke'"):
        find_space(Path("smok"))
    Path("smoke").touch()
    assert find_space(Path("smoke")) == Path("smoke")


def test_missing_weights_are_found_where_the_message_says_to_put_them(cache):
    with pytest.raises(fscil_ray.UserError, match="fscil fetch test_resnet") as caught:
        resolve_backbone("test_resnet", None, 32, cache)
    file = Path(re.search(r"\S+$", str(caught.value))[0])
    file.parent.mkdir()
    save_file(timm.create_model("test_resnet").state_dict(), file)
    assert resolve_backbone("test_resnet", None, 32, cache).weights
    assert fscil_ray.fetch("test_resnet") == [file]


def test_fetch_copies_a_download_into_the_cache(cache, tmp_path, monkeypatch):
    (download := tmp_path / "model.safetensors").write_text("weights")
    for name in ("try_to_load_from_cache", "get_hf_file_metadata"):
        monkeypatch.setattr(f"huggingface_hub.{name}", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: download)
    files = fscil_ray.fetch()
    assert [file.stem for file in files] == ["vit_small_patch14_dinov2.lvd142m", "resnet18.tv_in1k"]
    assert all(f.is_relative_to(cache.root) and f.read_text() == "weights" for f in files)
