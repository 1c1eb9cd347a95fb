"""`add --from`, `merge`, `undo`, and the warning of `add --more`."""

import csv
import shutil
from pathlib import Path

import openpyxl
import pytest
import torch
from safetensors.torch import load_file

import fscil_ray
from fscil_ray import Classifier, UserError
from tests.saved_models import SIZES, SMALL, folder_of, fscil, photos, rows_of


def head_of(model):
    return load_file(model.folder / "head.safetensors")


def prototype(model, name):
    return head_of(model)["prototypes"][list(model.classes).index(name)]


def write_rows(file, rows, encoding="utf-8-sig", delimiter=","):
    with file.open("w", encoding=encoding, newline="") as text:
        writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return file


def write_workbook(file, rows):
    book = openpyxl.Workbook()
    for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append([int(cell) if cell.isdigit() else cell or None for cell in row])
    book.save(file)
    return file


@pytest.fixture
def rows(model, images, tmp_path, monkeypatch):
    """`predict`'s CSV for 3 photos each of coccus, cyst and star, a class that the model lacks."""
    monkeypatch.chdir(tmp_path)
    model.rename("coccus", "007")
    model.rename("cyst", "=Cysté")
    folder_of(images, Path("-new"), {"coccus": 3, "cyst": 3, "star": 3}, start=20)
    fscil_ray.predict(model, "-new", csv="answers.csv")
    found = rows_of(Path("answers.csv"))
    assert [row["label"] for row in found[:6]] == ["007"] * 3 + ["'=Cysté"] * 3
    return found


@pytest.mark.parametrize("saved_as", ["csv", "semicolons", "unicode text", "workbook"])
def test_only_confirmed_and_corrected_rows_are_learned(model, rows, saved_as, tmp_path):
    rows[0]["confirmed"], rows[3]["confirmed"], rows[4]["confirmed"] = "X", "TRUE", "no"
    rows[5]["label"] = ""
    rows[6]["label"], rows[7]["label"] = 'Étoile; 5, "arms"', ' étoile; 5, "arms" '
    (tmp_path / "elsewhere").mkdir()
    file = {
        "csv": lambda: write_rows(Path("elsewhere/edited.csv"), rows),
        "semicolons": lambda: write_rows(Path("edited.csv"), rows, delimiter=";"),
        "unicode text": lambda: write_rows(Path("edited.txt"), rows, "utf-16", "\t"),
        "workbook": lambda: write_workbook(Path("edited.xlsx"), rows),  # where 007 becomes 7
    }[saved_as]()
    before = model.classes
    result = fscil("add", model.folder, "--from", file)
    assert "the new class 'Étoile; 5, \"arms\"' from 2 images" in result.stdout
    learned = {"007": 19, "=Cysté": 19, 'Étoile; 5, "arms"': 2}
    assert Classifier(model.folder).classes == before | learned
    assert {added.learned for added in model.add_from(file)} == {0}
    assert model.undo() == f"learning from {file.name}" and model.classes == before


def test_a_second_thought_moves_a_photo_to_its_class(model, rows):
    before = prototype(model, "007")
    rows[3]["label"] = "007"
    model.add_from(write_rows(Path("first.csv"), rows))
    rows[3] |= {"label": "'=Cysté", "confirmed": "x"}
    model.add_from(write_rows(Path("second.csv"), rows))
    assert (model.classes["007"], model.classes["=Cysté"]) == (18, 19)
    torch.testing.assert_close(prototype(model, "007"), before, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({}, "no row that a person has checked"),
        ({"confirmed": "maybe"}, "line 2: 'confirmed' holds 'maybe'"),
        ({"label": "amoebba"}, "line 2: 'amoebba' is nearly 'amoeba'.*--new"),
        ({"label": "1-Mar", "predicted": "1-Mar", "confirmed": "x"}, "no longer has.*'1-Mar'"),
        ({"path": "gone.png", "confirmed": "x"}, "'gone.png' is not found"),
        ({"path": "'-new/star/020.png", "confirmed": "x"}, "no longer the photo that was checked"),
    ],
)
def test_a_doubtful_row_is_named_and_nothing_is_learned(model, rows, edit, message):
    before = model.classes
    rows[0] |= edit
    with pytest.raises(UserError, match=message):
        model.add_from(write_rows(Path("edited.csv"), rows))
    assert Classifier(model.folder).classes == before


