"""Held-out tables, `evaluate`, probabilities and the threshold's share."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.calibration import calibration_curve
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

import fscil_ray
from fscil_ray import Classifier, UserError
from fscil_ray.classifier.assessment import calibration_error
from fscil_ray.classifier.calibration import FITTED
from fscil_ray.classifier.evidence import Evidence
from fscil_ray.classifier.folds import folds, folds_for_a_head
from fscil_ray.classifier.probability import Trials, nearest_probability
from fscil_ray.data.catalog import Sample
from fscil_ray.data.split import LabelledImages
from fscil_ray.methods.heads.whitened import CalibratedHead
from tests.helpers import catalog_of
from tests.saved_models import RELEASED, SMALL, folder_of, fscil, photos


def test_fit_shows_the_weakest_class_its_confusion_and_a_mislabelled_photo(images, tmp_path):
    sizes = dict.fromkeys(["rod", "star", "coccus", "cyst", "amoeba", "desmid"], 20)
    data = folder_of(images, tmp_path / "data", sizes)
    (data / "coccus twin").mkdir()
    for file in photos(images, "coccus", 20):
        shutil.copy(file, data / "coccus twin")
    shutil.copy(photos(images, "star")[-1], data / "rod/slip.png")
    settings = [f"--set={key}={value}" for key, value in SMALL.items()]
    shown = fscil("fit", data, "--out", tmp_path / "model", *settings).stdout

    model = Classifier(tmp_path / "model")
    found = model.held_out
    assert found.accuracy == pytest.approx(model.calibration.accuracy) and found.images == 125
    assert min(found.class_accuracy, key=found.class_accuracy.get).startswith("coccus")
    assert set(found.confusions[0][:2]) == {"coccus", "coccus twin"}
    assert [(one.path, one.nearest) for one in found.suspects] == [("rod/slip.png", "star")]
    assert shown.index("coccus") < shown.index("star") and "rod/slip.png" in shown
    assert {len(examples) for examples in model.examples().values()} == {4}


def test_evaluate_agrees_with_scikit_learn_and_skips_what_was_learned(model, images, tmp_path):
    sizes = {"amoeba": 8, "coccus": 8, "diatom": 8, "radiolarian": 5, "star": 3}
    data = folder_of(images, tmp_path / "data", sizes, start=16)
    (data / "coccus").rename(data / "Coccus")
    shutil.copy(photos(images, "cyst")[-1], data / "amoeba/slip.png")
    result = fscil("evaluate", model.folder, data, "--json")
    found = json.loads(result.stdout)
    assert "Left out 4 images" in result.stderr and found["unknown_classes"] == ["star"]
    assert [one["path"] for one in found["suspects"]] == ["amoeba/slip.png"]

    answers = [p for p in model.predict(data, closed=True) if not p.learned_as]
    pairs = [(p.path.split("/")[-2].lower(), p.label) for p in answers if "/star/" not in p.path]
    names = list(model.classes)
    counts = [[found["taken_for"].get(own, {}).get(other, 0) for other in names] for own in names]
    assert counts == confusion_matrix(*zip(*pairs, strict=True), labels=names).tolist()
    with pytest.warns(UserWarning, match="classes not in y_true"):
        class_mean = balanced_accuracy_score(*zip(*pairs, strict=True))
    assert found["class_mean_accuracy"] == pytest.approx(100 * class_mean)
    shown = fscil("evaluate", model.folder, data).stdout
    assert "the model lacks" in shown and f"{found['accuracy']:.1f}% of {len(pairs)}" in shown


def test_evaluate_takes_a_tables_test_side_and_refuses_what_tests_nothing(model, images, tmp_path):
    rows = [f"{file},cyst,test" for file in photos(images, "cyst", 20)]
    rows.append(f"{photos(images, 'coccus')[-1]},cyst,train")
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,label,split", *rows]))
    assert model.evaluate(table).taken_for == {"cyst": {"cyst": 4}}
    with pytest.raises(UserError, match="has learned from all"):
        model.evaluate(folder_of(images, tmp_path / "seen", {"cyst": 2, "star": 2}))
    with pytest.raises(UserError, match="none of the model's classes"):
        model.evaluate(folder_of(images, tmp_path / "other", {"rod": 2, "star": 2}))


@pytest.mark.parametrize(("scale", "offset"), [(20, 0), (0.01, -500)])
def test_the_scale_is_recovered_whatever_the_scores_units(scale, offset):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(8000, 10, generator=generator)
    drawn = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    (trials := Trials()).record(logits / scale + offset, drawn)
    assert trials.fitted_scale() == pytest.approx(scale, rel=0.06)


def test_twenty_right_answers_give_no_certainty():
    scores = torch.tensor([[0.8, 0.1]] * 20)
    (trials := Trials()).record(scores, torch.zeros(20, dtype=torch.long))
    found = nearest_probability(scores, trials.fitted_scale())
    assert found.tolist() == pytest.approx([21 / 22] * 20, abs=1e-3)


def test_the_calibration_error_is_the_weighted_gap_of_scikit_learns_curve():
    chance = np.random.default_rng(0)
    given = chance.uniform(size=500)
    are_right = chance.uniform(size=500) < given**2
    observed, predicted = calibration_curve(are_right, given, n_bins=10)
    weights = np.histogram(given, 10, (0, 1))[0]
    expected = 100 * np.average(abs(observed - predicted), weights=weights)
    assert calibration_error(given, are_right) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(2))
def test_probabilities_and_each_share_hold_on_unseen_images(seed):
    generator = torch.Generator().manual_seed(seed)
    centres = 1 + 0.45 * torch.randn(40, 1, 64, generator=generator)

    def images_of(classes, count):
        labels = torch.tensor(classes).repeat_interleave(count)
        return centres[labels] + torch.randn(len(labels), 1, 64, generator=generator), labels

    embeddings, labels = images_of(range(30), 30)
    samples = [Sample(str(n), str(y), None, None, str(n)) for n, y in enumerate(labels.tolist())]
    evidence, head = Evidence(), CalibratedHead()
    for fold in folds(LabelledImages(samples, labels.tolist())):
        fold.gather_evidence(CalibratedHead(), embeddings, evidence)
    head.add_classes(embeddings, labels)
    found = evidence.calibration()

    def error(shots):
        tests, truth = images_of(range(len(shots)), 100)
        probabilities = nearest_probability(head(tests), found.scale(shots))
        return calibration_error(probabilities, head(tests).argmax(1) == truth)

    best = head(images_of(range(30), 100)[0]).amax(1)
    for keep in (50, 80, 99):
        kept = 100 * (best >= found.threshold([FITTED], keep)).float().mean()
        assert keep - 2 < kept < keep + 8  # a little more, as the folds had fewer images
    assert error([FITTED] * 30) < 5
    head.add_classes(*images_of(range(30, 40), 3))
    assert error([FITTED] * 30 + [3] * 10) < 5


def test_keep_sets_the_threshold_of_predict(model, images):
    def refused(*options):
        result = fscil("predict", model.folder, *photos(images, "amoeba", 18), "--json", *options)
        return sum(answer["label"] is None for answer in json.loads(result.stdout))

    assert Classifier(model.folder, keep=50).threshold > model.threshold
    assert refused("--keep", 50) > refused()
    with pytest.raises(UserError, match="from 50 to 99"):
        Classifier(model.folder, keep=0.9)


def test_a_released_model_does_the_whole_loop_and_says_what_it_lacks(images, tmp_path, caplog):
    folder = shutil.copytree(RELEASED / "classifier", tmp_path / "model")
    before = Classifier(folder).predict(files := photos(images, "cyst", 21))
    outputs = {
        "html": tmp_path / "r.html",
        "counts": tmp_path / "c.csv",
        "sort_into": tmp_path / "s",
    }
    assert [p.label for p in fscil_ray.predict(folder, files, **outputs)] == ["generated_cyst"] * 3
    assert {(p.probability, p.doubtful) for p in before} == {(None, False)}
    assert "has no probabilities" in caplog.text and "no example photos" in caplog.text
    assert "has no probabilities" in fscil("classes", folder).stdout
    with pytest.raises(UserError, match="no threshold that keeps 80%"):
        Classifier(folder, keep=80)

    model = Classifier(folder)
    Image.new("RGB", (9, 9), "navy").save(tmp_path / "navy.png")
    model.add("navy", tmp_path / "navy.png")
    assert len(model.examples()["navy"]) == 1
    model.undo()
    after = Classifier(folder).predict(files)
    assert [p.score for p in after] == pytest.approx([p.score for p in before], abs=1e-6)


@pytest.mark.parametrize(("each", "most_held", "base"), [(8, 1, 6), (25, 5, 4)])
def test_a_small_sets_estimate_keeps_nearly_all_of_it_in_each_fold(each, most_held, base):
    samples = catalog_of(dict.fromkeys("abcdef", each)).samples
    found = folds_for_a_head(LabelledImages(samples, np.repeat(range(6), each).tolist()))
    estimating = [fold for fold in found if fold.tests_fitted]
    assert sum(fold.held for fold in estimating).tolist() == [1] * len(samples)
    assert max(int(fold.labels[fold.held].bincount().max()) for fold in estimating) == most_held
    assert min(len(fold.base) for fold in estimating) == base
    assert sorted(label for fold in found for label in fold.strangers) == list(range(6))
