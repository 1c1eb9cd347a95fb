import csv
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import fscil_ray
from fscil_ray import Classifier, UserError
from fscil_ray.classifier.calibration import FITTED, Calibration
from fscil_ray.classifier.evidence import Evidence
from fscil_ray.classifier.folds import folds
from fscil_ray.config.schema import Reading
from fscil_ray.data.catalog import Sample
from fscil_ray.data.images.squares import read_square
from fscil_ray.data.split import LabelledImages
from fscil_ray.methods.heads.whitened import CalibratedHead
from tests.saved_models import RELEASED, SIZES, SMALL, folder_of, fscil, photos


def nearest(model, files):
    return [prediction.label for prediction in model.predict(files, closed=True)]


def test_fit_takes_every_image_and_names_unseen_ones(model, images):
    assert model.classes == SIZES and model.calibration.images == sum(SIZES.values()) - 1
    names = ["amoeba", "coccus", "cyst", "desmid"]
    right = [label == n for n in names for label in nearest(model, photos(images, n, 18))]
    assert np.mean(right) > 0.8 and model.calibration.accuracy > 80
    assert {file.suffix for file in model.folder.glob("[!.]*")} == {".json", ".safetensors"}


def test_add_changes_no_other_class_and_remove_undoes_it(model, images):
    before = load_file(model.folder / "head.safetensors")
    assert model.add("star", photos(images, "star", stop=3)).learned == 3
    after = load_file(model.folder / "head.safetensors")
    assert after["prototypes"][:-1].equal(before["prototypes"])
    assert after["whitening"].equal(before["whitening"])
    assert nearest(Classifier(model.folder), photos(images, "star", 3)).count("star") > 15
    model.rename("star", "Étoile 星")
    assert json.loads((model.folder / "model.json").read_text())["classes"][-1] == "Étoile 星"
    model.remove("E\u0301toile 星")
    torch.testing.assert_close(load_file(model.folder / "head.safetensors"), before, rtol=0, atol=0)


def test_more_images_are_explicit_and_never_count_twice(model, images):
    rods = photos(images, "rod")
    model.add("rod", rods[0])
    with pytest.raises(UserError, match=r"already has a class 'rod'.*--more"):
        model.add("Rod", rods[1:4])
    with pytest.raises(UserError, match="Did you mean 'rod'"):
        model.add("rods", rods[1:4], more=True)
    assert [model.add("rod", rods[:4], more=True).learned for _ in range(2)] == [3, 0]
    model.add("at once", rods[:4])
    *_, stepwise, at_once = load_file(model.folder / "head.safetensors")["prototypes"]
    torch.testing.assert_close(stepwise, at_once, atol=1e-4, rtol=0)


def test_add_warns_only_of_a_class_that_looks_like_a_known_one(model, images):
    assert model.add("star", photos(images, "star", stop=3)).warnings == []
    [warning] = model.add("twin", photos(images, "coccus", 18)).warnings
    assert "'twin' looks like 'coccus'" in warning


def test_a_failed_add_leaves_the_model_as_it_was(model, images, tmp_path, monkeypatch):
    (broken := tmp_path / "broken.png").write_bytes(b"no picture")
    with pytest.raises(UserError, match=r"(?s)Nothing was added.*broken\.png"):
        model.add("rod", [*photos(images, "rod", stop=2), broken])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        model.add("rod", photos(images, "rod", stop=2))
    assert model.classes == Classifier(model.folder).classes == SIZES


@pytest.mark.parametrize(("name", "message"), [("a.JPG", "name first"), (" ", "line of text")])
def test_a_class_needs_a_name(model, images, name, message):
    with pytest.raises(UserError, match=message):
        model.add(name, photos(images, "rod", 23))


def test_an_add_that_dies_between_its_two_files_is_whole(model, images):
    facts = (model.folder / "model.json").read_bytes()
    model.add("rod", photos(images, "rod", stop=3))
    (model.folder / "model.json").write_bytes(facts)
    assert nearest(Classifier(model.folder), photos(images, "rod", stop=3)) == ["rod"] * 3