def test_a_near_name_is_taken_when_it_is_declared_or_numbered(model, rows):
    rows[6]["label"], rows[7]["label"], rows[8]["label"] = "amoebae", "larva no. 1", "larva no. 2"
    added = model.add_from(write_rows(Path("edited.csv"), rows), new=["Amoebae"])
    assert [one.name for one in added if one.is_new] == ["amoebae", "larva no. 1", "larva no. 2"]


def test_a_table_must_show_what_was_checked_and_agree_with_itself(model, rows):
    plain = [{"path": row["path"][1:], "label": "amoeba"} for row in rows]
    with pytest.raises(UserError, match="does not show which rows"):
        model.add_from(write_rows(Path("plain.csv"), plain))
    twice = [rows[0] | {"confirmed": "x"}, rows[0] | {"label": "amoeba"}]
    with pytest.raises(UserError, match="line 3: this 'amoeba' is the same photo as the '007'"):
        model.add_from(write_rows(Path("twice.csv"), twice))


def test_merged_classes_equal_one_that_was_added_whole(model, images):
    rods = photos(images, "rod")
    for name, own in {"young": rods[:2], "old": rods[2:5], "whole": rods[:5]}.items():
        model.add(name, own)
    assert fscil("merge", model.folder, "Young", "old").exit_code == 0
    model = Classifier(model.folder)
    assert model.classes == SIZES | {"old": 5, "whole": 5}
    torch.testing.assert_close(
        prototype(model, "old"), prototype(model, "whole"), atol=1e-5, rtol=0
    )
    with pytest.raises(UserError, match="the same class"):
        model.merge("old", "OLD")


def test_a_head_without_means_refuses_to_merge(images, tmp_path):
    data = folder_of(images, tmp_path / "data", {"rod": 3, "star": 3})
    model = fscil_ray.fit(data, tmp_path / "model", settings=SMALL | {"method.name": "fecam"})
    with pytest.raises(UserError, match="keeps no mean"):
        model.merge("rod", "star")
    assert len(fscil_ray.predict(model, photos(images, "rod"), html=tmp_path / "r.html")) == 24


@pytest.mark.parametrize(
    "change", [["remove", "cyst"], ["merge", "cyst", "coccus"], ["rename", "cyst", "spore"]]
)
def test_undo_restores_the_model_exactly_and_only_once(model, change):
    head, examples = (model.folder / "head.safetensors").read_bytes(), model.examples()
    assert fscil(change[0], model.folder, *change[1:]).exit_code == 0
    assert fscil("remove", model.folder, "no such class").exit_code != 0
    assert "'cyst'" in fscil("undo", model.folder).stdout
    assert (model.folder / "head.safetensors").read_bytes() == head
    assert Classifier(model.folder).examples() == examples
    with pytest.raises(UserError, match="no change to undo"):
        model.undo()


def test_more_warns_of_photos_that_look_like_another_class(model, images, tmp_path):
    assert model.add("cyst", photos(images, "cyst", 18, 21), more=True).warnings == []
    [warning] = model.add("cyst", photos(images, "coccus", 18, 21), more=True).warnings
    assert "more like 'coccus' than like 'cyst'" in warning and "fscil undo" in warning
    model.undo()
    slip = shutil.copy(photos(images, "coccus")[-2], tmp_path / "slip.png")
    [warning] = model.add("cyst", [*photos(images, "cyst", 21), slip], more=True).warnings
    assert "slip.png ('coccus')" in warning and "021" not in warning


@pytest.mark.parametrize("words", [[], ["rod"], ["rod", "a.png", "--from", "a.csv"]])
def test_add_takes_a_name_with_images_or_a_table(model, words):
    assert "Give either" in str(fscil("add", model.folder, *words).exception)
