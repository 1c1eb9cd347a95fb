"""One picture, as cameras and editors save it: the same pixels, or a message with the cause."""

import io
import subprocess
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms

from fscil_ray.data.images.squares import read_square

PIXELS = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
GREY = PIXELS[..., :1].repeat(3, -1)
SMOOTH = np.asarray(Image.fromarray(PIXELS[:3, :3]).resize((64, 64), Image.Resampling.BILINEAR))


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF"])
def test_exif_rotation_in_each_format_under_a_wrong_extension(kind, tmp_path):
    pillow_heif.register_heif_opener()  # to write one
    options = {"exif": turned_by_exif().tobytes()} | ({"quality": 95} if kind != "TIFF" else {})
    Image.fromarray(np.rot90(SMOOTH)).save(tmp_path / "a.gif", kind, **options)
    assert np.abs(read_square(tmp_path / "a.gif", 64, "pad").astype(int) - SMOOTH).mean() < 3


def test_a_decoder_is_imported_only_for_a_file_that_needs_it(tmp_path):
    pillow_heif.from_pillow(Image.fromarray(SMOOTH)).save(tmp_path / "a.heic")
    (tmp_path / "b.png").write_bytes(imagecodecs.png_encode(SMOOTH.astype(np.uint16)))
    Image.fromarray(SMOOTH).save(tmp_path / "c.jpg")
    script = """if True:
        import pathlib, sys
        sys.modules.update(dict.fromkeys(sys.argv[1:]))
        from fscil_ray.data.images.squares import read_square
        for file in sorted(pathlib.Path().glob("[abc].*")):
            try:
                read_square(file, 8, "pad")
                print("read")
            except ValueError as error:
                print(error)
    """

    def read_without(*modules):
        command = [sys.executable, "-c", script, *modules]
        return subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    assert read_without() == ["read"] * 3
    heic, deep, plain = read_without("pillow_heif", "imagecodecs", "tifffile")
    assert heic.endswith("pip install pillow-heif") and deep.endswith("pip install imagecodecs")
    assert plain == "read"


@pytest.mark.parametrize(
    ("name", "mode"), [("a.jpg", "CMYK"), ("a.tif", "CMYK"), ("a.png", "RGBA")]
)
def test_other_colour_modes(name, mode, tmp_path):
    Image.fromarray(SMOOTH).convert(mode).save(tmp_path / name)
    assert np.abs(read_square(tmp_path / name, 64, "pad").astype(int) - SMOOTH).mean() < 3


def test_transparency_lies_on_white(tmp_path):
    Image.new("RGBA", (8, 8)).save(tmp_path / "a.png")
    Image.new("P", (8, 8)).save(tmp_path / "b.gif", transparency=0)
    (tmp_path / "c.png").write_bytes(imagecodecs.png_encode(np.zeros((8, 8, 2), np.uint16)))
    assert all((read_square(file, 8, "pad") == 255).all() for file in tmp_path.glob("?.*"))


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored(tmp_path):
    wide = imagecodecs.cms_profile("adobergb")
    srgb, stored = ImageCms.createProfile("sRGB"), ImageCms.ImageCmsProfile(io.BytesIO(wide))
    converted = ImageCms.profileToProfile(Image.fromarray(SMOOTH), srgb, stored)
    converted.save(tmp_path / "a.png", icc_profile=wide)
    assert np.abs(np.asarray(converted, int) - SMOOTH).mean() > 3
    assert np.abs(read_square(tmp_path / "a.png", 64, "pad").astype(int) - SMOOTH).mean() < 1
    Image.fromarray(SMOOTH).save(tmp_path / "b.png", icc_profile=b"damaged")
    np.testing.assert_array_equal(read_square(tmp_path / "b.png", 64, "pad"), SMOOTH)


def test_previews_inside_a_file_are_not_a_stack(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(SMOOTH)
        file.write(SMOOTH[::4, ::4], subfiletype=1)
    picture = Image.fromarray(SMOOTH)
    picture.save(tmp_path / "b.jpg", "MPO", save_all=True, append_images=[picture.rotate(90)])
    for file in tmp_path.glob("?.*"):
        assert np.abs(read_square(file, 64, "pad").astype(int) - SMOOTH).mean() < 3


def two_pictures(file):
    Image.fromarray(PIXELS).save(file, save_all=True, append_images=[Image.fromarray(SMOOTH)])


def animation(file):
    first, second = Image.fromarray(PIXELS), Image.fromarray(GREY)
    first.save(file, "GIF", save_all=True, append_images=[second])


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda f: tifffile.imwrite(f, np.zeros((5, 8, 8), np.uint8)), "several images"),
        (two_pictures, "not one stack"),
        (animation, "several images"),
        (lambda f: tifffile.imwrite(f, PIXELS, subfiletype=1), "raw file"),
        (lambda f: tifffile.imwrite(f, np.float32([[np.inf, np.nan]])), "finite"),
        (lambda f: tifffile.imwrite(f, np.zeros((8, 8, 5), "H"), planarconfig="contig"), "5 "),
        (lambda f: f.touch(), "empty"),
        (lambda f: f.write_text("%!PS-Adobe-3.0 EPSF-3.0"), "not an image"),
        (lambda f: f.write_bytes(imagecodecs.png_encode(SMOOTH)[:900]), "truncated"),
    ],
)
def test_what_has_no_one_picture_is_refused_with_its_cause(write, cause, tmp_path):
    write(tmp_path / "a.tif")
    with pytest.raises((ValueError, OSError), match=cause):
        read_square(tmp_path / "a.tif", 8, "pad")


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
    Image.fromarray(blotches).resize((2803, 2101)).save(tmp_path / "a.jpg", exif=turned_by_exif())
    Image.open(tmp_path / "a.jpg").rotate(-90, expand=True).save(tmp_path / "a.bmp")
    drafted, whole = (read_square(tmp_path / name, 64, resize) for name in ("a.jpg", "a.bmp"))
    assert np.abs(drafted.astype(int) - whole).mean() < 1.5
