import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fscil_ray
from fscil_ray.cli import app
from fscil_ray.methods import registry
from fscil_ray.plugins.loading import load_plugin
from fscil_ray.reporting.tables.method_tables import method_rows
from tests.helpers import BRIEF, plan

DOCS = Path(__file__).parents[2] / "docs"


def test_the_docs_example_fits_and_its_model_needs_the_plugin(images, tmp_path):
    assert (DOCS / "centre.py").read_text() in (DOCS / "extending.md").read_text()
    listed = CliRunner().invoke(app, ["--plugin", str(DOCS / "centre.py"), "methods", "--json"])
    *_, ours = json.loads(listed.stdout)
    assert ours["name"] == "centre" and "method.pull" in ours["settings"] and not ours["departures"]

    settings = BRIEF | {"method.name": "centre", "method.pull": 0.1, "pretrained": False}
    model = fscil_ray.fit(images, tmp_path / "model", settings=settings, quiet=True)
    assert model.calibration.accuracy > 25
    del registry.METHODS["centre"]
    with pytest.raises(fscil_ray.UserError, match=r"Unknown method 'centre'.*--plugin"):
        fscil_ray.Classifier(tmp_path / "model")


def test_an_edited_method_meets_no_model_of_its_earlier_code(images, tmp_path):
    keys, source = [], (DOCS / "centre.py").read_text()
    for text in (source, source.replace("1 - cosine", "-cosine"), source):
        (file := tmp_path / f"{len(keys)}.py").write_text(text)
        load_plugin(file)
        keys.append(plan(images, {"method": "centre"})[0].model_key)
    assert keys[0] == keys[2] != keys[1]


def test_an_installed_package_adds_its_methods(tmp_path, monkeypatch):
    (tmp_path / "lab_methods.py").write_text((DOCS / "centre.py").read_text())
    (info := tmp_path / "lab_methods-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lab-methods\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fscil_ray.methods]\nlab = lab_methods\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._load_installed.cache_clear()
    assert registry.checked_config({"method.name": "centre", "method.pull": 2}).method.pull == 2
    del sys.modules["lab_methods"]


def test_the_docs_table_says_what_the_command_says():
    page = (DOCS / "methods.md").read_text()
    for name, *cells in method_rows():
        assert f"| `{name.rstrip(' †')}`{' †' * ('†' in name)} | {' | '.join(cells)} |" in page
