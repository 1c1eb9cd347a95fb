"""The default's savings: the choice of its input, its 8-bit graph, and sparing further views."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sklearn.metrics import average_precision_score
from torch.nn.functional import cosine_similarity, normalize

import fscil_ray
from fscil_ray.classifier.first_look import FirstLook
from fscil_ray.data.images.squares import read_square
from fscil_ray.methods import cheapest
from fscil_ray.methods.calibrated import Calibrated
from fscil_ray.methods.method import Tryout
from fscil_ray.pipeline.batching import embed_pictures
from fscil_ray.training.backbones.backbone import create_network
from fscil_ray.training.backbones.descriptors import descriptors
from fscil_ray.training.backbones.int8 import Int8Graph
from fscil_ray.training.backbones.resolve import resolve_backbone
from fscil_ray.training.hardware import Cards, Node
from fscil_ray.training.views.symmetries import halves
from tests.helpers import CPU, plan, random_images
from tests.saved_models import folder_of, fscil, photos

NAME, KINDS = "test_vit", ("amoeba", "coccus", "cyst", "desmid")
PROTOCOL = {"protocol.base_classes": 4, "protocol.base_samples": 6, "protocol.test_samples": 2}
OPEN = {"method.name": "calibrated", "backbone": None, "image_size": None, "precision": "auto"}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """Makes a ViT of six blocks the default's own backbone, at sizes that are quick."""
    torch.manual_seed(1)
    weights = tmp_path_factory.mktemp("vit") / "weights.safetensors"
    save_file(create_network(NAME).state_dict(), weights)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Calibrated, "default_backbone", NAME)
        patch.setattr(cheapest, "SHORT", 4)
        patch.setattr(cheapest, "SAFE", cheapest.SAFE | {"image_size": 48})
        yield {"pretrained": str(weights)}


@pytest.fixture(scope="module")
def fitted(own, images, tmp_path_factory):
    root = tmp_path_factory.mktemp("fitted")
    data = folder_of(images, root / "data", dict.fromkeys(KINDS, 11))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSCIL_CACHE", str(root / "cache"))
        fscil_ray.fit(data, root / "model", settings=own | {"device": "cpu"})
    return root / "model"


def test_retrieval_precision_is_scikit_learns():
    chance, labels = np.random.default_rng(0), np.array([0, 0, 0, 1, 1, 2, 2, 2, 2, 3])
    vectors = normalize(torch.tensor(chance.normal(size=(10, 5)) + labels[:, None]))
    centred = normalize(vectors - vectors.mean(0)).numpy()
    each = []
    for n in range(9):  # the last has no other of its class
        truth, likeness = np.delete(labels == labels[n], n), np.delete(centred @ centred[n], n)
        each.append(average_precision_score(truth, likeness))
    found = cheapest.retrieval_precision(vectors, torch.tensor(labels))
    assert found == pytest.approx(100 * np.mean(each))


def tryout(side=60, classes=10, turning_harms=False, needs_depth=False, strays=0):
    """Descriptors that show their class clearly, or else are noise."""
    labels, chance = torch.arange(classes).repeat_interleave(4), torch.Generator().manual_seed(0)
    clear = torch.eye(16)[labels]
    noise = 3 * torch.randn(len(labels), 16, generator=chance)
    # After fewer blocks, the first `strays` look like the last class.
    short = torch.cat([clear[len(labels) - strays :], clear[strays:]])
    as_given = torch.stack([clear, noise if needs_depth else short], 1)
    passes = iter([as_given, noise[:, None] if turning_harms else as_given])
    return Tryout([side] * len(labels), labels, lambda measure: next(passes))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (182, "rotations", 9)),
        ({"strays": 1}, (182, "rotations", None)),
        ({"side": 300}, (224, "rotations", None)),
        ({"needs_depth": True}, (224, "rotations", None)),
        ({"classes": 4}, (224, "rotations", None)),
        ({"turning_harms": True}, (224, "upright", None)),
        ({"turning_harms": True, "classes": 2}, (224, "rotations", None)),
    ],
)
def test_only_clear_evidence_buys_a_saving(changes, expected):
    chosen = cheapest.cheapest_settings(tryout(**changes))
    assert (chosen["image_size"], chosen["method.views"], chosen.get("method.depth")) == expected


