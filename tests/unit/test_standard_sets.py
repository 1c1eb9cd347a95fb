"""The standard sets' layouts, with small stand-ins for their images."""

import csv
import os
import pickle
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fscil_ray.config.sources import build_config
from fscil_ray.data.balance import balanced
from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.images.squares import read_square
from fscil_ray.data.layouts.index_lists import write_index_list
from fscil_ray.data.protocol import resolve_protocol
from fscil_ray.data.split import Split
from fscil_ray.errors import UserError
from fscil_ray.pipeline.defaults import with_defaults
from tests.helpers import plan, space, trial_planner

REAL_LISTS = Path(__file__).parents[3] / "shared/data/standard-splits.tar.xz"


def write(root, files):
    """Each file holds its own name, which is enough for all but decoding."""
    for folder in {(root / name).parent for name in files}:
        folder.mkdir(parents=True, exist_ok=True)
    for name in files:
        (root / name).write_text(name)
    return root


def cub(root, train, test):
    files = [*train, *test]
    write(root / "images", files)
    (root / "images.txt").write_text("".join(f"{n} {f}\n" for n, f in enumerate(files, 1)))
    sides = (f"{n + 1} {int(n < len(train))}\n" for n in range(len(files)))
    (root / "train_test_split.txt").write_text("".join(sides))
    return root


def cifar(root, train_labels, test_labels, binary=False):
    root.mkdir(parents=True)
    names = [f"class {99 - n}".replace(" ", "_") for n in range(100)]
    for seed, (side, labels) in enumerate({"train": train_labels, "test": test_labels}.items()):
        data = np.zeros((len(labels), 3072), np.uint8)
        data[:, :8] = np.random.default_rng(seed).integers(0, 256, (len(labels), 8))
        data[:, 1024 + 33] = 200  # green, one down and one across
        if binary:
            np.column_stack([labels, labels, data]).astype(np.uint8).tofile(root / f"{side}.bin")
        else:
            (root / side).write_bytes(pickle.dumps({"fine_labels": list(labels), "data": data}, 4))
    (root / "meta").write_bytes(pickle.dumps({"fine_label_names": names}))
    (root / "fine_label_names.txt").write_text("\n".join(names))
    return root


def split_of(data, **settings):
    catalog, config = (
        read_catalog(data),
        build_config({f"protocol.{k}": v for k, v in settings.items()}),
    )
    return catalog, Split(*resolve_protocol(config.protocol, catalog), seed=0)


def sessions_of(split, draw=0):
    return [split.support(n, draw).samples for n in range(len(split.protocol.sessions))]


def test_emds7_takes_the_class_from_the_files_name(tmp_path):
    names = ["EMDS7-G003-001-0400.png", "EMDS6-G003-0020-0400.png", "EMDS7-G011-001-0400.png"]
    write(tmp_path, [f"EMDS7/{name}" for name in names] + ["EMDS7xml/EMDS7-G003-001-0400.xml"])
    for data in (tmp_path, tmp_path / "EMDS7"):
        assert Counter(s.label for s in read_catalog(data).samples) == {"G003": 2, "G011": 1}
    write(tmp_path / "split", [f"train/{names[0]}", f"test/{names[1]}"])
    found = [(s.label, s.side) for s in read_catalog(tmp_path / "split").samples]
    assert found == [("G003", "test"), ("G003", "train")]


@pytest.mark.parametrize("binary", [False, True])
def test_cifar_is_read_in_its_own_order_and_colours(tmp_path, binary):
    cifar(tmp_path / "data/cifar-100", [*range(100)] * 5, [*range(100)], binary)
    catalog, split = split_of(tmp_path / "data", name="cifar100", base_samples=5)
    assert split.protocol.classes[:2] == ("class_99", "class_98") and len(sessions_of(split)) == 9
    assert {sample.side for sample in split.queries("test").samples} == {"test"}
    assert read_square(catalog.source(catalog.samples[0]), 32, "stretch")[1, 1].tolist() == [
        0,
        200,
        0,
    ]


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (cifar(tmp_path / "cifar", [0], [0]) / "train").write_bytes(pickle.dumps(Planted()))
    with pytest.raises(UserError, match=r"would run \w+\.mkdir"):
        read_catalog(tmp_path / "cifar")
    assert not (tmp_path / "ran").exists()


def test_the_fields_backbones_come_with_their_protocols():
    def setup(protocol, **settings):
        config = with_defaults(
            build_config({"protocol.name": protocol, "method.name": "savc"} | settings)
        )
        return config.backbone, config.image_size, config.pretrained

    assert setup("cub200") == ("resnet18", 224, None) and setup("cifar100") == (
        "resnet20",
        32,
        False,
    )
    assert setup("miniimagenet", backbone="resnet12") == ("resnet12", 84, False)
    assert setup("cifar100", backbone="resnet50") == ("resnet50", 224, None)


def stand_in(name, lists, root):
    lines = [
        file.read_text().split()
        for file in sorted(lists.glob("session_*"), key=lambda f: int(f.stem[8:]))
    ]
    if name == "cub200":
        train = [line.removeprefix("CUB_200_2011/images/") for session in lines for line in session]
        return lines, cub(root, train, {f"{file.partition('/')[0]}/test.jpg" for file in train})
    if name == "cifar100":
        labels = np.full(50_000, 99)
        labels[np.array(lines[0], int)] = np.arange(30_000) // 500
        labels[np.array(lines[1:], int).ravel()] = 60 + np.arange(200) // 5
        return lines, cifar(root, labels.tolist(), [*range(100)])
    (root / "split").mkdir(parents=True)
    for side in ("train", "test"):
        (root / f"split/{side}.csv").write_text(text := (lists / f"{side}.csv").read_text())
        write(root / "images", [row["filename"] for row in csv.DictReader(text.splitlines())])
    return lines, root


