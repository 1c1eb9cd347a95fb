"""`predict --counts` and `--sort-into`."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import fscil_ray
from fscil_ray import Classifier, UserError
from tests.saved_models import fscil, photos, rows_of


@pytest.fixture
def samples(images, tmp_path, monkeypatch):
    """Two folders whose files share their names."""
    monkeypatch.chdir(tmp_path)
    cysts, cocci = photos(images, "cyst", 20), photos(images, "coccus", 20)
    for sample, files in {"lake": cysts[:3] + cocci[:1], "=pond é": cysts[3:]}.items():
        (folder := Path("new", sample)).mkdir(parents=True)
        for number, file in enumerate(files):
            shutil.copy(file, folder / f"{number}.png")
    Image.new("RGB", (40, 40), "black").save("new/lake/night.png")
    return Path("new")


def counted(file):
    """Each sample's counts, without the zeros."""
    return {
        row.pop("sample"): {name: int(count) for name, count in row.items() if count != "0"}
        for row in rows_of(Path(file))
    }


def files_in(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_counts_keep_the_doubtful_the_unknown_and_the_unreadable_apart(model, samples):
    (samples / "lake/broken.png").write_bytes(b"no picture")
    model.rename("coccus", "@total")
    result = fscil("predict", model.folder, samples, "--counts", "counts.csv")
    assert "1 of 7 files" in str(result.exception)
    assert counted("counts.csv") == {
        "new/=pond é": {"cyst": 1, "(total)": 1},
        "new/lake": {"cyst": 3, "'@total": 1, "(unknown)": 1, "(unreadable)": 1, "(total)": 6},
    }
    fscil("predict", model.folder, samples / "=pond é", "--counts", "counts.csv", "--doubt", 1)
    assert counted("counts.csv") == {"new/=pond é": {"(doubtful)": 1, "(total)": 1}}


def test_a_checked_photo_counts_as_what_the_person_said(model, samples):
    Path("checked.csv").write_text("path,label,confirmed\nnew/=pond é/0.png,amoeba,x", "utf-8")
    model.add_from("checked.csv")
    doubting = Classifier(model.folder, doubt=1)
    [answer] = fscil_ray.predict(doubting, samples / "=pond é", counts="c.csv", sort_into="sorted")
    assert (answer.label, answer.learned_as) == ("cyst", "amoeba")
    assert counted("c.csv") == {"new/=pond é": {"amoeba": 1, "(total)": 1}}
    assert list(files_in("sorted")) == ["amoeba/0.png"]


def test_a_tables_column_gives_the_samples(model, samples):
    lines = ["Photo;Net haul", "lake/0.png;=A", ";lost", "lake/3.png;=A", "=pond é/0.png;"]
    (table := samples / "hauls.csv").write_text("\n".join(lines), "utf-16")
    fscil_ray.predict(model, table, counts="counts.csv", sample="net haul")
    assert counted("counts.csv") == {
        "'=A": {"coccus": 1, "cyst": 1, "(total)": 2},
        "(no sample)": {"cyst": 1, "(total)": 1},
    }
    with pytest.raises(UserError, match=r"no column 'station'\. It has 'Photo', 'Net haul'"):
        fscil_ray.predict(model, table, counts="counts.csv", sample="station")
    with pytest.raises(UserError, match="is no table"):
        fscil_ray.predict(model, samples, counts="counts.csv", sample="station")


def test_sorting_copies_and_never_moves_or_replaces(model, samples):
    originals = files_in(samples)
    Path("sorted/cyst").mkdir(parents=True)
    Path("sorted/cyst/1.png").write_text("mine")
    fscil_ray.predict(model, samples, sort_into="sorted")
    copies = files_in("sorted")
    assert copies.pop("cyst/1.png") == b"mine" and files_in(samples) == originals
    assert sorted(copies.values()) == sorted(originals.values())
    names = ["0", "0 (2)", "1 (2)", "2"]
    assert set(copies) == {"_unknown/night.png", "coccus/3.png", *(f"cyst/{n}.png" for n in names)}

    Path("sorted/cyst/2.png").rename("sorted/coccus/2.png")  # a person knows better
    by_hand = files_in("sorted")
    shown = fscil("predict", model.folder, samples, "--sort-into", "sorted").stdout
    assert files_in("sorted") == by_hand and "already held 6. Of those, 1 stay" in shown


@pytest.mark.parametrize(
    ("names", "folders"),
    [
        (["../up", "CON"], {"_._up", "_CON"}),
        (["a/b", "A:b"], {"a_b", "A_b (2)"}),
        (["_unknown", "sp."], {"_unknown (2)", "sp_"}),
    ],
)
def test_any_name_becomes_a_folder_of_its_own(model, samples, names, folders):
    model.rename("coccus", names[0])
    model.rename("cyst", names[1])
    fscil_ray.predict(model, samples, sort_into="sorted")
    assert {folder.name for folder in Path("sorted").iterdir()} == folders | {"_unknown"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sort_into": "new/sorted"}, "lies inside new"),
        ({"csv": "a.csv", "counts": "./a.csv"}, "two different files"),
        ({"html": "review"}, "ends in .html"),
        ({"sample": "haul"}, "Add --counts"),
        ({"counts": "mine.csv"}, "Not replacing mine.csv"),
        ({"html": "mine.html"}, "Not replacing mine.html"),
    ],
)
def test_an_unusable_output_is_refused_before_anything_is_written(model, samples, options, message):
    for name in ("mine.csv", "mine.html"):
        Path(name).write_text("mine")
    before = files_in(".")
    with pytest.raises(UserError, match=message):
        fscil_ray.predict(model, samples, **{"sort_into": "sorted"} | options)
    assert files_in(".") == before
