import json
import shutil

import pytest
from PIL import Image
from typer.testing import CliRunner

import fscil_ray
from fscil_ray.cli import app


@pytest.fixture
def messy(images, tmp_path):
    root = shutil.copytree(images, tmp_path / "images")
    rods, stars = root / "generated_rod", root / "generated_star"
    shutil.copy(rods / "000.png", rods / "copy.png")
    Image.open(rods / "001.png").save(stars / "again.tif")
    Image.new("L", (90, 30)).save(stars / "grey.jpg")
    (rods / "cut.png").write_bytes((rods / "002.png").read_bytes()[:200])
    (rods / "gone.png").symlink_to("nowhere")
    (rods / "notes.txt").touch()
    return root


def test_check_finds_everything_at_once(messy):
    result = CliRunner().invoke(app, ["check", str(messy), "--json"])
    found = json.loads(result.stdout)
    assert "2 files cannot be read" in str(result.exception)
    assert list(found["unreadable"]) == ["generated_rod/cut.png", "generated_rod/gone.png"]
    assert sorted(found["classes"].values()) == [24] * 6 + [25, 26]
    assert found["sizes"] == {"64 x 64": 194, "90 x 30": 1}
    assert found["modes"] == {"PNG RGB": 193, "TIFF RGB": 1, "JPEG L": 1}
    assert found["unused"] == ["generated_rod/notes.txt"]
    assert [(d["paths"][1], len(d["classes"]), d["same_bytes"]) for d in found["duplicates"]] == [
        ("generated_rod/copy.png", 1, True),
        ("generated_star/again.tif", 2, False),
    ]
    assert [name for name, fit in found["protocols"].items() if fit["fits"]] == ["derived"]
    shown = CliRunner().invoke(app, ["check", str(messy)]).stdout
    assert "needs 41 classes" in shown and "across classes:\n  - generated_rod/001.png" in shown


def test_the_sheet_is_written_beside_the_images_and_never_among_them(messy):
    fscil_ray.check(messy, sheet=messy / "sheet.png", image_size=32, quiet=True)
    assert Image.open(messy / "sheet.png").convert("L").getextrema() == (0, 255)
    with pytest.raises(fscil_ray.UserError, match="one of the images"):
        fscil_ray.check(messy, sheet=messy / "generated_rod/000.png")
