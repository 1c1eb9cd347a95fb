"""Mistakes on the command line: exit 2, the cause, no traceback, no Ray and nothing written."""

import subprocess
import sys
from pathlib import Path

import pytest

from fscil_ray.cli import main
from fscil_ray.errors import UserError
from fscil_ray.storage.manifests import RunManifest, SweepManifest
from fscil_ray.storage.out_folder import OutFolder
from tests.helpers import TINY, as_arguments

RELEASED_SWEEP = Path(__file__).parents[1] / "released/0.2.0/sweep"


@pytest.fixture
def refusal(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def refused(*arguments):
        monkeypatch.setattr(sys, "argv", ["fscil", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        output = capsys.readouterr()
        assert (caught.value.code, output.out) == (2, "")
        assert not (tmp_path / "out").exists()
        return output.err

    return refused


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set train.epoch=3", "Did you mean 'train.epochs'"),
        ("--set tau=0.1", "Did you mean 'method.tau'"),
        ("--set method.cropsize=8", "Did you mean 'method.crop_size'"),
        ("--set train.epochs=0", "train.epochs=0: Input should be greater than or equal to 1"),
        ("--set train.epochs=true", "expected a number"),
        ("--set train.lr=.nan", "finite"),
        ("--set train.lr=0,01", "train.lr='0,01'"),
        ("--set train.lr", "KEY=VALUE"),
        ("--set train=3", "group of settings"),
        ("--set method.transforms=spin", "rotate2"),
        ("--set pretrained=missing.pt", "no such file"),
        ("--set protocol.base_samples=19", "--set protocol.base_samples=18"),
        ("--set protocol.shots=19", "--set protocol.shots=18"),
        ("--set protocol.sessions=3", "--set protocol.sessions=2"),
        ("--set backbone=resnet180", "Did you mean 'resnet18'"),
        ("--set backbone=resnet18.nope", "resnet18.tv_in1k"),
        ("--set backbone=my.pth", "--set pretrained=my.pth"),
        ("--set method.name=fgd", "Did you mean 'fgde'"),
        ("--protocol EMDS7", "Did you mean 'emds7'"),
        ("--protocol emds", "Did you mean 'emds7'"),
        ("--protocol emds7", "needs 41 classes, and the data has 8"),
        ("--workers 5", "--workers 4"),
        ("--draws 3", "both 3 and 2"),
        ("--config missing.yaml", "Cannot read missing.yaml"),
        ("--address nonsense", "HOST:PORT"),
        ("--wait soon", "such as 90s, 20m"),
    ],
)
def test_bad_settings(refusal, images, arguments, message):
    assert message in refusal(
        "run", images, "--out", "out", *as_arguments(TINY), *arguments.split()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("draws: 1\ndraws: 2", "duplicate key"),
        ("train: {lr: 1}\ntrain.lr: 2", "set twice"),
        ("draws:\u00a01\nseeds: 1", "non-breaking spaces"),
        ("- draws", "key: value"),
        ("draws: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_bad_config_files(refusal, images, tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    assert message in refusal("run", images, "--out", "out", "--config", "config.yaml")


def test_bad_paths(refusal, images, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.tex").write_text("precious")
    assert "does not exist" in refusal("run", "nowhere", "--out", "out")
    assert "no class folders" in refusal("run", images / "generated_rod", "--out", "out")
    assert "inside the data" in refusal("run", images, "--out", images / "results")
    assert "already holds other files" in refusal("run", images, "--out", "mine")
    assert "not a writable folder" in refusal("run", images, "--out", "mine/thesis.tex/a")
    assert "Cannot read" in refusal("sweep", "space.yaml", "--data", images, "--out", "out")
    assert "Cannot open nope://x" in refusal("run", images, "--out", "nope://x")
    assert "hunter2" not in refusal("run", images, "--out", "nope://me:hunter2@x")
    assert "--dry-run" in refusal("sweep", "space.yaml", "--data", images)
    assert "not a sweep's folder" in refusal("best", "mine")
    assert [file.read_text() for file in (tmp_path / "mine").iterdir()] == ["precious"]


def test_a_folder_has_one_writer_and_one_config(tmp_path):
    with OutFolder(tmp_path / "out", RunManifest(identity={"seeds": 1})).claimed():
        second = OutFolder(tmp_path / "out", RunManifest(identity={"seeds": 1}))
        with pytest.raises(UserError, match="Another command"), second.claimed():
            pass
    with pytest.raises(UserError, match="seeds was 1, and is now 2"):
        OutFolder(tmp_path / "out", RunManifest(identity={"seeds": 2})).existing()
    with pytest.raises(UserError, match="holds a run, not a sweep"):
        OutFolder(tmp_path / "out", SweepManifest(identity={})).existing()


@pytest.mark.parametrize(
    "arguments", [["--help"], ["best", RELEASED_SWEEP], ["cache"], ["runs", RELEASED_SWEEP.parent]]
)
def test_help_and_best_import_neither_torch_nor_ray(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "fscil_ray", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported and not imported & {"torch", "ray"}
