"""What the tests of saved models share."""

import csv
import shutil
from pathlib import Path

from typer.testing import CliRunner

from fscil_ray.cli import app

SMALL = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "precision": "fp32"}
RELEASED = Path(__file__).parent / "released/0.2.0"
SIZES = {"amoeba": 18, "coccus": 18, "cyst": 18, "desmid": 9, "diatom": 4, "radiolarian": 1}


def photos(images, name, start=0, stop=24):
    return sorted((images / f"generated_{name}").iterdir())[start:stop]


def folder_of(images, root, sizes, start=0):
    for name, size in sizes.items():
        (root / name).mkdir(parents=True)
        for file in photos(images, name, start, start + size):
            shutil.copy(file, root / name)
    return root


def fscil(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def rows_of(file):
    with file.open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))
