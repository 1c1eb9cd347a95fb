"""No edit, overwritten image or damaged file may give an old or a wrong answer in silence."""

import importlib
import logging
import shutil
import sys
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

import fscil_ray
from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.pack import build_pack
from fscil_ray.methods import registry
from fscil_ray.plugins.loading import load_plugin
from fscil_ray.training.backbones.resolve import resolve_backbone
from tests.helpers import BRIEF, plan

RELEASED = Path(__file__).parents[1] / "released"
PLUGIN = """
from fscil_ray.extending import Cosine, register
{imports}

@register
class Mine(Cosine):
    name = "mine"
    {body}
"""


@pytest.fixture
def weights(tmp_path):
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


@pytest.fixture
def fit(images, tmp_path, weights):
    def fitted(out, data=images, cache=True, **changes):
        settings = BRIEF | {"pretrained": str(weights), "precision": "fp32"} | changes
        return fscil_ray.fit(data, tmp_path / out, settings=settings, cache=cache, quiet=True)

    return fitted


def zero_the_second_half(file):
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def cut_short(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip_a_late_byte(file):
    content = bytearray(file.read_bytes())
    content[-9] ^= 1
    file.write_bytes(content)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a plugin as a new command would, and returns its method's version."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.startswith("my_")]:
            del sys.modules[name]

    def version(imports="", body=""):
        forget()
        (tmp_path / "plugin.py").write_text(PLUGIN.format(imports=imports, body=body))
        importlib.invalidate_caches()
        load_plugin(tmp_path / "plugin.py")
        return registry.METHODS["mine"].version

    yield version
    forget()
    registry.METHODS.pop("mine", None)


@pytest.mark.parametrize(
    ("imports", "edited"),
    [
        ("from my_loss import WEIGHT", "my_loss.py"),
        ("def later():\n    import my_loss", "my_loss.py"),
        ("import importlib\nloss = importlib.import_module('my_' + 'loss')", "my_loss.py"),
        ("import my_package", "my_package/inner.py"),
        ("def later():\n    from my_package import lazy", "my_package/lazy.py"),
        ("from my_folder.part import WEIGHT", "my_folder/part.py"),
    ],
)
def test_each_module_that_a_plugin_imports_is_in_its_key(imports, edited, load, tmp_path):
    files = ["my_loss.py", "my_package/inner.py", "my_package/lazy.py", "my_folder/part.py"]
    for file in (*files, "my_notes.py"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("WEIGHT = 1")
    (tmp_path / "my_package/__init__.py").write_text("from . import inner")
    before = load(imports)
    (tmp_path / "my_notes.py").write_text("WEIGHT = 2")
    assert load(imports) == before
    (tmp_path / edited).write_text("WEIGHT = 2")
    assert load(imports) != before


def test_a_version_that_a_user_sets_is_in_the_key_and_fit_notices_other_code(load, fit, tmp_path):
    body = f"version = open({str(tmp_path / 'number')!r}).read()"
    (tmp_path / "number").write_text("1")
    before = load(body=body)
    fit("model", **{"method.name": "mine"})
    (tmp_path / "number").write_text("2")
    assert load(body=body) != before
    with pytest.raises(fscil_ray.UserError, match="other code of mine"):
        fit("model", **{"method.name": "mine"})


def test_an_image_that_is_overwritten_after_hashing_is_not_stored(images, tmp_path, cache):
    data = shutil.copytree(images, tmp_path / "data")
    catalog, (first, *_, last) = read_catalog(data), sorted(data.glob("*/*"))
    shutil.copy(last, first)
    with pytest.raises(fscil_ray.UserError, match=f"{first.name}: it changed while"):
        build_pack(catalog, 16, "pad", cache)
    assert not list(cache.root.glob("packs/*"))


@pytest.mark.parametrize("damage", [zero_the_second_half, cut_short])
@pytest.mark.parametrize("kind", ["embeddings", "packs", "weights", "models"])
def test_a_damaged_entry_is_computed_again(kind, damage, fit, cache, caplog):
    settings = {"method.name": "cosine" if kind == "models" else "frozen"}
    before = fit("before", **settings)
    for file in (path for path in cache.root.glob(f"{kind}/**/*") if path.is_file()):
        damage(file)
    if kind == "packs":  # or nothing would read it
        shutil.rmtree(cache.root / "embeddings")
    with caplog.at_level(logging.INFO):
        after = fit("after", **settings)
    assert after.calibration == before.calibration and "is damaged" in caplog.text
    for name in ("head.safetensors", "backbone.safetensors"):
        assert (after.folder / name).read_bytes() == (before.folder / name).read_bytes()


def test_damaged_pretrained_weights_are_refused(weights, cache):
    zero_the_second_half(weights)
    with pytest.raises(fscil_ray.UserError, match=r"weights\.safetensors is damaged"):
        resolve_backbone("test_resnet", str(weights), 32, cache)


@pytest.mark.parametrize("damage", [zero_the_second_half, cut_short, flip_a_late_byte])
@pytest.mark.parametrize("name", ["backbone", "extra", "head"])
def test_a_damaged_model_is_refused_by_name(name, damage, fit):
    folder = fit("model", **{"method.name": "wang2024"}).folder
    damage(folder / f"{name}.safetensors")
    with pytest.raises(fscil_ray.UserError, match=f"Cannot open .*{name}.safetensors"):
        fscil_ray.Classifier(folder)


@pytest.mark.parametrize("name", ["backbone", "head"])
def test_so_is_a_zeroed_model_of_the_last_release(name, tmp_path):
    folder = shutil.copytree(RELEASED / "0.2.0/classifier", tmp_path / "model")
    zero_the_second_half(folder / f"{name}.safetensors")
    with pytest.raises(fscil_ray.UserError, match=f"{name}.safetensors"):
        fscil_ray.Classifier(folder)


def test_fit_says_what_it_reuses_and_can_be_told_not_to(fit, cache, caplog):
    def embedded_again(out, **options):
        before = {file: file.stat().st_ino for file in cache.root.glob("embeddings/*/*")}
        caplog.clear()
        fit(out, **options)
        return any(before.get(f) != f.stat().st_ino for f in cache.root.glob("embeddings/*/*"))

    with caplog.at_level(logging.INFO):
        assert embedded_again("first") and "Reusing" not in caplog.text
        assert not embedded_again("second") and "cache: 192 embedded images" in caplog.text
        assert embedded_again("third", cache=False) and "Reusing" not in caplog.text
    with pytest.raises(fscil_ray.UserError, match="--no-cache replaces no results"):
        fit("first", cache=False)


def test_fit_into_an_existing_folder_notices_another_precision(fit):
    fit("model")
    fit("model")
    with pytest.raises(fscil_ray.UserError, match="other images or settings"):
        fit("model", precision="bf16")


def test_joint_with_all_images_owes_nothing_to_their_names(images, tmp_path):
    for file in images.glob("*/*"):
        (tmp_path / "renamed" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "renamed" / file.parent.name / f"{999 - int(file.stem)}.png")
    settings = {"method.name": "joint", "method.images": "all"}
    ours, theirs = (plan(data, settings)[0].supports(0) for data in (images, tmp_path / "renamed"))
    assert [part.digests for part in ours] == [part.digests for part in theirs]
