import shutil
import subprocess
import sys

import numpy as np
import pytest
import ray
import torch
from safetensors.torch import load_file
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fscil_ray
from fscil_ray.common.progress import RunningTasks
from fscil_ray.pipeline.base_model import train_base_model, training_history
from fscil_ray.pipeline.sessions import run_sessions
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.run_tables import run_tables
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, TINY, as_arguments, plan, weights_of
from tests.ray.commands import descendants
from tests.ray.odd_methods import Forgetful, Fragile

pytestmark = pytest.mark.usefixtures("ray_started")

NAMES = ["fgde", "savc", "frozen"]
SETTINGS = TINY | {"method.name": NAMES, "seeds": 2}
HAS_TORCH = {}  # by the title of a process in the launch of `finished`


@pytest.fixture(scope="module")
def finished(ray_started, images, tmp_path_factory):
    """Two seeds, in one Train launch."""
    folder, record = tmp_path_factory.mktemp("run"), RunningTasks.record

    def look_and_record(*call):
        for title in {"TrainerActor", "TrainController", "RayTrainWorker"} - HAS_TORCH.keys():
            for process in descendants(title):
                HAS_TORCH[title] = any("libtorch" in part.path for part in process.memory_maps())
        record(*call)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunningTasks, "record", look_and_record)
        patch.setenv("FSCIL_CACHE", str(folder / "cache"))
        return fscil_ray.run(images, folder / "out", settings=SETTINGS, quiet=True)


def rows(run, table, **wanted):
    return [row for row in run.table(table).to_pylist() if wanted.items() <= row.items()]


def test_results_agree_with_the_predictions_and_the_split(finished):
    assert len(finished.results) == len(NAMES) * 2 * 2 * 3
    for result in rows(finished, "results", session=2):
        draw = {key: result[key] for key in ("seed", "draw")}
        predictions = rows(finished, "predictions", method=result["method"], **draw)
        truth, guess = ([row[name] for row in predictions] for name in ("label", "predicted"))
        assert result["accuracy"] == pytest.approx(100 * accuracy_score(truth, guess))
        mean = 100 * balanced_accuracy_score(truth, guess)
        assert result["class_mean_accuracy"] == pytest.approx(mean)

        tested = rows(finished, "split", role="test", **draw)
        assert [row["path"] for row in predictions] == [row["path"] for row in tested]
        novel = {row["label"] for row in tested if row["session"]}
        hits = [t == g for t, g in zip(truth, guess, strict=True) if t in novel]
        assert result["novel_accuracy"] == pytest.approx(100 * np.mean(hits))
        learned = rows(finished, "split", role="train", **draw)
        assert np.bincount([row["session"] for row in learned]).tolist() == [24, 6, 6]
        assert not {row["path"] for row in learned} & {row["path"] for row in tested}


def test_the_runs_model_is_a_classifier_that_the_same_command_never_overwrites(
    finished, images, tmp_path, monkeypatch
):
    monkeypatch.setenv("FSCIL_CACHE", str(finished.folder.parent / "cache"))
    out = shutil.copytree(finished.folder, tmp_path / "out")
    model, expected = (
        fscil_ray.Classifier(out / "model"),
        rows(finished, "predictions", method="fgde", seed=0, draw=0),
    )
    found = model.predict([images / row["path"] for row in expected], closed=True)
    assert [p.label for p in found] == [row["predicted"] for row in expected]
    assert model.threshold is not None
    model.add("mine", images / expected[0]["path"])
    (out / "results.parquet").unlink()
    assert fscil_ray.run(images, out, settings=SETTINGS, quiet=True).results == finished.results
    assert "mine" in fscil_ray.Classifier(out / "model").classes


def test_debugging_gives_the_same_numbers(finished, images, tmp_path):
    here = fscil_ray.run(images, tmp_path / "out", settings=SETTINGS | {"seeds": 1}, debug=True)
    assert here.results.to_pylist() == rows(finished, "results", seed=0)
    assert rows(here, "training", term="loss") == rows(finished, "training", term="loss", seed=0)


def test_a_cached_run_imports_no_ray_and_gives_the_same_tables(
    finished, images, tmp_path, monkeypatch
):
    monkeypatch.setenv("FSCIL_CACHE", str(finished.folder.parent / "cache"))
    command = ["-m", "fscil_ray", "run", images, "--out", tmp_path / "out", *as_arguments(SETTINGS)]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported and "ray" not in imported
    again = fscil_ray.open_run(tmp_path / "out")
    for table in ("results", "predictions", "split", "training"):
        assert again.table(table) == finished.table(table)
    ours, theirs = (load_file(run.folder / "model/head.safetensors") for run in (again, finished))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_of_a_launchs_processes_only_the_worker_loads_torch(finished):
    assert HAS_TORCH == {"TrainerActor": False, "TrainController": False, "RayTrainWorker": True}


def test_the_workers_curves_reach_tensorboard(finished):
    events = EventAccumulator(str(finished.folder / "curves/savc-seed-1")).Reload()
    losses = [
        row["value"] for row in rows(finished, "training", method="savc", seed=1, term="loss")
    ]
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(losses)


def test_the_table_shows_mean_and_deviation(finished, capsys):
    show(run_tables(finished))
    values = [row["average_accuracy"] for row in rows(finished, "summary", method="savc")]
    assert f"{np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}" in capsys.readouterr().out


