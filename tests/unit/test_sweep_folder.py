"""Sweeps on storage, and what `best` makes of them."""

import json
import random
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet
from scipy.stats import f_oneway

import fscil_ray
from fscil_ray.common.locations import locate
from fscil_ray.errors import JobError, UserError
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.console.sweep_json import sweep_json
from fscil_ray.reporting.statistics.effects import effects
from fscil_ray.reporting.tables.run_tables import run_tables
from fscil_ray.reporting.tables.sweep_tables import sweep_tables
from fscil_ray.storage import exclusion
from fscil_ray.storage.ledger import METRICS, Ledger, read_trials
from fscil_ray.storage.manifests import RunManifest, SweepManifest
from fscil_ray.storage.out_folder import OutFolder
from fscil_ray.storage.sweep_folder import Sweep
from fscil_ray.storage.trial import Trial

RELEASED = Path(__file__).parents[1] / "released/0.2.0"
SCORES = dict.fromkeys(METRICS, 50.0)


def sweep_of(trials, objective="accuracy"):
    identity, searched = {"objective": objective}, list(trials[0].point)
    manifest = SweepManifest(identity=identity, searched=searched, trials=len(trials))
    return Sweep(Path("nowhere"), manifest, trials)


def test_trials_read_back_whole_and_only_finished_ones_win(tmp_path):
    points = [{"protocol.base_classes": n, "pretrained": p} for n in (4, 6) for p in (True, "w.pt")]
    trials = [
        Trial(0, points[0], error="weak", pruned=True, readings={"0.5": {"accuracy": 99.0}}),
        Trial(1, points[1], 50.0, validation=SCORES, validation_spread=SCORES, repeats=2),
        Trial(2, points[2], 70.0, tied={"base": "[bold]"}),
        Trial(3, points[3] | {"method.transforms": ["identity"]}, 70.0),
        Trial(4, {}, error="diverged"),
    ]
    with OutFolder(tmp_path / "out", SweepManifest(identity={"objective": "accuracy"})).claimed():
        ledger = Ledger(tmp_path / "out")
        for trial in reversed(trials):
            ledger.record(trial)
    sweep = fscil_ray.open_sweep(tmp_path / "out")
    assert sweep.trials == trials
    assert [trial.number for trial in sweep.ranked] == [2, 3, 1]
    assert [trial.number for trial in sweep.best_per_base_count] == [1, 2]


def test_a_long_sweep_loses_no_trial_between_rewrites_of_its_table(tmp_path, monkeypatch):
    monkeypatch.setattr("fscil_ray.storage.ledger.ROWS_PER_JOURNAL_ENTRY", 4)
    chance, expected, lagged = random.Random(0), {}, 0
    for step in range(60):
        number = chance.randrange(step + 1) if chance.random() < 0.3 else step
        expected[number] = Trial(number, {"draws": number}, chance.random())
        Ledger(tmp_path).record(expected[number])  # as if each were a new command's first
        assert read_trials(tmp_path) == [expected[n] for n in sorted(expected)]
        lagged += len(parquet.read_table(tmp_path / "trials.parquet")) < len(expected)
    assert lagged > 20


@pytest.mark.parametrize("seed", range(5))
def test_the_pareto_front_is_every_trial_that_none_dominates(seed):
    pairs = set(map(tuple, np.random.default_rng(seed).integers(1, 9, (30, 2)).tolist()))
    trials = [Trial(n, {}, score, seconds) for n, (score, seconds) in enumerate(pairs)]
    sweep = sweep_of(trials, ["accuracy", "seconds"])
    beaten = {p for p, q in product(pairs, pairs) if p != q and q[0] >= p[0] and q[1] <= p[1]}
    assert {(t.objective, t.seconds) for t in sweep.pareto_front} == pairs - beaten
    assert sweep.ranked[0] == sweep.pareto_front[0]


