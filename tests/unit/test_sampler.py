import math
from dataclasses import replace

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from fscil_ray.search.resuming import sweep_identity, total_trials
from fscil_ray.search.space import read_space
from fscil_ray.search.study import Study
from fscil_ray.storage.manifests import SweepManifest
from fscil_ray.storage.sweep_folder import Sweep
from fscil_ray.storage.trial import Trial
from tests.helpers import space, trial_planner

TAU = {"method.tau": {"low": 0.001, "high": 1, "log": True}}


SAMPLERS = ["tpe", "gp", "nsga2", "qmc", "random", "grid"]


def searched(content, count, score=lambda point: 0.0, earlier=()):
    study, trials = Study(read_space(content, {}), earlier), list(earlier)
    while len(trials) < count and (trial := study.ask(len(trials))):
        point = trial.point
        trials.append(replace(trial, objective=score(point), seconds=point.get("train.epochs")))
        study.tell(trials[-1])
    return trials


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_small_space_is_covered_without_a_repeat(sampler):
    search = {
        "method.name": ["savc", "fgde"],
        "method.tau": [0.1, 0.2],
        "draws": {"low": 1, "high": 3},
    }
    content = {"search": search, "sampler": sampler}
    trials = searched(content, 50)
    assert len(trials) == len({tuple(trial.point.items()) for trial in trials}) == 9
    assert searched(content, 50, earlier=trials[:4]) == trials


def test_the_search_starts_balanced_closes_in_and_resumes_as_if_unbroken():
    content = {"search": TAU | {"method.fusion": ["product", "sum"]}}

    def score(point):
        return -abs(math.log10(point["method.tau"] / 0.1)) - (point["method.fusion"] == "sum")

    trials = searched(content, 40, score)
    assert sum(trial.point["method.fusion"] == "sum" for trial in trials[:6]) == 3
    assert sum(trial.objective for trial in trials[20:]) / 20 > -0.7  # at random, -1.33
    for stop in (3, 13):
        assert searched(content, 40, score, trials[:stop]) == trials


def test_with_two_objectives_the_search_seeks_accuracy_at_every_cost():
    """More epochs are better and dearer. The right tau is better for free."""
    search = TAU | {"train.epochs": {"low": 1, "high": 100}}

    def score(point):
        return point["train.epochs"] / 50 - abs(math.log10(point["method.tau"] / 0.1))

    late = searched({"search": search, "objective": ["seconds", "accuracy"]}, 80, score)[40:]
    misses = [abs(math.log10(trial.point["method.tau"] / 0.1)) for trial in late]
    assert sum(misses) / 40 < 0.6  # at random, 0.83
    assert min(trial.seconds for trial in late) < 25 and max(trial.seconds for trial in late) > 75


def test_pruned_points_are_not_proposed_again():
    content = {"search": {"draws": [1, 2, 3]}}
    pruned = [replace(t, objective=None, pruned=True) for t in searched(content, 2)]
    assert sorted(t.point["draws"] for t in searched(content, 9, earlier=pruned)) == [1, 2, 3]


@pytest.mark.parametrize("seed", range(10))
def test_the_opening_varies_no_settings_together(seed):
    keys = ("draws", "seeds", "train.epochs", "protocol.shots", "method.local_crops")
    trials = searched({"search": {key: [1, 2] for key in keys}, "seed": seed}, 8)
    correlations = np.corrcoef([[trial.point[key] for trial in trials] for key in keys])
    assert np.linalg.inv(correlations).diagonal().max() < 2  # the variance inflation factors


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_a_sweep_that_ran_one_value_in_two_spellings_resumes(images, sampler):
    """The identity and trials are as release 0.2 stored them."""
    options = {"a": {"draws": "1"}, "b": {"draws": 1}}
    search = {"method.tau": ["0.125", 0.125, 0.25], "seeds": ["1"]}
    planner = trial_planner(images, space(search, tied={"group": options}, sampler=sampler))
    identity = sweep_identity(planner)
    assert (identity["method.tau"], identity["group"]) == (["0.125", 0.125, 0.25], options)

    stored = [
        Trial(0, {"draws": "1", "method.tau": "0.125", "seeds": "1"}, 50.0, tied={"group": "a"}),
        Trial(1, {"draws": 1, "method.tau": 0.125, "seeds": "1"}, tied={"group": "b"}),
    ]
    assert (
        total_trials(planner.space, Sweep(None, SweepManifest(identity={}, trials=6), stored)) == 3
    )
    resumed = Study(planner.space, stored)
    assert resumed.ask(1, stored[1]).values == stored[1].values  # it had failed
    assert resumed.ask(2).values == {"draws": "1", "group": "a", "method.tau": 0.25, "seeds": "1"}
    assert resumed.ask(3) is None


def test_a_stored_trial_that_a_misspelled_condition_passed_over_is_kept():
    search = {"seeds": ["1", 1], "draws": {"choices": [1, 2], "when": {"seeds": 1}}}
    trials = searched({"search": search}, 9, earlier=[Trial(0, {"seeds": "1"}, 50.0)])
    assert sorted(trial.point.get("draws", 0) for trial in trials) == [0, 1, 2]


def test_tpe_models_the_settings_jointly():
    """Neither setting is better on its own: only their agreement counts."""
    keys = ("method.low_weight", "method.high_weight")
    space = read_space({"search": {key: {"low": 0.0, "high": 1.0} for key in keys}}, {})
    points = np.random.default_rng(0).random((200, 2)).tolist()
    earlier = [
        Trial(n, dict(zip(keys, (a, b), strict=True)), -abs(a - b))
        for n, (a, b) in enumerate(points)
    ]
    study, gaps = Study(space, earlier), []
    for number in range(200, 220):
        trial = study.ask(number)
        gaps.append(abs(trial.point[keys[0]] - trial.point[keys[1]]))
        study.tell(replace(trial, objective=-gaps[-1]))
    assert np.mean(gaps) < 0.04  # 0.08 with one setting at a time, and 0.33 at random


@pytest.mark.parametrize("sampler", ["nsga2", "qmc"])
def test_a_sampler_with_a_sequence_goes_on_with_it_after_a_resume(sampler):
    content = {"search": TAU | {"train.lr": {"low": 0.01, "high": 1}}, "sampler": sampler}
    trials = searched(content, 25, lambda point: point["train.lr"])
    assert searched(content, 25, lambda point: point["train.lr"], trials[:13]) == trials


@pytest.mark.parametrize("objective", ["accuracy", ["accuracy", "seconds"]])
def test_optuna_opens_the_journal_with_every_trial(tmp_path, objective):
    content = {"search": TAU | {"train.epochs": [1, 2]}, "objective": objective}
    *finished, last = searched(content, 4, lambda point: point["method.tau"])
    weak = replace(last, objective=None, pruned=True, readings={"0.5": {"accuracy": 7.0}})
    (file := tmp_path / "journal").write_bytes(
        Study(read_space(content, {}), [*finished, weak]).journal
    )
    study = optuna.load_study(
        study_name=None, storage=JournalStorage(JournalFileBackend(str(file)))
    )
    assert [trial.params for trial in study.trials] == [t.point for t in (*finished, weak)]
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 3 + ["PRUNED"]
    if objective == "accuracy":
        assert study.best_value == max(trial.objective for trial in finished)
        assert study.trials[3].intermediate_values == {50: 7.0}
    else:
        assert [direction.name for direction in study.directions] == ["MAXIMIZE", "MINIMIZE"]
        assert study.trials[0].values == [finished[0].objective, finished[0].seconds]
