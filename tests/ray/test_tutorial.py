"""docs/tutorial.md as it is written, on tiny images and networks."""

import re
import shutil
import sys
from bdb import BdbQuit
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import fscil_ray
from fscil_ray.cli import app
from tests.ray.pages import ROOT, examples, shrink_the_verbs

PAGE = "docs/tutorial.md"


@pytest.fixture
def desk(images, tmp_path, monkeypatch, ray_started):
    """The page's files and two data sets, in the current folder."""
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(
        r"```\w+\n# (\w+\.\w+)\n(.*?)```", (ROOT / PAGE).read_text(), re.S
    ):
        Path(name).write_text(text)
    shutil.copytree(images, "plankton")
    shutil.copytree(images, "leaves", ignore=shutil.ignore_patterns("00[0-3].png"))
    network = {"backbone": "test_resnet", "image_size": 32}
    shrink_the_verbs(monkeypatch, network, on_ray=lambda out: Path(out, "summary.parquet").exists())


def fscil(words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_tutorial_leads_from_a_breakpoint_to_a_table_of_two_data_sets(desk, monkeypatch):
    debug, sweep, compare, grow, *others = examples(PAGE)
    source, seen = Path("margin.py").read_text(), {}

    def look_and_quit():
        seen.update(sys._getframe(1).f_locals)
        raise BdbQuit

    monkeypatch.setattr(sys, "breakpointhook", look_and_quit)
    Path("margin.py").write_text(source.replace("# breakpoint()", "breakpoint()"))
    with pytest.raises(BdbQuit):
        fscil(debug)
    assert seen["own_class"].argmax(1).tolist() == seen["labels"].tolist()
    Path("margin.py").write_text(source)
    assert "epoch 1: loss" in fscil(debug)

    assert "--plugin" in fscil(sweep).splitlines()[-1]
    fscil(compare)
    assert "gets those of 4 models" in fscil(grow)
    for words in others:
        fscil(words)

    table = Path("paper/report/overview.tex").read_text()
    assert r"\label{tab:overview}" in table and "Plankton & Leaves" in table
    ours = next(line for line in table.splitlines() if "(ours)" in line)
    assert table.index(r"SAVC~\cite{song2023learning}") < table.index(ours)
    for name, cell in zip(("plankton", "leaves"), ours.split("&")[-2:], strict=True):
        rows = fscil_ray.open_run(f"runs/{name}").summary.to_pylist()
        by_seed = np.reshape(
            [row["accuracy"] for row in rows if row["method"] == "margin"], (3, -1)
        )
        assert rf"{by_seed.mean():.1f} $\pm$ {by_seed.mean(1).std(ddof=1):.1f}" in cell