def test_simultaneous_adds_all_arrive(model, images):
    rods, users = photos(images, "rod"), [Classifier(model.folder) for _ in range(6)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda n: users[n].add(f"rod {n}", rods[n]), range(6)))
    assert nearest(Classifier(model.folder), rods[:6]) == [f"rod {n}" for n in range(6)]


def test_predict_names_an_unreadable_file_and_answers_for_the_others(model, images, tmp_path):
    folder = folder_of(images, tmp_path / "new", {"cyst": 3})
    (folder / "cyst/000b.png").write_bytes(b"no picture")
    (folder / "notes.txt").write_text("not an image")
    Image.new("RGB", (40, 40), "black").save(folder / "=night.png")
    model.rename("cyst", "=1+1 [bold]é")
    result = fscil("predict", model.folder, folder, tmp_path / "gone.jpg", "--json")
    answers = json.loads(result.stdout)
    assert [a["label"] for a in answers] == [
        None,
        "=1+1 [bold]é",
        None,
        *["=1+1 [bold]é"] * 2,
        None,
    ]
    assert [bool(a["error"]) for a in answers] == [False, False, True, False, False, True]
    assert "000b.png" in result.stderr and "2 of 6 files" in str(result.exception)
    alone = model.predict(folder / "cyst/001.png")[0]
    assert alone.score == pytest.approx(answers[3]["score"], abs=1e-4)

    shown = fscil("predict", model.folder, folder).stdout
    assert "=1+1 [bold]é" in shown and "none of the known classes" in shown
    fscil("predict", model.folder, folder, "--csv", tmp_path / "answers.csv")
    rows = list(csv.DictReader((tmp_path / "answers.csv").read_text("utf-8-sig").splitlines()))
    assert [row["label"] for row in rows[:2]] == ["", "'=1+1 [bold]é"]
    assert float(rows[1]["score_1"]) == pytest.approx(answers[1]["score"], abs=1e-4)


def test_predict_mentions_other_files_and_its_csv_is_a_table_of_labels(
    model, images, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    folder = folder_of(images, Path("=new"), {"cyst": 2, "coccus": 2})
    (folder / "scan.czi").touch()
    Image.new("RGB", (40, 40), "black").save(folder / "night.png")
    model.rename("cyst", "-cyst")
    result = fscil("predict", model.folder, folder, "--csv", "out/answers.csv")
    assert "Not used, as they are not images: scan.czi." in result.stderr
    found = fscil_ray.check("out/answers.csv", quiet=True)
    assert found.classes == {"-cyst": 2, "coccus": 2} and "night.png" in found.notes[1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", '"C:\\new\\cyst\\001.PNG"\r\n\r\ncoccus/000.png\r\ngone.png'),
        ("list.csv", "Depth;Photo\n1;cyst/001\n2;coccus/000.png\n3;gone.png"),
    ],
)
def test_predict_takes_a_list_of_paths(model, images, tmp_path, name, text):
    folder = folder_of(images, tmp_path / "new", {"cyst": 2, "coccus": 2})
    (folder / name).write_text(text, "utf-16")
    (folder / "notes.txt").write_text("Sampled in May")
    (folder / "camera.json").write_text("{}")
    answers = model.predict([folder / name, folder / "notes.txt", folder / "camera.json"])
    assert [answer.label for answer in answers] == ["cyst", "coccus", None, None, None]
    assert "as a table" in answers[4].error
    assert "No such file" in answers[2].error and "not an image" in answers[3].error


def test_fit_learns_from_a_validation_side_and_never_from_a_test_side(images, tmp_path):
    for side, start in (("train", 0), ("valid", 2), ("test", 4)):
        for name in ("rod", "star"):
            (folder := tmp_path / "data" / side / name).mkdir(parents=True)
            for file in photos(images, name, start, start + 2):
                shutil.copy(file, folder)
    model = fscil_ray.fit(tmp_path / "data", tmp_path / "model", settings=SMALL)
    assert model.classes == {"rod": 4, "star": 4}


