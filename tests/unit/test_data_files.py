import shutil

import numpy as np
import pytest
from PIL import Image

from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.images import read_square
from fscil_ray.data.pack import build_pack
from fscil_ray.errors import UserError

PIXELS = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)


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
    assert not list(cache.folder("packs").iterdir())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("16.png", PIXELS[..., 0].astype(np.uint16) * 257),
        ("12.tif", np.rint(PIXELS[..., 0] * (4095 / 255)).astype(np.uint16)),
        ("float.tif", (PIXELS[..., 0] / 255).astype(np.float32)),
    ],
)
def test_deep_images_are_scaled_not_clipped(name, values, tmp_path):
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_array_equal(read_square(tmp_path / name, 12, "pad")[..., 1], PIXELS[..., 0])


def test_exif_rotation_and_transparency_look_as_in_a_viewer(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read_square(tmp_path / "turned.png", 12, "pad"), PIXELS)
    Image.new("RGBA", (8, 8)).save(tmp_path / "clear.png")
    assert (read_square(tmp_path / "clear.png", 8, "pad") == 255).all()


def test_resize_rules(tmp_path):
    wide = np.full((8, 16), 200, np.uint8)
    wide[2:6, 1:3] = 0
    Image.fromarray(wide).save(tmp_path / "wide.png")
    dark = {
        rule: (read_square(tmp_path / "wide.png", 16, rule)[..., 0] < 100).sum()
        for rule in ("pad", "stretch", "crop")
    }
    assert dark == {"pad": 8, "stretch": 16, "crop": 0}


@pytest.mark.parametrize("resize", ["pad", "stretch", "crop"])
def test_a_large_jpeg_gives_the_picture_of_its_fully_decoded_copy(tmp_path, resize):
    blotches = np.random.default_rng(0).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.fromarray(blotches).resize((2803, 2101)).save(tmp_path / "a.jpg", exif=exif)
    Image.open(tmp_path / "a.jpg").rotate(-90, expand=True).save(tmp_path / "a.bmp")
    drafted, whole = (read_square(tmp_path / name, 64, resize) for name in ("a.jpg", "a.bmp"))
    assert np.abs(drafted.astype(int) - whole).mean() < 1.5
