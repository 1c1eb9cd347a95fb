"""Deep images, channels and margins: what a model sees, and what keeps the rule."""

import io
import json
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from typer.testing import CliRunner

import fscil_ray
from fscil_ray.cli import app
from fscil_ray.config.schema import DataSettings, Reading
from fscil_ray.config.sources import as_yaml, build_config, flatten, parse_assignments, read_yaml
from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.images.squares import read_square
from fscil_ray.data.pack import build_pack
from fscil_ray.search.space import read_space

SIDE = 48
SMALL = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "precision": "fp32"}
SMALL |= {"method.name": "frozen"}
RGB = {"photometric": "rgb"}


def scene(seed=0, channels=()):
    """8-bit blotches, with a black and a white patch."""
    coarse = np.random.default_rng(seed).integers(20, 236, (8, 8, *channels), dtype=np.uint8)
    coarse[0, 0], coarse[-1, -1] = 0, 255
    return coarse.repeat(6, 0).repeat(6, 1)


GREY, COLOUR = scene(), scene(1, [3])


def seen(content, **reading):
    return read_square(io.BytesIO(content), SIDE, "stretch", Reading(**reading)).astype(int)


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def assert_shows(found, expected, within=1):
    assert np.abs(found - np.atleast_3d(expected)).max() <= within


@pytest.mark.parametrize(
    ("black", "white", "kind"),
    [
        (0, 255, "u2"),
        (0, 1023, "u2"),
        (0, 16383, "u2"),
        (0, 65535, "u2"),
        (33_000, 36_800, "u2"),
        (-1000, 500, "i2"),
        (-128, 127, "i1"),
        (4 * 10**9, 4 * 10**9 + 1000, "u4"),
        (0, 1, "f2"),
        (0, 2.5, "f4"),
        (-3e-9, 2e-9, "f4"),
        (0, 1e200, "f8"),
        (0, 7, "c8"),
    ],
)
def test_any_sample_type_and_band_shows_its_content(black, white, kind):
    for picture, options in ((GREY, {}), (COLOUR, RGB)):
        values = black + picture * ((white - black) / 255)
        values = (values if kind[0] in "fc" else np.rint(values)).astype(kind)
        assert_shows(seen(tiff(values, **options)), picture)
        assert_shows(seen(tiff(values, byteorder=">", compression="zlib", **options)), picture)


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
def test_other_deep_formats(picture):
    values = picture.astype("u2") * 4
    header = b"P%d 48 48 65535\n" % (5 if picture is GREY else 6)
    assert_shows(seen(header + values.astype(">u2").tobytes()), picture)
    assert_shows(seen(imagecodecs.png_encode(values)), picture)
    assert_shows(seen(imagecodecs.jpeg2k_encode(values, reversible=True)), picture)


@pytest.mark.parametrize("seed", range(20))
def test_exposure_and_stray_pixels_change_nothing_else(seed):
    chance = np.random.default_rng(seed)
    plain = chance.choice([0, 300, 9000]) + 10.0 * scene(seed) + chance.uniform(0, 9, GREY.shape)
    later = np.rint(plain * chance.uniform(0.3, 4)).astype("u2")
    is_stray = chance.random(GREY.shape) < 0.003
    is_stray[10:12, 20:22] = True
    later[is_stray] = chance.choice([0, 65535], is_stray.sum())
    assert_shows(seen(tiff(later))[~is_stray], seen(tiff(plain.astype("u2")))[~is_stray][None], 2)


@pytest.mark.parametrize("value", [0, 4000, 5000, 65535])
def test_a_lone_hot_or_dead_pixel_leaves_no_trace(value):
    plain = GREY.astype("u2") * 16
    plain[18:24, 18:24] = 2000
    spoiled = plain.copy()
    spoiled[20, 20] = value
    assert_shows(seen(tiff(spoiled)), seen(tiff(plain)), within=0)


