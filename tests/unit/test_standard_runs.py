"""A run under a standard protocol: its marks, its published figures, and what it reuses."""

import logging
import shutil

import pytest
import timm
from safetensors.torch import save_file

import fscil_ray
from fscil_ray.common.files import read_json, write_json
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.run_tables import run_tables
from tests.helpers import space, trial_planner

SHRUNK = {"protocol.classes": 8, "protocol.base_classes": 4, "protocol.base_samples": 6}
SHRUNK |= {"protocol.ways": 2, "train.epochs": 1, "draws": 2, "device": "cpu", "image_size": 32}


@pytest.fixture(scope="module")
def cache_with_weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standard")
    (folder / "pretrained").mkdir()
    weights = timm.create_model("resnet18").state_dict()
    save_file(weights, folder / "pretrained/resnet18.tv_in1k.safetensors")
    return folder


@pytest.fixture(autouse=True)
def cache(cache_with_weights, monkeypatch):
    monkeypatch.setenv("FSCIL_CACHE", str(cache_with_weights))


def cifar_run(images, out, **options):
    methods = ["frozen", "cosine"]
    options["debug"] = True  # nothing here depends on Ray
    return fscil_ray.run(
        images, out, protocol="cifar100", method=methods, settings=SHRUNK, quiet=True, **options
    )


@pytest.fixture(scope="module")
def run(images, cache_with_weights, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSCIL_CACHE", str(cache_with_weights))
        return cifar_run(images, tmp_path_factory.mktemp("runs") / "out")


def test_the_published_figures_stand_beside_ours_with_each_departure(run, capsys):
    show(run_tables(run))
    printed = " ".join(capsys.readouterr().out.split())
    table = fscil_ray.Report(run.folder, models=False).table("split-1-published")
    [[name, first, published, gap, last, *_]] = table.rows
    assert (name, published.value, gap.value) == ("cosine", 72.93, first.value - 72.93)
    assert f"cosine {first} 72.93 {gap} {last} 47.09" in printed
    departures = run.manifest.methods["cosine"].published["departures"]
    assert sorted(departures) == [
        "protocol.base_classes is 4, not 60",
        "protocol.base_samples is 6, not 500",
        "protocol.classes is 8, not 100",
        "protocol.ways is 2, not 5",
        "random shots, not the official lists",
        "train.epochs is 1, not 100",
    ]
    assert all(line in printed and line in table.note for line in departures)


def test_a_test_image_that_repeats_a_training_image_is_a_departure(images, tmp_path):
    for folder in images.iterdir():
        for number, file in enumerate(sorted(folder.iterdir())):
            place = tmp_path / "data" / ("test" if number < 4 else "train") / folder.name
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, place)
    shutil.copy(file, tmp_path / "data/test" / folder.name / "again.png")
    run = cifar_run(tmp_path / "data", tmp_path / "out")
    departures = run.manifest.methods["cosine"].published["departures"]
    assert "1 test image left out for repeating training images" in departures


@pytest.mark.parametrize("release", ["this", "0.2"])
def test_a_pretrained_row_is_marked_and_ranked_apart(release, run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    if release == "0.2":
        manifest = read_json(folder / "manifest.json")
        for facts in manifest["methods"].values():
            del facts["pretrained"], facts["published"], facts["precision"]
        write_json(folder / "manifest.json", manifest)
    report = fscil_ray.Report(folder, models=False)
    ours, theirs = (report.table(f"split-{number}-summary") for number in (1, 2))
    assert [[row[0] for row in table.rows] for table in (ours, theirs)] == [
        ["cosine"],
        ["frozen ‡"],
    ]
    assert "not ranked" in theirs.note and "‡" not in ours.note
    paragraphs = report.parts(str)
    assert "resnet20, from random weights" in paragraphs["split-1-set-up"]
    assert "from pretrained weights" in paragraphs["split-2-set-up"]


def test_a_search_does_not_rank_pretrained_with_random_weights(images):
    config = SHRUNK | {"protocol": "cifar100", "backbone": "resnet18"}
    with pytest.raises(fscil_ray.UserError, match="would rank the two together"):
        trial_planner(images, space({"pretrained": [True, False]}, config=config))


def test_a_run_says_what_it_reuses_and_can_be_told_not_to(run, images, tmp_path, caplog):
    def seconds(other):
        return other.table("training")["value"].to_pylist()

    with caplog.at_level(logging.INFO):
        assert seconds(cifar_run(images, tmp_path / "again")) == seconds(run)
    assert "Reusing from the cache: 1 trained model (cosine, seed 0), " in caplog.text
    anew = cifar_run(images, tmp_path / "anew", cache=False)
    assert seconds(anew) != seconds(run) and anew.results == run.results