def test_predictions_stream(model, images):
    endless = iter(lambda: photos(images, "cyst")[0], None)
    assert next(model.stream(endless)).label == "cyst"


def test_onnxruntime_gives_the_same_answers(model, images, tmp_path):
    model.add("rod", photos(images, "rod", stop=3))
    facts = json.loads((model.folder / "model.json").read_text())
    facts["images"]["reading"]["margin"] = {"bottom": 5}
    (model.folder / "model.json").write_text(json.dumps(facts))
    model = Classifier(model.folder)
    Image.new("RGB", (40, 60), "black").save(tmp_path / "night.png")
    files = [*images.glob("*/023.png"), tmp_path / "night.png"]
    assert fscil("export", model.folder, tmp_path / "model.onnx").exit_code == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    notes = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    rule = notes["preprocessing"]
    reading = Reading(margin=rule["margin"], range=rule["range"])
    assert reading.range == "auto"
    pixels = np.stack([read_square(file, rule["size"], rule["resize"], reading) for file in files])
    scores, numbers, probabilities = session.run(None, {"images": pixels})
    expected = model.predict(files)
    assert [[*notes["labels"], None][n] for n in numbers] == [p.label for p in expected]
    np.testing.assert_allclose(scores.max(1), [p.score for p in expected], atol=1e-3)
    np.testing.assert_allclose(probabilities, [p.probability for p in expected], atol=5e-3)
    assert session.run(None, {"images": pixels[-1:]})[1].tolist() == [-1]
    assert b"fscil_ray" not in (tmp_path / "model.onnx").read_bytes()


def test_a_saved_model_needs_no_ray(model, images):
    program = "import sys, fscil_ray; fscil_ray.Classifier(sys.argv[1]).predict(sys.argv[2]); "
    program += "sys.exit('ray' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", program, model.folder, *photos(images, "rod", 23)], check=True
    )


def test_fit_again_keeps_what_was_added_and_never_overwrites(images, tmp_path):
    data = folder_of(images, tmp_path / "data", {"rod": 3, "star": 2})
    arguments = ["fit", data, "--out", tmp_path / "model"]
    result = fscil(*arguments, *(f"--set={key}={value}" for key, value in SMALL.items()))
    assert "Estimated time" in result.stderr and "without whitening" in result.stderr
    assert "Too few images to estimate" in result.stdout and "for a threshold" in result.stdout
    Classifier(tmp_path / "model").add("cyst", photos(images, "cyst", 23))
    assert "cyst" in fscil_ray.fit(data, tmp_path / "model", settings=SMALL).classes
    with pytest.raises(UserError, match="other images or settings"):
        fscil_ray.fit(data, tmp_path / "model", settings=SMALL | {"image_size": 48})
    with pytest.raises(UserError, match="already holds other files"):
        fscil_ray.fit(data, images, settings=SMALL)


def test_a_trained_methods_estimate_comes_from_a_network_that_never_saw_those_images(
    images, tmp_path, monkeypatch
):
    from fscil_ray.classifier import building

    trained, tested, train = [], [], building.train_base_model
    monkeypatch.setattr(
        building, "train_base_model", lambda j, *a: (trained.append(j), train(j, *a))
    )
    gather = building.Fold.gather_evidence
    monkeypatch.setattr(
        building.Fold, "gather_evidence", lambda f, *a: (tested.append(f), gather(f, *a))
    )
    settings = SMALL | {"method.name": "cfscil", "train.epochs": 1, "method.episodes": 1}
    assert fscil_ray.fit(images, tmp_path / "model", settings=settings).calibration.images == 40
    (whole, trial), [fold] = (job.base_images for job in trained), tested
    held = {digest for digest, is_held in zip(whole.digests, fold.held, strict=True) if is_held}
    assert len(whole.digests) == 192 and len(trial.digests) == 6 * 19
    assert not held & set(trial.digests)