def test_a_widened_picture_is_the_8_bit_one_and_a_pale_one_stays_pale():
    assert_shows(seen(tiff((GREY // 3).astype("u2") * 257)), GREY // 3, within=0)
    pale = 105 + GREY * (150 / 255)
    assert_shows(seen(tiff(np.rint(pale * 16).astype("u2"))), pale)


def test_sparse_content_and_a_background_of_nan_are_shown():
    spots = np.zeros_like(GREY)
    spots[7::16, 7::16] = 255
    assert_shows(seen(tiff(spots.astype("u2") * 3)), spots)
    assert_shows(seen(tiff(np.where(GREY, GREY, np.nan).astype("f4"))), GREY)


def test_a_fixed_range_keeps_brightness():
    assert_shows(seen(tiff(100 + GREY.astype("u2") * 2), range=[100, 1120]), GREY / 2)


DEEP, DEEP_COLOUR = GREY.astype("u2") * 16, COLOUR.astype("u2") * 16
OPAQUE = np.full((SIDE, SIDE, 1), 65535, "u2")


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (4080 - DEEP, {"photometric": "miniswhite"}, GREY),
        (DEEP_COLOUR.transpose(2, 0, 1), RGB | {"planarconfig": "separate"}, COLOUR),
        (np.dstack([DEEP_COLOUR, OPAQUE]), RGB | {"extrasamples": [2]}, COLOUR),
        (np.dstack([(~COLOUR).astype("u2") * 257, 0 * OPAQUE]), {"photometric": 5}, COLOUR),
    ],
    ids=["inverted", "planar", "alpha", "cmyk"],
)
def test_a_deep_tiff_follows_its_tags(values, options, expected):
    assert_shows(seen(tiff(values, **options)), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_picture_is_turned_as_pillow_turns_an_ordinary_one(orientation):
    tag = {"extratags": [(274, "H", 1, orientation)]}
    assert_shows(seen(tiff(DEEP, **tag)), seen(tiff(GREY, **tag)))


@pytest.mark.parametrize("kind", ["u1", "u2", "f4"])
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("flavour", [{"imagej": True}, {"ome": True}, {}])
def test_a_composite_is_one_colour_picture(kind, count, flavour):
    exposures = 1 if kind == "u1" else np.array([16, 4, 9])
    planes = (COLOUR * exposures).astype(kind).transpose(2, 0, 1)[:count]
    content = tiff(planes, photometric="minisblack", metadata={"axes": "CYX"}, **flavour)
    assert_shows(seen(content), COLOUR * (np.arange(3) < count))


def test_an_empty_channel_stays_dark():
    noise = np.random.default_rng(0).integers(100, 106, GREY.shape).astype("u2")
    content = tiff(np.stack([DEEP, noise]), imagej=True, metadata={"axes": "CYX"})
    assert seen(content)[..., 1].max() < 5


@pytest.mark.parametrize(
    ("axes", "shape"), [("CYX", [5]), ("ZYX", [3]), ("TYX", [4]), ("ZCYX", [2, 2])]
)
def test_more_planes_are_refused_with_the_shape_and_the_setting_that_reads_them(axes, shape):
    planes = np.stack([scene(n) for n in range(np.prod(shape))])
    content = tiff(planes.reshape(*shape, SIDE, SIDE), imagej=True, metadata={"axes": axes})
    with pytest.raises(ValueError, match=rf"{shape[-1]} x 48 x 48 \({axes}\).*data\.channels"):
        seen(content)
    assert_shows(seen(content, channels=3), planes[2])
    assert_shows(seen(content, channels=[3, 1, 2]), np.dstack(planes[[2, 0, 1]]))
    with pytest.raises(ValueError, match="asks for channel 9"):
        seen(content, channels=9)


def test_four_deep_planes_are_not_taken_for_colours_and_transparency():
    with pytest.raises(ValueError, match="4 x 48 x 48"):
        seen(tiff(np.stack([DEEP] * 4), planarconfig="separate", extrasamples=[2], **RGB))


def test_channels_are_taken_from_a_colour_picture_too():
    assert_shows(seen(imagecodecs.png_encode(COLOUR), channels=2), COLOUR[..., 1])


@pytest.mark.parametrize("typed", ["bottom:16,left:2", "{bottom: 25%, left: 2px}"])
def test_a_margin_is_cut_off_the_upright_picture_before_it_is_scaled(typed, tmp_path):
    config = build_config(parse_assignments([f"data.margin={typed}"]))
    (tmp_path / "config.yaml").write_bytes(as_yaml(config))
    assert build_config(flatten(read_yaml(tmp_path / "config.yaml"))) == config
    for values, white in ((GREY, 255), (DEEP, 65535)):
        barred = np.pad(values, [(0, 16), (2, 0)], constant_values=white)
        content = tiff(np.rot90(barred), extratags=[(274, "H", 1, 6)])
        assert_shows(seen(content, margin=config.data.margin), GREY)
    with pytest.raises(ValueError, match="leaves nothing of its 48 x 48"):
        seen(tiff(GREY), margin=24)


def test_a_footer_is_cut_off_only_the_pictures_that_have_one():
    on_white = np.full_like(GREY, 255)
    on_white[10:44, 15:30] = 40
    for picture in (GREY, on_white, GREY.astype("u2") * 16):
        strip = np.full((16, SIDE), picture.max())
        strip[10:12, 3:25] = 0
        for stored in (picture, np.vstack([picture, strip])):
            assert_shows(seen(tiff(stored), margin="footer:16"), seen(tiff(picture)))


@pytest.mark.parametrize("typed", ["margin=foot:3", "margin=-1", "range=[5,5]", "channels=0"])
def test_a_wrong_data_setting_is_named(typed):
    with pytest.raises(fscil_ray.UserError, match=f"data.{typed.partition('=')[0]}="):
        build_config(parse_assignments([f"data.{typed}"]))


def test_a_sweep_cannot_search_a_data_setting():
    with pytest.raises(fscil_ray.UserError, match="same in every trial"):
        read_space({"search": {"data.margin": [1, 2]}}, {})


@pytest.fixture
def deep_set(tmp_path):
    for number in range(6):
        (folder := tmp_path / "deep" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{number}.tif", scene(number).astype("u2") * 16)
    return tmp_path / "deep"


def test_what_changes_the_pixels_changes_the_keys_and_nothing_else_does(images, deep_set, cache):
    def recipe(data, **settings):
        catalog = read_catalog(data, settings=DataSettings(**settings))
        return json.dumps(build_pack(catalog, 8, "pad", cache).recipe)

    assert recipe(images) == recipe(images, range=[0, 9]) == '[2, 8, "pad"]'
    changes = [{}, {"range": [0, 9]}, {"range": "bits"}, {"margin": 1}, {"channels": 1}]
    assert len({recipe(images), *(recipe(deep_set, **change) for change in changes)}) == 6


def test_a_model_keeps_the_margin_and_the_range(deep_set, tmp_path):
    settings = SMALL | {"data.margin": "bottom:12", "data.range": [0, 8000]}
    model = fscil_ray.fit(deep_set, tmp_path / "model", settings=settings, quiet=True)
    with pytest.raises(fscil_ray.UserError, match="other images or settings"):
        fscil_ray.fit(deep_set, model.folder, settings=settings | {"data.margin": 3}, quiet=True)
    cut, barred = tmp_path / "cut.png", tmp_path / "barred.tif"
    Image.fromarray(np.rint(DEEP[:-12] * (255 / 8000)).astype("u1")).save(cut)
    tifffile.imwrite(barred, np.pad(DEEP[:-12], [(0, 12), (0, 0)]))
    arguments = ["predict", str(model.folder), str(cut), "--json", "--set", "data.margin=0"]
    [expected] = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert model.predict(barred)[0].score == pytest.approx(expected["score"], abs=1e-5)


def test_a_released_model_reads_deep_images_by_their_bits_despite_a_hot_pixel(tmp_path):
    released = Path(__file__).parents[1] / "released/0.2.0/classifier"
    model = fscil_ray.Classifier(shutil.copytree(released, tmp_path / "model"))
    ordinary, deep = GREY // 2, np.rint(GREY // 2 * (4095 / 255)).astype("u2")
    ordinary[5, 5], deep[5, 5] = 255, 5000
    tifffile.imwrite(tmp_path / "a.tif", ordinary)
    tifffile.imwrite(tmp_path / "b.tif", deep)
    first, second = model.predict([tmp_path / "a.tif", tmp_path / "b.tif"])
    assert first.score == pytest.approx(second.score, abs=1e-5)