def test_the_choice_judges_the_descriptors_that_are_then_used(own, cache):
    spec = resolve_backbone(NAME, own["pretrained"], 48, cache)
    backbone, images = spec.build(cache.fetch(spec.weights), CPU).eval(), random_images(2, 48)
    both, long = cheapest._long_and_short(backbone, images), descriptors(backbone, images)
    Calibrated(depth=4).equip(backbone, 2)
    torch.testing.assert_close(both, torch.cat([long, descriptors(backbone, images)], 1))


def test_no_test_image_chooses_and_only_usable_images_are_packed(own, images, monkeypatch):
    [job] = plan(images, OPEN | own | PROTOCOL)
    assert (job.pack.size, job.number_format) == (48, "int8")
    assert set(job.pack._mapped(job.cache).pixels) == set(job.digests("test"))

    # The choice is in the cache under its images, so other test images leave it there.
    monkeypatch.setattr(cheapest, "retrieval_precision", lambda *_: pytest.fail("chose again"))
    [again] = plan(images, OPEN | own | PROTOCOL | {"protocol.test_samples": 3})
    assert again.chosen == job.chosen


@pytest.mark.parametrize(
    ("given", "size", "views", "number_format"),
    [
        ({"image_size": 32}, 32, "all", "int8"),
        ({"method.views": "single"}, 224, "single", "int8"),
        ({"method.depth": 5}, 224, "all", "int8"),
        ({"image_size": 32, "precision": "fp32"}, 32, "all", "fp32"),
    ],
)
def test_explicit_settings_win(given, size, views, number_format, own, images):
    [job] = plan(images, OPEN | own | given)
    assert (job.pack.size, job.method.view_set, job.number_format) == (size, views, number_format)
    assert not job.chosen


def test_a_gpu_keeps_the_choice_and_its_own_format(own, images):
    [job] = plan(images, OPEN | own | {"device": "auto"})
    on_card = job.suited_to([Node(4, 1e10, 1, Cards(("0",), "A100", 4e10, "bf16"))])
    assert (on_card.on_gpu, on_card.number_format, on_card.pack.size) == (True, "bf16", 48)
    assert on_card.takes_shortcuts


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "int8"}, "int8 does not suit fgde"),
        ({"method.name": "calibrated", "method.depth": 2}, "resnet20 is not a ViT"),
        ({"method.name": "calibrated", "backbone": NAME, "method.depth": 7}, "has 6 blocks"),
    ],
)
def test_a_shortcut_that_cannot_be_taken_is_refused(settings, message, images):
    with pytest.raises(fscil_ray.UserError, match=message):
        plan(images, settings)


def squares(images):
    files = [file for kind in KINDS for file in photos(images, kind, 20)]
    return files, np.stack([read_square(file, 48, "pad") for file in files])


def test_the_graph_is_near_the_network_and_ignores_its_batch(fitted, images):
    model, (_, pictures) = fscil_ray.Classifier(fitted, device="cpu"), squares(images)
    graph, method = model._embedder.on_cpu, model._method
    assert isinstance(graph, Int8Graph)
    found = embed_pictures(method, graph, pictures)
    expected = embed_pictures(method, model._embedder.backbone, pictures)
    assert cosine_similarity(found, expected, -1).min() > 0.999
    assert embed_pictures(method, graph, pictures[3:4]).equal(found[3:4])


def test_the_filter_takes_out_errors_like_those_it_was_shown_and_leaves_the_rest():
    chance = torch.Generator().manual_seed(0)
    # Embeddings vary in the first three coordinates, and errors lie in the last two.
    embeddings = 1 + torch.randn(200, 5, generator=chance) * torch.tensor([1, 1, 1, 0, 0])
    errors = torch.randn(200, 5, generator=chance) * torch.tensor([0, 0, 0, 1, 1])
    corrected = FirstLook.fitted(embeddings, errors[:50]).corrected((embeddings + errors)[50:])
    torch.testing.assert_close(corrected[:, :3], embeddings[50:, :3])
    assert (corrected - embeddings[50:]).norm() < 0.1 * errors[50:].norm()


