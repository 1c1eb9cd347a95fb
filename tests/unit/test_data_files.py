import shutil

import numpy as np
import pytest
from PIL import Image

from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.pack import build_pack
from fscil_ray.errors import UserError


def content(catalog):
    return sorted((sample.label, sample.digest) for sample in catalog.samples)


@pytest.fixture
def copy(images, tmp_path):
    return shutil.copytree(images, tmp_path / "images")


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("path,label\n", "images/{0}/{1},{0}\n", "utf-8"),
        ("Label;Notes;File\r\n;;\r\n", " {0} ;a, b;images\\{0}\\{1}\r\n", "utf-8-sig"),
        ("filename\tclass\n", '"./images/{0}/{1}"\t{0}\n\n', "utf-8"),
        ("sep=;\nPond, 2024;\nFile name;Species;;\n", "images/{0}/{1};{0}\u00a0;;\n", "utf-8"),
    ],
)
def test_a_csv_gives_the_same_catalog_as_the_folder(copy, header, row, encoding):
    rows = [row.format(file.parent.name, file.name) for file in copy.glob("*/*")]
    (copy.parent / "labels.csv").write_bytes("".join([header, *rows]).encode(encoding))
    assert content(read_catalog(copy.parent / "labels.csv")) == content(read_catalog(copy))


def test_all_of_a_csvs_bad_rows_are_named_by_line(tmp_path):
    (tmp_path / "a.png").touch()
    rows = ["path,label,split", "a.png,x,train", "gone.png,x,test", "a.png,,test", "a.png,y,train"]
    (tmp_path / "labels.csv").write_text("\n".join([*rows, "a.png,x,tset", "a.png,x,y,train"]))
    with pytest.raises(UserError) as caught:
        read_catalog(tmp_path / "labels.csv")
    for expected in ("3: no file", "4: the label", "5: a.png is listed", "6: the split", "7: more"):
        assert f"line {expected}" in str(caught.value)


def test_clutter_is_ignored_and_other_files_are_mentioned(copy, images):
    folder = copy / "generated_rod"
    for name in ("._000.png", ".ipynb_checkpoints/000.png", "../__MACOSX/a.png", "notes.txt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("clutter")
    (folder / "000.png").rename(folder / "000.PNG")
    (folder / "loop").symlink_to(copy)
    catalog = read_catalog(copy)
    assert content(catalog) == content(read_catalog(images))
    assert catalog.notes == ["Not used, as they are not class images: generated_rod/notes.txt."]


def test_train_and_test_folders_match_classes_by_name(tmp_path):
    for n, folder in enumerate(["Train/cafe\u0301", "Train/tea", "test/caf\u00e9"]):
        (tmp_path / "set" / folder).mkdir(parents=True)
        (tmp_path / "set" / folder / "a.png").write_text(str(n))
    sides = [(sample.label, sample.side) for sample in read_catalog(tmp_path / "set").samples]
    assert sides == [("café", "train"), ("tea", "train"), ("café", "test")]
    (tmp_path / "set/test/café").rename(tmp_path / "set/test/teas")
    with pytest.raises(UserError, match=r"'teas'\. Did you mean 'tea'"):
        read_catalog(tmp_path / "set")


def test_misnamed_sides_do_not_become_two_classes(images, tmp_path):
    for name in ("train_set", "test_set"):
        shutil.copytree(images, tmp_path / "set" / name)
    with pytest.raises(UserError, match="Rename them to train and test"):
        read_catalog(tmp_path / "set")


def test_the_pack_holds_the_decoded_images_and_is_built_once(copy, cache, monkeypatch):
    monkeypatch.setattr("fscil_ray.data.pack.CHUNK_BYTES", 100_000)
    catalog = read_catalog(copy)
    packed = build_pack(catalog, 64, "pad", cache).open(cache)([s.digest for s in catalog.samples])
    np.testing.assert_array_equal(packed, [Image.open(copy / s.path) for s in catalog.samples])
    shutil.rmtree(copy)
    assert cache.has(build_pack(catalog, 64, "pad", cache).name)


def test_every_unreadable_image_is_named_at_once(copy, cache):
    folder = copy / "generated_rod"
    (folder / "cut.png").write_bytes((folder / "000.png").read_bytes()[:200])
    (folder / "empty.jpg").touch()
    (folder / "phone.heic").write_text("not decodable")
    with pytest.raises(UserError, match=r"(?s)3 of the images.*cut\.png.*empty\.jpg.*phone\.heic"):
        build_pack(read_catalog(copy), 16, "pad", cache)
    assert not list(cache.root.glob("packs/*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,Daphnia\nb.png,daphnia", "'Daphnia' and 'daphnia' differ only"),
        ("path,label,Label\na.png,x,y", "two columns named 'label'"),
        ("path,label\na.png,x\0", "control character"),
        ("a.png,x", "It starts with: a.png,x"),
        ("Title\npath,label\nc.png,x", "line 3: no file"),
        ("path,label\na.png,Café".encode("cp1252"), "Save it as 'CSV UTF-8'"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_the_cause(text, message, tmp_path):
    for name in ("a.png", "b.png"):
        (tmp_path / name).touch()
    (tmp_path / "labels.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    with pytest.raises(UserError, match=message):
        read_catalog(tmp_path / "labels.csv")


def test_a_csv_finds_a_name_that_a_mac_has_decomposed(tmp_path):
    (tmp_path / "cafe\u0301 硅藻.png").touch()
    (tmp_path / "labels.csv").write_text("path,label\ncaf\u00e9 硅藻.png,Водоросль")
    [sample] = read_catalog(tmp_path / "labels.csv").samples
    assert sample[:2] == ("cafe\u0301 硅藻.png", "Водоросль")


def test_an_archive_is_refused_and_its_unpacked_wrapper_is_looked_through(images, tmp_path):
    shutil.copytree(images, tmp_path / "unpacked/images")
    (tmp_path / "unpacked/__MACOSX/images").mkdir(parents=True)
    assert content(read_catalog(tmp_path / "unpacked")) == content(read_catalog(images))
    (tmp_path / "images.zip").touch()
    with pytest.raises(UserError, match="Unpack it"):
        read_catalog(tmp_path / "images.zip")
