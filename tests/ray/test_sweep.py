import json
import random
import shutil
import signal
import statistics
from collections import defaultdict
from pathlib import Path

import optuna
import pytest
import ray
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from pyarrow import parquet
from ray import tune
from ray.tune.logger import CSVLoggerCallback
from safetensors.torch import load_file

import fscil_ray
from fscil_ray.common.files import read_json, write_json
from fscil_ray.common.progress import RunningTasks
from fscil_ray.config.sources import read_yaml
from fscil_ray.data.catalog import read_catalog
from fscil_ray.reporting.console.sweep_json import sweep_json
from fscil_ray.storage.ledger import Ledger
from tests.helpers import space, wait_for

pytestmark = pytest.mark.usefixtures("ray_started")

SEARCH = {
    "method.crop_size": [8, 12],
    "method.tau": {"low": 0.06, "high": 0.5, "log": True},
    "protocol.base_classes": [4, 6],
    "backbone": ["resnet20", "test_resnet"],
}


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
        sweep = fscil_ray.sweep(space(SEARCH, trials=4), data, root / "sweep", quiet=True)
        fscil_ray.run(data, root / "winner", config=sweep.best_config, quiet=True, debug=True)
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
    leaders = [*honest.ranked[:3], *honest.best_per_base_count]
    assert all(bool(trial.test) == (trial in leaders) for trial in honest.trials)

    table = parquet.read_table(honest.folder / "trials.parquet")
    assert all(len(table[key].unique()) > 1 for key in [*SEARCH, "trial", "seconds"])
    split = parquet.read_table(honest.folder / "split.parquet").to_pylist()
    assert {row["path"].split("/")[0] for row in split if row["role"] == "validation"} == {"train"}


class Listener(tune.Callback):
    def __init__(self):
        self.configs, self.results = {}, defaultdict(list)

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.configs[trial.config["trial"]] = trial.config
        self.results[trial.config["trial"]].append(result)


@pytest.mark.usefixtures("odd_methods")
@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_tune_sees_each_epoch_and_a_pruned_trial_stops_early_and_never_wins(
    images, tmp_path, cache, workers
):
    config = {"method": "blind", "train.epochs": 4, "workers": workers}
    content = space({"method.blind": [False, True]}, config=config, sampler="grid")
    content["pruning"] = {"at": [0.5], "rivals": 1}
    callbacks = [heard := Listener(), CSVLoggerCallback()]
    sweep = fscil_ray.sweep(content, images, tmp_path / "out", callbacks=callbacks, quiet=True)
    seeing, blind = sweep.trials
    assert (seeing.status, blind.status) == ("finished", "pruned")
    assert "12.5 after 50% of its training" in sweep_json(sweep)["pruned"][0]["error"]
    assert [len(torch.load(file)["history"]) for file in cache.root.glob("checkpoints/*")] == [2]
    assert read_yaml(sweep.best_config)["method"]["blind"] is False
    wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"])

    assert heard.configs[1] == {"method.blind": True, "trial": 1, "seed": 0}
    [model] = cache.names("models")
    history = json.loads(cache.facts(model)["history"])
    assert [r["training"]["loss"] for r in heard.results[0]] == [e["loss"] for e in history]
    assert ["validation" in result for result in heard.results[0]] == [False, True, False, True]
    assert heard.results[0][-1]["validation"]["class_mean_accuracy"] == seeing.objective
    assert heard.results[1][-1]["error"] == blind.error
    [logged] = sweep.folder.glob("tune/*/0-*/progress.csv")
    assert "training/loss" in logged.read_text()

    storage = JournalStorage(JournalFileBackend(str(sweep.folder / "optuna.journal")))
    study = optuna.load_study(study_name=None, storage=storage)
    assert (study.best_params, study.best_value) == (seeing.point, seeing.objective)
    assert study.trials[1].state.name == "PRUNED"


@pytest.mark.slow
def test_a_time_budget_ends_the_search_and_a_larger_one_extends_it(images, tmp_path):
    rates = space({"method.update_lr": {"low": 0.001, "high": 0.1}})
    first = fscil_ray.sweep(rates, images, tmp_path / "out", time_budget="0.1s", quiet=True)
    assert first.manifest.finished and first.ranked[0].test
    assert fscil_ray.sweep(rates, images, tmp_path / "out", time_budget=0.1) == first
    count = len(first.trials) + 2
    longer = fscil_ray.sweep(rates, images, tmp_path / "out", time_budget="1h", trials=count)
    assert len(longer.ranked) == count


