"""Nothing that a user has made or changed is replaced without --force."""

import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fscil_ray
from benchmarks.reports import made_up_run
from fscil_ray.cli import app
from fscil_ray.common.files import write_json
from fscil_ray.storage.manifests import RunManifest
from fscil_ray.storage.out_folder import OutFolder
from fscil_ray.storage.replacing import write_beside_edits

RELEASED = Path(__file__).parents[1] / "released"


def fscil(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def commands(images, tmp_path):
    """By the file that each writes."""
    model, sweep = RELEASED / "0.2.0/classifier", RELEASED / "0.2.0/sweep"
    return {
        "answers.csv": ["predict", model, next(images.iterdir()), "--csv"],
        "space.yaml": ["best", sweep, "--save"],
        "sheet.png": ["check", images, "--image-size", 16, "--sheet"],
        "model.onnx": ["export", model],
    }


@pytest.mark.parametrize("name", ["answers.csv", "space.yaml", "sheet.png", "model.onnx"])
def test_a_command_replaces_its_own_file_and_another_only_when_forced(name, commands, tmp_path):
    (file := tmp_path / name).write_text("mine")
    with pytest.raises(fscil_ray.UserError, match=f"Not replacing .*{name}.*--force"):
        fscil(*commands[name], file)
    assert file.read_text() == "mine"
    assert fscil(*commands[name], file, "--force").exit_code == 0
    if name != "model.onnx":  # which takes seconds
        assert fscil(*commands[name], file).exit_code == 0
    file.write_bytes(corrected := file.read_bytes() + b"# corrected")
    with pytest.raises(fscil_ray.UserError, match="Not replacing"):
        fscil(*commands[name], file)
    assert file.read_bytes() == corrected


def test_a_winner_is_never_saved_over_its_sweep(tmp_path):
    sweep = fscil_ray.open_sweep(shutil.copytree(RELEASED / "0.2.0/sweep", tmp_path / "sweep"))
    with pytest.raises(fscil_ray.UserError, match="a part of the sweep"):
        sweep.save_winner(sweep.folder / "trials.parquet", force=True)
    assert fscil_ray.open_sweep(sweep.folder).trials == sweep.trials


def test_a_report_writes_nothing_if_it_would_replace_someones_page_or_table(tmp_path):
    sweep, out = RELEASED / "0.2.0/sweep", tmp_path / "paper"
    (out / "report").mkdir(parents=True)
    for name in ("report.html", "report/trials.tex"):
        (out / name).write_text("mine")
        with pytest.raises(fscil_ray.UserError, match=f"Not replacing .*{name}"):
            fscil_ray.report(sweep, out=out)
        assert [file.read_text() for file in out.rglob("*.*")] == ["mine"]
        (out / name).unlink()
    fscil_ray.report(sweep, out=out)
    (out / "report/trials.tex").write_text("edited")  # the next report has no table of this name
    fscil_ray.report(RELEASED / "0.2.0/run", out=out, models=False)
    assert [file.name for file in out.glob("report/trials.*")] == ["trials.tex"]


def test_an_edited_winner_moves_aside_when_a_sweep_finds_a_better_one(tmp_path):
    for content in (b"first", b"second"):
        write_beside_edits(tmp_path / "best.yaml", content, "config")
    (tmp_path / "best.yaml").write_text("edited")
    write_beside_edits(tmp_path / "best.yaml", b"third", "config")
    found = {file.name: file.read_text() for file in tmp_path.glob("best*")}
    assert found == {"best.yaml": "third", "best.edited-1.yaml": "edited"}


def test_a_folder_that_is_renamed_while_in_use_stays_whole(tmp_path):
    folder = OutFolder(tmp_path / "first", RunManifest(identity={"seeds": 1}))
    with pytest.raises(fscil_ray.JobError, match="was moved"), folder.claimed():
        folder.path.rename(tmp_path / "second")
        write_json(folder.path / "model/model.json", {})
    assert not folder.path.exists()
    with OutFolder(tmp_path / "second", RunManifest(identity={"seeds": 1})).claimed():
        assert fscil_ray.open_run(tmp_path / "second").manifest.finished is False


def test_a_damaged_table_of_a_run_is_refused_by_name(images, tmp_path):
    run = made_up_run(images, tmp_path / "run", ["frozen"], seeds=1, draws=2)
    content = bytearray((file := run.folder / "predictions.parquet").read_bytes())
    content[60] ^= 1
    file.write_bytes(content)
    with pytest.raises(fscil_ray.UserError, match=r"predictions\.parquet"):
        run.table("predictions")
