import math
from pathlib import Path

import optuna
import pytest

from fscil_ray.config.sources import build_config, flatten, read_yaml, write_config
from fscil_ray.data.catalog import read_catalog
from fscil_ray.errors import UserError
from fscil_ray.experiment.planner import Planner
from fscil_ray.methods import setting_keys
from fscil_ray.outputs.folder import OutFolder
from fscil_ray.outputs.sweep_folder import Trial, open_sweep, write_trials
from fscil_ray.search.sampler import STUDY, TrialSampler, resume
from fscil_ray.search.space import Range, read_space
from fscil_ray.search.trials import TrialPlanner

SPACES = Path(__file__).parents[2] / "search_spaces"


def searched(dimensions, count, score=lambda point: 0.0, earlier=()):
    trials = {trial.number: trial for trial in earlier}
    storage, propose = resume(list(earlier), count, dimensions)
    sampler = TrialSampler(dimensions, seed=0)
    study = optuna.load_study(study_name=STUDY, storage=storage, sampler=sampler)
    for _ in propose.numbers:
        proposal = propose(asked := study.ask())["proposal"]
        study.tell(asked, score(proposal.point))
        trials[proposal.number] = Trial(proposal.number, proposal.point, score(proposal.point))
    return list(trials.values())


def test_a_small_space_is_covered_without_a_repeat():
    trials = searched({"a": [1, 2, 3], "b": ["x", "y"], "c": Range(1, 3, False, True)}, 18)
    assert len({tuple(trial.point.values()) for trial in trials}) == 18
    assert sorted(trial.point["a"] for trial in trials[:3]) == [1, 2, 3]


def test_the_search_closes_in_and_resumes_as_if_unbroken():
    dimensions = {"tau": Range(0.001, 1, True, False), "kind": ["good", "bad"]}

    def score(point):
        return -abs(math.log10(point["tau"] / 0.1)) - (point["kind"] == "bad")

    trials = searched(dimensions, 40, score)
    assert sum(trial.objective for trial in trials[20:]) / 20 > -0.7  # at random, -1.33
    assert searched(dimensions, 40, score, trials[:13]) == trials
    failed = Trial(12, trials[12].point, error="the disk was full")
    assert searched(dimensions, 40, score, [*trials[:12], failed]) == trials


def test_a_range_takes_its_type_from_the_setting():
    ranges = {"method.tau": {"low": 0, "high": 1}, "method.crop_size": {"low": 16.0, "high": 32.0}}
    dimensions = read_space({"search": ranges}, {}).dimensions
    assert [dimension.whole for dimension in dimensions.values()] == [False, True]


def test_set_fixes_a_searched_key_and_trials_stop_at_the_number_of_points():
    space = read_space(SPACES / "smoke.yaml", {"method.tau": 0.2}, trials=50)
    assert (space.fixed["method.tau"], space.trials) == (0.2, 8)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"search": {"method.tua": [0.1]}}, "Did you mean 'method.tau'"),
        ({"search": {"method.tau": [0.1, 7]}}, "method.tau=7"),
        ({"search": {"method.tau": 0.1}}, "list of choices"),
        ({"search": {"method.tau": {"low": 0.5, "high": 0.1}}}, "low must be below high"),
        ({"search": {"method.tau": {"low": 0.1, "hihg": 1}}}, "search.method.tau.high"),
        ({"search": {"protocol.seed": [0, 1]}}, "same in every trial"),
        ({"search": {"method.tau": [0.1]}, "config": {"method": "savc"}}, "savc has no such"),
        ({"search": {"method.tau": [0.1]}, "config": {"method": {"tau": 1}}}, "both"),
        ({"serach": {"method.tau": [0.1]}}, "Did you mean 'search'"),
    ],
)
def test_bad_spaces(content, message):
    with pytest.raises(UserError, match=message):
        read_space(content, {})


@pytest.mark.parametrize("file", sorted(SPACES.glob("*.yaml")), ids=lambda file: file.name)
def test_shipped_spaces_search_the_four_settings(file):
    keys = {"method.crop_size", "method.tau", "protocol.base_classes", "backbone"}
    assert read_space(file, {}).dimensions.keys() == keys


def test_trials_with_other_base_counts_are_scored_on_the_same_images(images, cache):
    space = read_space(SPACES / "smoke.yaml", {"backbone": "resnet20"})
    planner = TrialPlanner(space, Planner(read_catalog(images), cache))
    four, six = (planner.jobs({"protocol.base_classes": count})[0] for count in (4, 6))
    assert (len(four.supports(0)), len(six.supports(0))) == (3, 2)
    assert four.split.queries("validation") == six.split.queries("validation")
    for job in (four, six):
        held_out = job.split.queries("validation").digests + job.split.queries("test").digests
        assert not {digest for images in job.supports(0) for digest in images.digests} & {*held_out}
        assert not set(job.digests("validation")) & set(job.split.queries("test").digests)


def test_failed_trials_never_win_and_ties_go_to_the_earlier(tmp_path):
    points = [{"protocol.base_classes": n, "pretrained": p} for n in (4, 6) for p in (True, "w.pt")]
    scores = [None, 50.0, 70.0, 70.0]
    trials = [Trial(n, point, scores[n]) for n, point in enumerate(points)]
    with OutFolder(tmp_path / "sweep", "sweep", {}).claimed():
        write_trials(tmp_path / "sweep", trials[::-1])
    sweep = open_sweep(tmp_path / "sweep")
    assert sweep.trials == trials
    assert [trial.number for trial in sweep.ranked] == [2, 3, 1]
    assert [trial.number for trial in sweep.best_per_base_count] == [1, 2]


def test_a_written_config_reads_back_the_same(tmp_path):
    config = build_config({"protocol.classes": ["007", "no", "1e3", "é: [x]"], "train.lr": 1e-7})
    write_config(tmp_path / "config.yaml", config)
    assert build_config(flatten(read_yaml(tmp_path / "config.yaml"))) == config


def test_the_docs_list_every_setting():
    page = (SPACES.parent / "docs/settings.md").read_text()
    assert [key for key in setting_keys() if f"`{key}`" not in page] == []
