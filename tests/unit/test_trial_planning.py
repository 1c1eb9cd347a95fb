"""What makes trials comparable, strict selection, and the dry run."""

import shutil

import pytest
from PIL import Image

import fscil_ray
from fscil_ray.errors import UserError
from fscil_ray.pipeline.base_model import train_base_model
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.forecast_tables import forecast_tables
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, space, trial_planner

BASE = "protocol.base_classes"


def learned_from(job):
    return {digest for images in job.supports(0) for digest in images.digests}


def test_trials_with_other_base_counts_are_scored_on_the_same_images(images):
    planner = trial_planner(images, space({BASE: [4, 6]}))
    four, six = (planner.jobs({BASE: count})[0] for count in (4, 6))
    assert (len(four.supports(0)), len(six.supports(0))) == (3, 2)
    assert four.split.queries("validation") == six.split.queries("validation")
    for job in (four, six):
        held_out = job.split.queries("validation").digests + job.split.queries("test").digests
        assert not learned_from(job) & {*held_out}
        assert not set(job.digests("validation")) & set(job.split.queries("test").digests)


@pytest.mark.parametrize("where", ["config", "tied"])
def test_tied_base_classes_and_ways_keep_their_number_of_sessions(images, where):
    sessions = {"protocol.sessions": 2}
    options = [{BASE: 4, "protocol.ways": 2}, {BASE: 6, "protocol.ways": 1}]
    options = [option | sessions for option in options] if where == "tied" else options
    content = space({}, tied={"base": options}, config=sessions if where == "config" else {})
    planner = trial_planner(images, content)
    plans = [planner.jobs(option)[0].split.protocol.sessions for option in options]
    assert [[len(session) for session in plan] for plan in plans] == [[4, 2, 2], [6, 1, 1]]


def test_sessions_that_would_change_the_classes_are_refused(images):
    with pytest.raises(UserError, match="6 to 8 classes"):
        trial_planner(images, space({"protocol.sessions": [1, 2]}))


def test_an_option_that_leaves_a_count_open_gets_the_default(images):
    content = space({}, tied={"shots": {"one": {"protocol.shots": 1}, "usual": {}}})
    del content["config"]["protocol.shots"]
    planner = trial_planner(images, content)
    assert [planner.jobs(p)[0].split.protocol.shots for p in ({"protocol.shots": 1}, {})] == [1, 5]


def test_strict_selection_sees_no_image_of_a_class_that_is_new_in_any_trial(images, tmp_path):
    content = space({BASE: [4, 6]}, selection="strict")
    planner = trial_planner(images, content)
    classes = planner.protocol.classes
    altered = shutil.copytree(images, tmp_path / "altered")
    for file in (file for label in classes[4:] for file in (altered / label).iterdir()):
        Image.open(file).rotate(90).save(file)
    other = trial_planner(altered, content)
    for count, mock_base in ((4, 2), (6, 3)):  # the same shares of 4 classes as of 8
        [job], [same] = planner.jobs({BASE: count}), other.jobs({BASE: count})
        assert job.split.protocol.classes == classes[:4]
        assert job.split.protocol.base_classes == mock_base
        assert (job.model_key, job.digests("validation")) == (
            same.model_key,
            same.digests("validation"),
        )
        [tested] = planner.jobs({BASE: count}, "test")
        assert (tested.split.protocol.classes, tested.split.protocol.base_classes) == (
            classes,
            count,
        )
        assert not set(job.digests("validation")) & set(tested.split.queries("test").digests)


def test_a_dry_run_counts_shared_and_cached_models_once(images, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    search = {"method.tau": [0.1, 0.2], "protocol.shots": [1, 2, 3]}
    content = space(search, sampler="grid", config={"seeds": 2})
    train_base_model(trial_planner(images, content).jobs({"method.tau": 0.1})[0], Worker(CPU))
    plan = fscil_ray.plan_sweep(content, images, tmp_path / "out", quiet=True)
    assert [trial.models_to_train for trial in plan.trials] == [1, 0, 0, 2, 0, 0]
    show(forecast_tables(plan))
    assert "6 trials: 3 base models to train, and 1 in the cache." in capsys.readouterr().out
    assert not (tmp_path / "out").exists()

    ranged = space({"method.tau": {"low": 0.1, "high": 1}}, trials=20, config={"workers": 4})
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    plan = fscil_ray.plan_sweep(ranged, images, quiet=True)
    assert (len(plan.trials), plan.undecided) == (6, 14)
    assert "Asked for 4 CPU(s), one a worker; 1 available" in plan.trials[0].resources