@pytest.mark.skipif(not REAL_LISTS.exists(), reason="needs the field's own session files")
@pytest.mark.parametrize(
    ("name", "described"),
    [
        ("cub200", "100 base classes x 30 images, then 10 x 10-way 5-shot"),
        pytest.param(
            "cifar100",
            "60 base classes x 500 images, then 8 x 5-way 5-shot",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "mini_imagenet",
            "60 base classes x 500 images, then 8 x 5-way 5-shot",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_fields_session_files_are_read_and_written_back(name, described, tmp_path):
    with tarfile.open(REAL_LISTS) as archive:
        archive.extractall(tmp_path, filter="data")
    lines, data = stand_in(name, lists := tmp_path / "standard-splits" / name, tmp_path / "data")
    catalog, split = split_of(data, name=name.replace("_", ""), index_list=str(lists))
    assert split.protocol.describe() == described
    assert list(split.protocol.classes) == catalog.publication.classes
    write_index_list(tmp_path / "ours", catalog, sessions_of(split), split.queries("test").samples)
    for number, theirs in enumerate(lines, 1):
        assert sorted((tmp_path / f"ours/session_{number}.txt").read_text().split()) == sorted(
            theirs
        )


@pytest.fixture
def listed(images, tmp_path):
    """One of our splits, written as session files."""
    catalog, split = split_of(images, base_classes=4, base_samples=6, ways=3, shots=2, seed=5)
    write_index_list(tmp_path / "lists", catalog, sessions_of(split), split.queries("test").samples)
    return split, tmp_path / "lists"


def paths(sessions):
    return [sorted(sample.path for sample in session) for session in sessions]


def test_our_session_files_give_our_split_again_wherever_they_were_saved(images, listed):
    ours, lists = listed
    for file in lists.iterdir():
        text = "".join(
            f"D:\\data\\{line.replace('/', chr(92))} \r\n" for line in file.read_text().split()
        )
        file.write_text(text + "\r\n", "utf-8-sig")
    _, again = split_of(images, index_list=str(lists))
    assert again.protocol == ours.protocol and paths(sessions_of(again)) == paths(sessions_of(ours))
    assert paths([again.queries("test").samples]) == paths([ours.queries("test").samples])
    assert paths(sessions_of(again, draw=1))[1] != paths(sessions_of(ours))[1]

    config = dict.fromkeys(
        f"protocol.{k}" for k in ("base_classes", "base_samples", "ways", "shots")
    )
    planner = trial_planner(
        images, space({"train.lr": [0.1, 0.2]}, config=config | {"protocol.index_list": str(lists)})
    )
    assert (
        paths(sessions_of(planner.jobs({"train.lr": 0.1})[0].split))[1:]
        == paths(sessions_of(ours))[1:]
    )


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("session_2.txt", "nowhere.png", "line 7: nowhere.png matches no images"),
        ("session_2.txt", "000.png", "matches 8 images"),
        ("test.txt", None, "to train and to test on"),
        ("session_3.txt", None, "in two sessions"),
        ("session_5.txt", "", "without a gap"),
    ],
)
def test_session_files_that_cannot_be_right_are_refused(images, listed, file, line, message):
    ours, lists = listed
    with (lists / file).open("a") as text:
        text.write(ours.support(0).samples[0].path if line is None else line)
    with pytest.raises(UserError, match=message):
        split_of(images, index_list=str(lists))


@pytest.mark.parametrize("seed", range(5))
def test_balancing_evens_out_taxa_and_difficulty_and_keeps_small_classes_out_of_the_base(seed):
    order, chance = [str(n) for n in range(30)], np.random.default_rng(seed)
    sessions = [range(12), *(range(start, start + 3) for start in range(12, 30, 3))]
    taxa, large = {c: "abc"[int(c) // 10] for c in order}, set(order) - {"15", "29"}
    found = balanced(order, sessions, large, taxa, {})
    assert sorted(found) == sorted(order) and set(found[:12]) <= large
    assert all(len({taxa[found[n]] for n in session}) == 3 for session in sessions)

    difficulty = dict(zip(order, np.sort(chance.random(30)), strict=True))
    found = balanced(order, sessions, large, {}, difficulty)
    assert np.ptp([np.mean([difficulty[found[n]] for n in session]) for session in sessions]) < 0.08


def test_a_plan_is_balanced_over_a_column_and_over_difficulty_of_training_images(images, tmp_path):
    files = sorted(images.glob("*/*.png"))
    rows = [
        [f, f.parent.name, "AB"[n // 96], "test" if n % 4 == 0 else "train"]
        for n, f in enumerate(files)
    ]

    def order(**settings):
        with (tmp_path / "labels.csv").open("w") as file:
            csv.writer(file).writerows([["path", "label", "Phylum", "split"], *rows])
        [job] = plan(tmp_path / "labels.csv", {"method": "frozen", "protocol": settings})
        return job.split.protocol.classes

    taxa = {row[1]: row[2] for row in rows}
    by_taxa = [taxa[label] for label in order(taxonomy="phylum")]
    assert [sorted(by_taxa[a:b]) for a, b in ((0, 4), (4, 6))] == [[*"AABB"], [*"AB"]]
    with pytest.raises(UserError, match="Did you mean 'phylum'"):
        order(taxonomy="phyllum")
    expected = order(difficulty="resnet20")
    assert expected != order()
    for number, row in enumerate(rows[::4]):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(blank := tmp_path / f"{number}.png")
        row[0] = blank
    assert order(difficulty="resnet20") == expected