@pytest.mark.parametrize("damage", ["model.json", "head.safetensors", "backbone.safetensors"])
def test_a_damaged_file_is_named(model, damage):
    (model.folder / damage).write_bytes((model.folder / damage).read_bytes()[:100])
    with pytest.raises(UserError, match=f"Cannot open .*{damage}"):
        Classifier(model.folder)


def test_a_model_cannot_make_timm_load_another_file(model):
    facts = json.loads((file := model.folder / "model.json").read_text())
    for change in ({"options": {"pretrained": True}}, {"name": "local-dir:somewhere"}):
        file.write_text(json.dumps(facts | {"backbone": facts["backbone"] | change}))
        with pytest.raises(UserError, match="not a plain timm architecture"):
            Classifier(model.folder)


def test_a_released_model_gives_its_answers_and_learns(images, tmp_path):
    model = Classifier(shutil.copytree(RELEASED / "classifier", tmp_path / "model"))
    expected = json.loads((RELEASED / "answers.json").read_text())
    found = model.predict([images / path for path in expected], closed=True)
    assert [[p.label, pytest.approx(p.score, abs=1e-3)] for p in found] == list(expected.values())
    Image.new("RGB", (9, 9), "navy").save(tmp_path / "navy.png")
    model.add("navy", tmp_path / "navy.png")
    assert nearest(Classifier(model.folder), tmp_path / "navy.png") == ["navy"]


def test_the_threshold_is_that_of_the_models_least_known_class():
    found = Calibration(thresholds={FITTED: 0.5, 1: 0.2, 3: 0.3, 5: 0.6})
    models = ([FITTED], [FITTED, 4], [FITTED, 2, 9], [50])
    assert [found.threshold(shots) for shots in models] == [0.5, 0.3, 0.2, 0.6]


@pytest.mark.parametrize("seed", range(3))
def test_the_threshold_keeps_95_percent_of_unseen_images_of_old_and_new_classes(seed):
    generator = torch.Generator().manual_seed(seed)
    centres = 1 + torch.randn(40, 1, 64, generator=generator)

    def images_of(classes, count):
        labels = torch.tensor(classes).repeat_interleave(count)
        return centres[labels] + torch.randn(len(labels), 1, 64, generator=generator), labels

    embeddings, labels = images_of(range(20), 25)
    samples = [Sample(str(n), str(y), None, None, str(n)) for n, y in enumerate(labels.tolist())]
    evidence, head = Evidence(), CalibratedHead()
    for fold in folds(LabelledImages(samples, labels.tolist())):
        fold.gather_evidence(CalibratedHead(), embeddings, evidence)
    head.add_classes(embeddings, labels)

    def kept(classes, shots):
        threshold = evidence.calibration().threshold(shots)
        return (head(images_of(classes, 200)[0]).amax(1) >= threshold).float().mean()

    assert 0.92 < kept(range(20), [FITTED]) < 0.98
    head.add_classes(*images_of(range(20, 30), 3))
    assert kept(range(20, 30), [FITTED, 3]) > 0.92
    assert kept(range(30, 40), [FITTED, 3]) < 0.3


def test_a_group_is_never_held_out_in_part():
    groups = [("a", "x")] * 4 + [("a", "y")] * 3 + [("a", None)] * 2 + [("b", "z")] * 5
    samples = [Sample(str(n), c, None, group, str(n)) for n, (c, group) in enumerate(groups)]
    held = torch.stack([fold.held for fold in folds(LabelledImages(samples, [0] * 9 + [1] * 5))])
    assert held.sum(0).tolist() == [1] * 9 + [0] * 5  # b's one group is all that it can learn from
    assert set(held[:, :4].sum(1).tolist()) == {0, 4} and set(held[:, 4:7].sum(1).tolist()) == {
        0,
        3,
    }
