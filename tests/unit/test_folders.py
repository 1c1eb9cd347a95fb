"""Which level of folders is the classes, and what is said of the files that are not used."""

import re
from collections import Counter

import pytest

from fscil_ray.config.schema import DataSettings
from fscil_ray.data.catalog import read_catalog
from fscil_ray.errors import UserError
from fscil_ray.reporting.run_images import RunImages


def tree(root, folders, names=("1.png", "2.png")):
    """Each file holds its own path, which is enough for all but decoding."""
    for folder in folders.split():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name in names:
            (root / folder / name).write_text(f"{folder}/{name}")
    return root


def classes(root, with_validation=False, **settings):
    samples = read_catalog(root, 1, DataSettings(**settings), with_validation).samples
    return dict(Counter(sample.label for sample in samples))


@pytest.mark.parametrize(
    "folders",
    [
        "train/a train/b val/a val/b runs/classify",
        "train/a train/b runs/classify/exp",
        "a b runs/detect",
        "download/archive/a download/archive/b",
        "Training/a Training/b test",
        "a/slide_A b/Slide2",
        "a/2023-05-01 b/2024-01-02",
        "a/pond1 b/pond2",
        "a/images b/images",
    ],
)
def test_the_classes_are_found_and_every_other_file_is_mentioned(folders, tmp_path):
    root = tree(tmp_path / "data", folders)
    assert classes(root) == {"a": 2, "b": 2}
    found = read_catalog(root, with_validation=True)
    assert len(found.samples) + len(found.unused) == 2 * len(folders.split())


def test_a_class_may_be_called_train_or_have_a_folder_of_further_images(tmp_path):
    root = tree(tmp_path / "data", "train bus bus/Paris car")
    assert classes(root) == {"bus": 4, "car": 2, "train": 2}


@pytest.mark.parametrize(
    "folders",
    [
        "2023/Daphnia 2023/Bosmina 2024/Daphnia",
        "Cladocera/Daphnia Cladocera/Bosmina Copepoda/Cyclops",
        "Cladocera/Daphnia Cladocera/Bosmina Rotifera Ciliata Algae",
        "site1/c0 site1/c1 site2/c0",
        "Cladocera/sp1 Cladocera/sp2 Copepoda/sp3",
        "train/2023/05/Daphnia train/2024/06/Bosmina val/2023/05/Daphnia",
        "train/train/Daphnia train/train/Bosmina test/test/Daphnia",
    ],
)
def test_where_two_levels_could_be_meant_the_refusal_offers_each(folders, tmp_path):
    root = tree(tmp_path / "data", folders)
    with pytest.raises(UserError, match="Several levels") as caught:
        classes(root)
    *others, deepest = map(int, re.findall(r"--set data.level=(\d)", str(caught.value)))
    innermost = {f.rpartition("/")[2] for f in folders.split() if f.count("/") == deepest - 1}
    assert others and classes(root, level=deepest).keys() == innermost


def test_levels_are_joined_and_sides_above_them_are_kept(tmp_path):
    root = tree(tmp_path / "data", "train/Arcella/sp train/Amoeba/sp test/Amoeba/sp runs/a/b")
    found = read_catalog(root, settings=DataSettings(level="2,3"))
    assert {(sample.label, sample.side) for sample in found.samples} == {
        ("Arcella sp", "train"),
        ("Amoeba sp", "train"),
        ("Amoeba sp", "test"),
    }
    with pytest.raises(UserError, match="is for tables"):
        classes(root, level=2, label="species")


def test_only_fit_and_check_take_a_validation_side(tmp_path):
    root = tree(tmp_path / "data", "train/a train/b valid/a test/b")
    assert classes(root, with_validation=True) == {"a": 4, "b": 4}
    assert classes(root) == {"a": 2, "b": 4} and "valid/a/1.png" in read_catalog(root).notes[0]


def test_emds7_in_folders_of_ranges_takes_its_codes_and_a_users_folders_win(tmp_path):
    for root, folders in (("ranges", ["set/G001~G005", "set/G006-G010"]), ("own", ["x", "y"])):
        for folder, codes in zip(folders, [(1, 2), (6, 7)], strict=True):
            tree(tmp_path / root, folder, [f"EMDS7-G00{code}-001-0400.png" for code in codes])
        tree(tmp_path / root, ".", ["figure.png", ".hidden.png"])
        assert read_catalog(tmp_path / root).unused == [".hidden.png", "figure.png"]
    assert list(classes(tmp_path / "ranges")) == ["G001", "G002", "G006", "G007"]
    assert classes(tmp_path / "own") == {"x": 2, "y": 2}


def test_a_report_finds_an_earlier_runs_images_in_a_layout_that_now_needs_a_setting(tmp_path):
    root = tree(tmp_path / "data", "A/x A/y B/z")
    (root / "t.csv").write_text("file,class,species\nA/x/1.png,A,x\nA/y/1.png,A,y\nB/z/1.png,B,z")
    for data, settings in ((root, {"level": 1}), (root / "t.csv", {"label": "class"})):
        then = read_catalog(data, settings=DataSettings(**settings))
        assert (
            RunImages(data, {"data_fingerprint": then.fingerprint}).catalog.samples == then.samples
        )
