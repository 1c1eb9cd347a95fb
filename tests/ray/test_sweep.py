import random
import shutil

import pytest
import torch
from pyarrow import parquet
from safetensors.torch import load_file

import fscil_ray
from fscil_ray.config.sources import read_yaml
from fscil_ray.report.sweep_tables import sweep_json
from tests.helpers import TINY

pytestmark = pytest.mark.usefixtures("ray_started")

SEARCH = {
    "method.crop_size": [8, 12],
    "method.tau": {"low": 0.06, "high": 0.5, "log": True},
    "protocol.base_classes": [4, 6],
    "backbone": ["resnet20", "test_resnet"],
}


def space(search, trials):
    fixed = {key: value for key, value in TINY.items() if key not in search}
    return {"trials": trials, "config": fixed | {"train.epochs": 1}, "search": search}


def with_test_folder(images, root, permuted):
    test_files = sorted(images.glob("*/00[0-5].png"))
    labels = [file.parent.name for file in test_files]
    if permuted:
        random.Random(0).shuffle(labels)
    shutil.copytree(images, root / "train", ignore=shutil.ignore_patterns("00[0-5].png"))
    for number, (file, label) in enumerate(zip(test_files, labels, strict=True)):
        (root / "test" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / "test" / label / f"{number}.png")
    return root


def test_permuting_test_labels_changes_no_weight_and_no_winner(images, tmp_path, monkeypatch):
    sweeps, weights = [], []
    for permuted in (False, True):
        root = tmp_path / f"permuted-{permuted}"
        monkeypatch.setenv("FSCIL_CACHE", str(root / "cache"))
        data = with_test_folder(images, root / "data", permuted)
        sweep = fscil_ray.sweep(space(SEARCH, 4), data, root / "sweep", quiet=True)
        fscil_ray.run(data, root / "winner", config=sweep.best_config, quiet=True)
        sweeps.append(sweep)
        weights.append({file.name: load_file(file) for file in root.glob("cache/models/*")})
        weights[-1]["head"] = load_file(root / "winner/model/head.safetensors")

    honest, permuted = sweeps
    assert len(weights[0]) == 6
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert [(t.point, t.validation) for t in honest.ranked] == [
        (t.point, t.validation) for t in permuted.ranked
    ]
    assert honest.best_config.read_text() == permuted.best_config.read_text()
    assert honest.ranked[0].test["accuracy"] > permuted.ranked[0].test["accuracy"] + 10
    assert [bool(trial.test) for trial in honest.ranked] == [True, True, True, False]

    table = parquet.read_table(honest.folder / "trials.parquet")
    assert all(len(table[key].unique()) > 1 for key in [*SEARCH, "trial", "seconds"])
    split = parquet.read_table(honest.folder / "split.parquet").to_pylist()
    assert {row["path"].split("/")[0] for row in split if row["role"] == "validation"} == {"train"}


def test_a_sweep_with_two_train_workers_a_trial(images, tmp_path):
    sweep = fscil_ray.sweep(space(SEARCH, 2), images, tmp_path / "out", settings={"workers": 2})
    assert [trial.status for trial in sweep.trials] == ["finished", "finished"]
    assert sweep.manifest["hardware"]["placement"].startswith("2 workers")
    assert read_yaml(sweep.best_config)["method"]["tau"] == sweep.ranked[0].point["method.tau"]


def test_a_failed_trial_is_listed_and_finished_ones_are_not_run_again(images, tmp_path, cache):
    rates = space({"train.lr": [0.01, 0.02, 1e30], "method.tau": [0.1, 0.2]}, 3)
    first = fscil_ray.sweep(rates, images, tmp_path / "out", quiet=True)
    summary = sweep_json(first)
    assert [("diverged" in trial["error"]) for trial in summary["failed"]] == [True]
    assert summary["best"]["settings"]["train.lr"] < 1

    longer = fscil_ray.sweep(rates, images, tmp_path / "out", trials=6, quiet=True)
    assert len({tuple(trial.point.values()) for trial in longer.trials}) == 6
    assert all(longer.trials[trial.number].seconds == trial.seconds for trial in first.ranked)
    assert len(longer.ranked) == 4


def test_a_sweep_with_no_finished_trial_fails_and_frees_its_folder(images, tmp_path):
    with pytest.raises(fscil_ray.JobError, match=r"(?s)No trial finished.*diverged"):
        fscil_ray.sweep(space({"train.lr": [1e30]}, 1), images, tmp_path / "out", quiet=True)
    assert [file.name for file in (tmp_path / "out").glob("[!.]*")] == []