def test_only_images_in_doubt_get_further_views(fitted, images):
    model, (_, pictures) = fscil_ray.Classifier(fitted, device="cpu"), squares(images)
    embedder, half = model._embedder, halves(model._method.view_set)[0]
    first_looks = embed_pictures(model._method, embedder.on_cpu, pictures, half)
    estimates, expected = embedder.first_look.corrected(first_looks), embedder(pictures)
    assert (estimates - expected).norm() < (first_looks - expected).norm()
    expected[2] = estimates[2]
    found = embedder(pictures, lambda embeddings: torch.arange(len(embeddings)) == 2)
    torch.testing.assert_close(found, expected)


def test_an_answer_is_the_same_alone_and_in_a_folder(fitted, images):
    model, (files, _) = fscil_ray.Classifier(fitted, device="cpu"), squares(images)
    for file, among in zip(files, model.predict(files), strict=True):
        [alone] = model.predict(file)
        assert (alone.label, alone.score) == (among.label, pytest.approx(among.score, abs=1e-5))


@pytest.mark.parametrize(("command", "spared"), [("classes", "torch"), ("predict", "timm")])
def test_commands_import_no_more_than_they_need(command, spared, fitted, images):
    arguments = [fitted, photos(images, "cyst")[0], "--device", "cpu"]
    line = [sys.executable, "-X", "importtime", "-m", "fscil_ray", command]
    done = subprocess.run(
        [*line, *arguments[: 1 if command == "classes" else None]], capture_output=True, text=True
    )
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert done.returncode == 0 and "cyst" in done.stdout
    assert "numpy" in imported and not imported & {spared, "ray"}


def test_a_damaged_graph_is_refused_by_name(fitted, tmp_path):
    graph = shutil.copytree(fitted, tmp_path / "model") / "int8.safetensors"
    graph.write_bytes(graph.read_bytes()[:-9] + b"123456789")
    with pytest.raises(fscil_ray.UserError, match=r"int8\.safetensors"):
        fscil_ray.Classifier(graph.parent)
    assert "int8.safetensors" in str(fscil("classes", graph.parent).exception)


def test_a_shortened_model_opens_and_the_same_fit_finds_its_own(own, images, tmp_path):
    data = folder_of(images, tmp_path / "data", dict.fromkeys(KINDS, 2))
    settings = own | {"method.depth": 4, "image_size": 32, "precision": "fp32"}
    model = fscil_ray.fit(data, tmp_path / "short", settings=settings)
    assert len(model._embedder.backbone.network.blocks) == 4

    # As the last release fitted it, where the default was 224 pixels and all views.
    plain = own | {"precision": "fp32"}
    fscil_ray.fit(data, tmp_path / "old", settings=plain | {"image_size": 224})
    assert fscil_ray.fit(data, tmp_path / "old", settings=plain)._method.view_set == "all"


def test_a_run_stores_its_choice_and_an_earlier_folder_keeps_its_size(own, images, tmp_path):
    settings = own | PROTOCOL | {"precision": "fp32", "draws": 1, "protocol.classes": 5}
    chosen = fscil_ray.run(images, tmp_path / "new", settings=settings, debug=True)
    facts = chosen.manifest.methods["calibrated"]
    assert facts.image_size == 48 and facts.settings["views"] in ("rotations", "upright")
    saved = json.loads((tmp_path / "new/model/model.json").read_text())
    assert (saved["images"]["size"], saved["method"]["views"]) == (48, facts.settings["views"])

    fscil_ray.run(images, tmp_path / "old", settings=settings | {"image_size": 224}, debug=True)
    grown = fscil_ray.run(images, tmp_path / "old", settings=settings, seeds=2, debug=True)
    assert grown.manifest.methods["calibrated"].image_size == 224
    assert len(grown.summary) == 2


def test_results_in_fp32_are_extended_in_fp32(own, images, tmp_path, monkeypatch):
    settings = own | PROTOCOL | {"image_size": 32, "draws": 1, "device": "cpu"}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Calibrated, "takes_shortcuts", lambda *_: False)
        earlier_release.setattr("fscil_ray.pipeline.job.number_format", lambda *_: "fp32")
        fscil_ray.run(images, tmp_path / "run", settings=settings, debug=True)
    monkeypatch.setattr("fscil_ray.pipeline.embeddings.int8_graph", lambda *_: pytest.fail("int8"))
    assert (
        len(fscil_ray.run(images, tmp_path / "run", settings=settings, seeds=2, debug=True).summary)
        == 2
    )