def test_effects_and_importance_are_those_of_an_analysis_of_variance(capsys):
    noise = np.random.default_rng(0).normal(size=(3, 2, 12))
    scores = 50 + noise + np.array([-6, 0, 6])[:, None, None]
    points = product((32, 64, 96), ("a", "[red]b"), np.linspace(0.1, 1.2, 12).tolist())
    trials = [
        Trial(n, dict(zip(("crop", "net", "tau"), point, strict=True)), score, validation=SCORES)
        for n, (point, score) in enumerate(zip(points, scores.ravel().tolist(), strict=True))
    ]
    sweep = sweep_of([*trials, Trial(99, trials[0].point, error="diverged")])
    crop, *others = effects(sweep)
    ratio = f_oneway(*scores.reshape(3, -1)).statistic * 2 / 69
    less_noise = 100 * (ratio - 2 / 69) / (1 + ratio)  # epsilon squared
    assert (crop.setting, crop.importance) == ("crop", pytest.approx(less_noise, abs=0.5))
    assert [v.effect for v in crop.levels] == pytest.approx(scores.mean((1, 2)) - scores.mean())
    [tau] = [effect for effect in others if effect.setting == "tau"]
    assert (tau.levels[0].value, tau.levels[0].trials) == ("0.1 to 0.3", 18)
    show(sweep_tables(sweep))
    shown = capsys.readouterr().out
    assert "[red]b" in shown and "failed: diverged" in shown and "72 of 73 trials" in shown


def test_folders_of_release_0_2_open_whole(capsys):
    sweep, run = fscil_ray.open_sweep(RELEASED / "sweep"), fscil_ray.open_run(RELEASED / "run")
    rows = parquet.read_table(RELEASED / "sweep/trials.parquet").to_pylist()
    for trial, row in zip(sweep.trials, rows, strict=True):
        assert (trial.status, trial.point) == (row["status"], json.loads(row["point"]))
        assert trial.test.get("accuracy") == row["test_accuracy"]
    assert sweep_json(sweep)["best_config"].endswith("best.yaml")
    show([*sweep_tables(sweep), *run_tables(run)])
    assert "diverged" in capsys.readouterr().out and len(run.results) == 12


@pytest.mark.parametrize(
    ("change", "message"),
    [({"trials": "many"}, "damaged at 'trials'"), ({"format_version": 3}, "a later release")],
)
def test_a_manifest_that_cannot_be_understood_is_refused_by_name(tmp_path, change, message):
    file = shutil.copytree(RELEASED / "sweep", tmp_path / "sweep") / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(UserError, match=message):
        fscil_ray.open_sweep(tmp_path / "sweep")


def test_a_remote_folder_has_one_writer_and_a_killed_one_blocks_nobody(bucket, monkeypatch):
    monkeypatch.setattr(exclusion, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(exclusion, "SILENT_SECONDS", 3)
    place = locate(bucket("a%20b/out"))
    first, second = (
        OutFolder(place, SweepManifest(identity={"objective": "accuracy"})) for _ in range(2)
    )
    with first.claimed():
        with pytest.raises(UserError, match="Another command"), second.claimed():
            pass
        Ledger(place).record(Trial(0, {"draws": 1}, 50.0))
        [lease] = [child for child in place.iterdir() if child.name.startswith(exclusion.LEASE)]
    lease.upload(RELEASED / "sweep/best.yaml")  # as a killed writer leaves it
    with second.claimed():
        assert not lease.exists()
        assert fscil_ray.open_sweep(str(place)).ranked[0].objective == 50
        with pytest.raises(JobError, match="took over"):
            first.finish()


def test_a_remote_folder_is_checked_like_a_local_one(bucket, tmp_path):
    place = locate(bucket("mine").replace("s3://", "s3://testing:hunter2@"))
    (place / "model").upload(shutil.copytree(RELEASED / "run/model", tmp_path / "model"))
    assert (place / "model" / "model.json").read_bytes() == (
        tmp_path / "model/model.json"
    ).read_bytes()
    with pytest.raises(UserError, match="already holds other files") as caught:
        OutFolder(place, RunManifest(identity={})).existing()
    assert "hunter2" not in str(caught.value)
    missing = locate(bucket("out").replace("s3://", "s3://no-"))
    with (
        pytest.raises(UserError, match="--out s3://no-"),
        OutFolder(missing, RunManifest(identity={})).claimed(),
    ):
        pass