@pytest.mark.slow
@pytest.mark.usefixtures("odd_methods")
def test_a_trial_that_the_kernel_keeps_killing_fails_alone(images, tmp_path):
    config = {"method": "fragile", "method.marker": str(tmp_path / "died")}
    content = space({"method.always": [True, False]}, config=config, sampler="grid")
    sweep = fscil_ray.sweep(content, images, tmp_path / "out")
    assert [trial.status for trial in sweep.trials] == ["failed", "finished"]
    assert "too little memory" in sweep.trials[0].error


@pytest.mark.slow
def test_a_failed_trial_is_listed_and_finished_ones_are_not_run_again(images, tmp_path, cache):
    rates = space({"train.lr": [0.01, 0.02, 1e30], "method.tau": [0.1, 0.2]}, trials=3)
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
        fscil_ray.sweep(space({"train.lr": [1e30]}), images, tmp_path / "out", quiet=True)
    assert [file.name for file in (tmp_path / "out").glob("[!.]*")] == ["ray.log"]


@pytest.mark.slow
def test_a_sweep_of_release_0_2_is_extended(images, tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "released/0.2.0/sweep", tmp_path / "out")
    manifest = read_json(out / "manifest.json")  # the pictures' bytes depend on Pillow's version
    manifest["identity"]["data_fingerprint"] = read_catalog(images).fingerprint
    write_json(out / "manifest.json", manifest)
    before = fscil_ray.open_sweep(out).ranked
    search = {"train.lr": [0.01, 1e30], "method.tau": {"low": 0.06, "high": 0.5, "log": True}}
    after = fscil_ray.sweep(space(search, config={"train.epochs": 2}), images, out, trials=5)
    assert len(after.trials) == 5 and after.ranked[0].test
    assert all(after.trials[t.number].validation == t.validation for t in before)


@pytest.mark.slow
def test_more_values_extend_a_sweep_and_no_stored_trial_is_computed_again(images, tmp_path, cache):
    def swept(out, rates):
        config = {"method": "cosine", "backbone": "test_resnet", "image_size": 32}
        content = space({"train.lr": rates}, config=config, sampler="grid", tested="all")
        sweep = fscil_ray.sweep(content, images, tmp_path / out, quiet=True)
        return {trial.point["train.lr"]: trial for trial in sweep.trials}

    before = swept("grown", [0.01])
    shutil.rmtree(cache.root)
    grown = swept("grown", [0.001, 0.01])
    assert grown[0.01] == before[0.01] and len(cache.names("models")) == 1
    whole = swept("whole", [0.001, 0.01])
    for rate, trial in whole.items():
        assert trial.test and (trial.validation, trial.test) == (
            grown[rate].validation,
            grown[rate].test,
        )


def test_strict_selection_tests_its_winner_on_the_real_protocol(images, tmp_path):
    content = space({"method.tau": [0.1, 0.2]}, selection="strict", tested=1)
    sweep = fscil_ray.sweep(content, images, tmp_path / "out", quiet=True)
    assert len(parquet.read_table(sweep.folder / "split.parquet")["label"].unique()) == 4
    run = fscil_ray.run(images, tmp_path / "run", config=sweep.best_config, debug=True)
    accuracies = run.summary["accuracy"].to_pylist()
    assert sweep.ranked[0].test["accuracy"] == pytest.approx(statistics.mean(accuracies))
    assert sweep.ranked[0].test_spread["accuracy"] == pytest.approx(statistics.stdev(accuracies))


@pytest.mark.slow
def test_a_cache_over_its_limit_keeps_the_leaders_until_they_are_tested(
    images, tmp_path, cache, monkeypatch, posted
):
    monkeypatch.setenv("FSCIL_CACHE_LIMIT", "1kB")
    held, record = [], Ledger.record
    monkeypatch.setattr(
        Ledger, "record", lambda *a: held.append(cache.names("models")) or record(*a)
    )
    content = space({"method.tau": [0.1, 0.2, 0.3, 0.4]}, tested=1)
    assert fscil_ray.sweep(content, images, tmp_path / "out", quiet=True).ranked[0].test
    assert [len(models) for models in held] == [1, 2, 2, 2] and cache.names("models") == []
    assert not any(label.startswith("Trial") and ".0: Training" in label for label in posted)


@pytest.mark.parametrize(
    "sent", [signal.SIGINT, pytest.param(signal.SIGUSR1, marks=pytest.mark.slow)]
)
def test_an_interrupt_frees_the_workers_of_a_ray_that_stays_up(images, tmp_path, monkeypatch, sent):
    post = RunningTasks.post

    def interrupt_once(tasks, label, state):
        if "Training" in label:
            monkeypatch.setattr(RunningTasks, "post", post)
            signal.raise_signal(sent)

    monkeypatch.setattr(RunningTasks, "post", interrupt_once)
    before = signal.signal(sent, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fscil_ray.sweep(space({"train.epochs": [10_000]}), images, tmp_path / "out", quiet=True)
    signal.signal(sent, before)
    wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 30)
