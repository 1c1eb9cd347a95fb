"""Mirrored, turned and re-saved copies: found, kept together, and told from distinct specimens."""

import shutil

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageDraw

import fscil_ray
from fscil_ray.classifier.evidence import Pool
from fscil_ray.config.schema import DataSettings, ProtocolSettings
from fscil_ray.data import reading
from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.copies import originals
from fscil_ray.pipeline.planner import Planner
from fscil_ray.storage.cache.cache_folder import Cache

SMALL = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "precision": "fp32"}


def specimen(seed, size=(80, 60)):
    blotches = np.random.default_rng(seed).integers(0, 256, (7, 9, 3), dtype=np.uint8)
    return Image.fromarray(blotches).resize(size)


def save(picture, file, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    picture.save(file, **options)


def groups_in(data, **settings):
    found = fscil_ray.check(data, quiet=True, settings=settings).duplicates
    return sorted(sorted(path.rpartition("/")[2] for path in each.paths) for each in found)


@pytest.fixture
def copied(tmp_path):
    """24 pictures in 3 arbitrary classes, each also mirrored and turned. A name starts with one."""
    for n in range(24):
        picture, folder = specimen(n), tmp_path / "data" / "abc"[n % 3]
        save(picture, folder / f"{n}-plain.png")
        save(picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT), folder / f"{n}-mirrored.jpg")
        save(picture.rotate(90, expand=True).resize((45, 60)), folder / f"{n}-turned.webp")
    return tmp_path / "data"


def pictures_of(side):
    return {s.path.rpartition("/")[2].partition("-")[0] for own in side.values() for s in own}


def test_every_symmetry_and_saving_is_found_among_many(tmp_path, monkeypatch):
    monkeypatch.setattr("fscil_ray.data.copies.neighbours.LEAF", 32)
    for n in range(200):
        save(specimen(n), tmp_path / f"data/{n % 2}/{n}.png")
    expected = []
    for n in range(4):
        files = {f"{n}.png": None, f"{n}-grey.png": specimen(n).convert("L")}
        files[f"{n}-square.png"] = specimen(n).resize((96, 96))
        for turn in Image.Transpose:
            files |= {f"{n}-{turn}.{kind}": specimen(n).transpose(turn) for kind in ("jpg", "bmp")}
        for name in list(files)[1:]:
            save(files[name], tmp_path / "data/0" / name)
        tifffile.imwrite(tmp_path / f"data/0/{n}.tif", np.asarray(specimen(n), "u2") * 16)
        expected.append(sorted([*files, f"{n}.tif"]))
    assert groups_in(tmp_path / "data") == expected
    assert groups_in(tmp_path / "data", **{"data.find_copies": False}) == []


def test_distinct_specimens_are_not_merged_and_cost_a_bounded_count_of_comparisons(
    tmp_path, monkeypatch
):
    """Small specimens on one background, one shape in several colours, and blank pictures."""
    for n in range(40):
        slide = specimen(0, (320, 240))
        ImageDraw.Draw(slide).circle((20 + 7 * n, 100), 2, "white" if n % 2 else "black")
        save(slide, tmp_path / f"data/slides/{n}.jpg", quality=90)
    for n, colour in enumerate([(200, 60, 60), (60, 131, 60), (83, 83, 250)]):  # of one grey
        shape = Image.new("RGB", (64, 64), "white")
        ImageDraw.Draw(shape).circle((30, 30), 20, colour)
        save(shape, tmp_path / f"data/shapes/{n}.png")
        save(Image.new("RGB", (64, 64), (n, 0, 0)), tmp_path / f"data/shapes/blank {n}.png")
    compared, compare = [], originals.are_copies
    monkeypatch.setattr(originals, "are_copies", lambda *pair: compared.append(1) or compare(*pair))
    assert groups_in(tmp_path / "data") == []
    assert 0 < len(compared) < 3 * 46


def test_no_generated_organism_is_taken_for_another(images):
    assert groups_in(images) == []


@pytest.mark.parametrize("seed", range(3))
def test_copies_stay_on_one_side_and_a_cached_command_decodes_nothing(copied, seed, monkeypatch):
    decoded, decode = [], reading.decode_for
    monkeypatch.setattr(reading, "decode_for", lambda *given: decoded.append(1) or decode(*given))
    settings, planner = ProtocolSettings(seed=seed), Planner(read_catalog(copied), Cache.open())
    planner.with_copies(image_size=16)
    protocol, holdout = planner.protocol(settings)
    planner.pack(16, protocol.resize)
    train, test = pictures_of(holdout.train), pictures_of(holdout.test)
    assert (len(train), len(test), len(train | test), len(decoded)) == (18, 6, 24, 72)
    assert planner.fingerprints(holdout, [])[originals.COPIES]

    again = Planner(read_catalog(copied), Cache.open())
    shutil.rmtree(copied)
    assert again.protocol(settings) == (protocol, holdout)


def test_a_given_test_side_loses_its_copies_unless_it_is_published(copied, tmp_path):
    for file in copied.glob("*/*"):
        side = "test" if file.suffix == ".jpg" else "train"
        save(Image.open(file), tmp_path / "given" / side / file.parent.name / f"{file.stem}.png")
    for n in range(3):
        save(specimen(100 + n), tmp_path / "given/test" / "abc"[n] / "new.png")

    def test_images(settings=None, **protocol):
        catalog = read_catalog(tmp_path / "given", settings=settings or DataSettings())
        _, holdout = Planner(catalog, Cache.open()).protocol(ProtocolSettings(**protocol))
        return sum(map(len, holdout.test.values()))

    assert test_images() == 3
    assert test_images(name="cifar100", base_classes=2, base_samples=4, ways=1, sessions=1) == 27
    assert test_images(DataSettings(find_copies=False)) == 27


def test_fit_counts_a_picture_once_and_its_estimate_is_honest(copied, tmp_path):
    model = fscil_ray.fit(copied, tmp_path / "model", settings=SMALL, quiet=True)
    assert model.classes == dict.fromkeys("abc", 8)
    assert model.calibration.images == 24 and model.calibration.accuracy < 70  # chance is 33


@pytest.mark.parametrize("seed", range(5))
def test_a_new_class_is_never_scored_on_a_copy_of_its_shots(seed):
    units = torch.arange(8).repeat(3)
    shots, scored = Pool(units, units).divided(3, torch.Generator().manual_seed(seed))
    assert len(shots) == 3 and set(scored.tolist()) == set(range(8)) - set(shots.tolist())
