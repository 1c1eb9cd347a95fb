"""Settings and names mean what a user typed, and growth stays within the stated limits."""

import shutil
from pathlib import Path

import pytest
import torch
from pyarrow import parquet

import fscil_ray
from fscil_ray.classifier.evidence import Evidence
from fscil_ray.config.schema import ProtocolSettings
from fscil_ray.config.sources import build_config, flatten, parse_assignments, read_yaml
from fscil_ray.data.protocol import resolve_protocol
from fscil_ray.methods.heads.prototypes import SCORES_AT_ONCE, PrototypeHead
from fscil_ray.pipeline.placement import place
from fscil_ray.pipeline.prototype_store import PrototypeStore
from fscil_ray.pipeline.results import write_split
from fscil_ray.training.hardware import Node
from tests.helpers import catalog_of, plan

NAMES = ["007", "1.10", "1e3", "null", "true", "2020-01-01", "0x1F"]


def test_class_names_that_look_like_numbers_stay_as_typed(tmp_path):
    listed = f"[{', '.join(NAMES)}]"
    typed = [parse_assignments([f"protocol.classes={listed}"])]
    for text in (f"protocol.classes: {listed}", f"protocol: {{classes: {listed}}}"):
        (tmp_path / "config.yaml").write_text(text)
        typed.append(flatten(read_yaml(tmp_path / "config.yaml")))
    assert [build_config(settings).protocol.classes for settings in typed] == [NAMES] * 3
    assert build_config(parse_assignments(["protocol.classes=12"])).protocol.classes == 12


def test_ways_that_no_session_would_have_are_refused():
    two = catalog_of({"a": 20, "b": 20})
    with pytest.raises(fscil_ray.UserError, match=r"takes all 2 classes.*protocol\.sessions=0"):
        resolve_protocol(ProtocolSettings(ways=5), two)
    protocol, _ = resolve_protocol(ProtocolSettings(), two)
    assert resolve_protocol(build_config(protocol.as_settings()).protocol, two)[0] == protocol


def test_a_class_is_one_class_in_any_letter_case(images, tmp_path):
    folder = Path(__file__).parents[1] / "released/0.2.0/classifier"
    model = fscil_ray.Classifier(shutil.copytree(folder, tmp_path / "model"))
    first, second, *_ = sorted(images.glob("*/*"))
    model.add("null", first)
    with pytest.raises(fscil_ray.UserError, match="--more"):
        model.add("NULL", second)
    assert model.add("NULL", second, more=True).name == "null" and model.classes["null"] == 2


def test_the_split_holds_every_draw_and_every_image_that_any_method_used(images, tmp_path):
    settings = {"method.name": ["frozen", "joint"], "method.images": "all", "draws": None}
    frozen, joint = plan(images, settings)
    write_split(tmp_path, [frozen, joint])
    rows = parquet.read_table(tmp_path / "split.parquet").to_pylist()
    assert {row["draw"] for row in rows} == {0, 1, 2, 3, 4}
    used = {sample.path for part in joint.supports(0) for sample in part.samples}
    assert used == {row["path"] for row in rows if not row["draw"] and row["role"] != "test"}


def test_no_scoring_holds_all_images_against_all_classes(monkeypatch):
    def scores(head, prepared, first_class=0):
        sizes.append((found := usual(head, prepared, first_class)).numel())
        return found

    sizes, usual = [], PrototypeHead.scores
    monkeypatch.setattr(PrototypeHead, "scores", scores)
    embeddings, labels = torch.randn(6000, 1, 8), torch.arange(6000)
    store = PrototypeStore(PrototypeHead(), embeddings, labels.numpy())
    store.add_session(0, embeddings, labels)
    assert store.predictions()[0].tolist() == labels.tolist()
    (evidence := Evidence()).test_fitted(store.head, labels, embeddings, labels)
    assert evidence.predicted == labels.tolist() and max(sizes) <= SCORES_AT_ONCE < 6000**2


def test_a_head_too_large_for_the_memory_is_refused_before_any_embedding(noise):
    settings = {"method": "fecam", "backbone": "resnet50", "image_size": 32}
    [job] = plan(noise, settings | {"protocol.base_samples": 2, "protocol.shots": 2})
    with pytest.raises(fscil_ray.UserError, match=r"68 classes on resnet50 needs about 3\.4 GB"):
        place(job, [Node(2, 2e9)])