def test_the_set_up_paragraph_says_what_was_run(finished):
    paragraph = fscil_ray.Report(finished.folder, models=False).parts(str)["set-up"]
    assert "the backbone was resnet20, from random weights" in paragraph
    assert "2 epochs of SGD (batch 8, learning rate 0.01)" in paragraph
    assert "For frozen, the backbone was not trained" in paragraph
    assert "2 seeds x 2 draws" in paragraph and "on a CPU" in paragraph


def test_the_same_command_reuses_and_another_never_overwrites(finished, images):
    def stamps():
        return {file: file.stat().st_mtime_ns for file in finished.folder.rglob("*")}

    before = stamps()
    assert fscil_ray.run(images, finished.folder, settings=SETTINGS).results == finished.results
    with pytest.raises(fscil_ray.UserError, match="draws was 2, and is now 1"):
        fscil_ray.run(images, finished.folder, settings=SETTINGS | {"draws": 1})
    assert stamps() == before


@pytest.mark.slow
def test_the_saved_config_gives_the_same_result_from_an_empty_cache(finished, images, tmp_path):
    config = finished.folder / "config.yaml"
    again = fscil_ray.run(images, tmp_path / "out", config=config, method="fgde", seeds=1)
    assert again.results.to_pylist() == rows(finished, "results", method="fgde", seed=0)
    ours, theirs = (
        load_file(run.folder / "model/backbone.safetensors") for run in (again, finished)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_other_shots_train_nothing(finished, images, tmp_path, monkeypatch, posted):
    def models():
        return {file: file.stat().st_mtime_ns for file in cache.glob("models/*")}

    monkeypatch.setenv("FSCIL_CACHE", str(cache := finished.folder.parent / "cache"))
    before = models()
    other = fscil_ray.run(images, tmp_path / "out", settings=SETTINGS | {"protocol.shots": 4})
    assert rows(other, "results", session=0) == rows(finished, "results", session=0)
    assert len(before) == 4 and models() == before
    assert any("Embedding" in label for label in posted)  # the further shots
    assert not any("Training" in label for label in posted)


def assert_one_workers_update(images, settings):
    [one], [two] = (plan(images, settings | {"workers": count}) for count in (1, 2))
    [start] = plan(images, settings | {"train.lr": 1e-30})
    for job in (one, start):
        train_base_model(job, Worker(CPU))

    def update(job):
        before, after = weights_of(start), weights_of(job)
        return torch.cat([(after[key] - before[key]).flatten() for key in before])

    assert update(one).norm() > 1e-3
    assert (update(two) - update(one)).norm() < 1e-3 * update(one).norm()
    for ours, theirs in zip(training_history(one), training_history(two), strict=True):
        for term in ours.keys() - {"seconds", "accuracy"}:
            assert ours[term] == pytest.approx(theirs[term], rel=1e-4)


@pytest.mark.slow
def test_generated_code_on_two_workers_gives_the_plain_update_and_is_kept(images, tmp_path, cache):
    settings = {"backbone": "test_resnet", "method.name": "savc", "train.lr": 1e-3}
    settings |= {"train.batch_norm": "fixed", "train.epochs": 1}
    fscil_ray.run(images, tmp_path / "out", workers=2, settings=TINY | settings | {"compile": True})
    assert "Compiling failed" not in (tmp_path / "out/ray.log").read_text()
    assert list(cache.root.glob("compiled/*/**/*.so"))
    assert_one_workers_update(images, settings)


def test_a_diverged_model_fails_alone(images, tmp_path):
    settings = TINY | {"method.local_weight": 1e38, "method.name": ["savc", "cosine"]}
    with pytest.raises(fscil_ray.JobError, match="savc, seed 0: the loss diverged"):
        fscil_ray.run(images, tmp_path / "out", settings=settings)
    assert "Traceback" in (tmp_path / "out/ray.log").read_text()
    assert set(fscil_ray.open_run(tmp_path / "out").results["method"].to_pylist()) == {"cosine"}


@pytest.mark.usefixtures("odd_methods")
def test_a_killed_train_worker_is_restarted_and_changes_no_number(images, tmp_path, monkeypatch):
    settings = TINY | {"method.name": Fragile.name, "method.marker": str(tmp_path / "died")}
    disturbed = fscil_ray.run(images, tmp_path / "out", settings=settings, quiet=True)
    assert "RayTrainWorker" in (tmp_path / "died").read_text()
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "other"))
    torch.set_num_threads(int(ray.cluster_resources()["CPU"]))
    [job] = plan(images, settings)
    train_base_model(job, Worker(CPU))
    saved = load_file(disturbed.folder / "model/backbone.safetensors")
    torch.testing.assert_close(saved, weights_of(job), rtol=0, atol=0)


@pytest.mark.usefixtures("odd_methods")
def test_a_killed_store_actor_gives_the_same_numbers(images, tmp_path):
    settings = TINY | {"method.name": Forgetful.name, "method.marker": str(tmp_path / "died")}
    disturbed = fscil_ray.run(images, tmp_path / "out", settings=settings, quiet=True)
    assert "StoreActor.add_session" in (tmp_path / "died").read_text()
    expected = run_sessions(plan(images, settings)[0], "test").metrics
    found = disturbed.results["accuracy"].to_pylist()
    assert found == [session["accuracy"] for draw in expected for session in draw]
