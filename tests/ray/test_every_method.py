"""Every method on Ray: one Train launch on two workers, store actors, saved models and a sweep."""

from pathlib import Path

import pytest
import torch

import fscil_ray
from fscil_ray.classifier.building import save_runs_model
from fscil_ray.methods.continual import Continual
from fscil_ray.methods.registry import BUILT_IN, METHODS
from fscil_ray.pipeline.base_model import initial_backbone, train_base_model, training_history
from fscil_ray.pipeline.sessions import run_sessions
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.run_tables import run_tables
from fscil_ray.search.space import read_space
from fscil_ray.training.worker import Worker
from tests.helpers import BRIEF, CPU, TINY, plan, space, weights_of

pytestmark = pytest.mark.usefixtures("ray_started")

SPACES = Path(__file__).parents[2] / "search_spaces"
# Fixed batch norm takes the place of equal statistics. The shares of 7 images are unequal.
SETTINGS = TINY | BRIEF | {"train.batch_norm": "fixed", "train.batch_size": 7, "draws": 1}
ON_A_RESNET = [name for name in BUILT_IN if not METHODS[name].needs_vit]
# FACT mixes a worker's own images.
SAME_ON_ANY_WORKERS = [n for n in ON_A_RESNET if METHODS[n].recipe and n != "fact"]


@pytest.fixture(scope="module")
def finished(ray_started, images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("every")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSCIL_CACHE", str(folder / "cache"))
        settings = SETTINGS | {"method.name": "all"}
        return fscil_ray.run(images, folder / "out", workers=2, settings=settings, quiet=True)


@pytest.fixture
def job_of(finished, images, monkeypatch):
    monkeypatch.setenv("FSCIL_CACHE", str(finished.folder.parent / "cache"))
    return lambda name, **changes: plan(
        images, SETTINGS | {"method.name": name, "workers": 2} | changes
    )[0]


def test_the_table_has_every_method_and_marks_those_that_train_in_sessions(finished, capsys):
    assert finished.summary["method"].to_pylist() == list(ON_A_RESNET)
    show(run_tables(finished))
    shown = capsys.readouterr().out
    assert all((f" {n} † " in shown) == issubclass(METHODS[n], Continual) for n in ON_A_RESNET)


@pytest.mark.parametrize("name", SAME_ON_ANY_WORKERS)
def test_two_workers_give_one_workers_update(name, job_of):
    two, one = job_of(name), job_of(name, workers=1)
    train_base_model(one, Worker(CPU))
    start = initial_backbone(one, CPU).weights()

    def update(job):
        return torch.cat(
            [(weight - start[key]).flatten() for key, weight in weights_of(job).items()]
        )

    assert (update(two) - update(one)).norm() < 1e-2 * update(one).norm()
    for ours, theirs in zip(training_history(one), training_history(two), strict=True):
        for term in ours.keys() - {"seconds", "accuracy"}:
            assert ours[term] == pytest.approx(theirs[term], rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("name", ON_A_RESNET)
def test_a_saved_model_gives_the_runs_predictions_and_can_be_taught(
    name, job_of, finished, images, tmp_path
):
    job = job_of(name)
    save_runs_model(tmp_path / "model", job, run_sessions(job, "test", keep_head=True))
    model = fscil_ray.Classifier(tmp_path / "model")
    rows = [row for row in finished.table("predictions").to_pylist() if row["method"] == name]
    found = model.predict([images / row["path"] for row in rows], closed=True, top=2)
    for ours, row in zip(found, rows, strict=True):
        (first, best), (second, next_best) = ours.nearest
        assert row["predicted"] in [first, *[second] * (best == pytest.approx(next_best, rel=1e-4))]
    model.remove(rows[0]["label"])
    model.add("new", images / rows[0]["path"])
    assert {label for label, _ in model.predict(images / rows[0]["path"], top=9)[0].nearest} == {
        *model.classes
    }


def test_a_report_plots_every_methods_embedding_and_trains_nothing(finished, cache, monkeypatch):
    report = fscil_ray.Report(finished.folder, methods=list(ON_A_RESNET))
    untrained = [name for name in ON_A_RESNET if not METHODS[name].recipe]
    assert len(report.figure("embedding").axes) == len(untrained)
    assert "savc in the embedding" in report.missing[0] and not cache.names("models")

    monkeypatch.setenv("FSCIL_CACHE", str(finished.folder.parent / "cache"))
    assert len(report.figure("embedding").axes) == len(ON_A_RESNET)
    assert len(report.figure("losses").axes) == len(ON_A_RESNET) - len(untrained)


@pytest.mark.slow
def test_a_sweep_takes_every_method(images, tmp_path):
    config = BRIEF | {"protocol.classes": 6, "draws": 1}
    content = space({"method.name": list(ON_A_RESNET)}, config=config, sampler="grid", tested=1)
    sweep = fscil_ray.sweep(content, images, tmp_path / "out", quiet=True)
    assert [trial.error for trial in sweep.trials] == [None] * len(ON_A_RESNET)


@pytest.mark.parametrize(
    "file", sorted(SPACES.glob("*_benchmark*.yaml")), ids=lambda file: file.stem
)
def test_a_benchmark_file_plans_every_one_of_its_trials(file, noise):
    shrunk = {k: v for k, v in BRIEF.items() if not k.startswith("train.")}
    shrunk |= {"pretrained": False, "seeds": 1, "protocol.base_samples": 2, "protocol.shots": 2}
    forecast = fscil_ray.plan_sweep(file, noise, settings=shrunk, quiet=True)
    assert forecast.models_to_train == len(forecast.trials) == read_space(file, {}).trials
