"""Runs with `debug`, which need no Ray, and what they show of a training."""

import json
import subprocess
import sys

import numpy as np
import pytest
import ray
import torch
from sklearn.neighbors import KNeighborsClassifier
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fscil_ray
from fscil_ray.api.run import plan_run
from fscil_ray.common.progress import ProgressBoard, RunningTasks
from fscil_ray.config.sources import build_config
from fscil_ray.data.catalog import read_catalog
from fscil_ray.pipeline.base_model import load_base_model, train_base_model, training_history
from fscil_ray.pipeline.planner import Planner
from fscil_ray.reporting.console import trackers
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.training.backbones.backbone import to_unit_range
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, TINY, as_arguments, plan

COSINE = TINY | {"method.name": "cosine", "train.epochs": 3}
STOPS = """
from fscil_ray.extending import Cosine, CosineObjective, register

@register
class Stops(Cosine):
    name = "stops"

    def objective(self, backbone, task):
        return StopsObjective(backbone, self, task.classes)

class StopsObjective(CosineObjective):
    def classify(self, features, labels):
        breakpoint()
        return open("no such file")
"""


def debug(images, out, settings=COSINE, **options):
    return fscil_ray.run(images, out, settings=settings, debug=True, quiet=True, **options)


def stored(run, term):
    return [row["value"] for row in run.table("training").to_pylist() if row["term"] == term]


def mean_accuracy(run):
    return np.mean(run.summary["accuracy"].to_pylist())


def events_of(out):
    return EventAccumulator(str(out / "curves/cosine-seed-0")).Reload()


def test_debugging_stops_on_real_tensors_shows_a_traceback_and_frees_the_folder(images, tmp_path):
    (tmp_path / "stops.py").write_text(STOPS)
    command = [sys.executable, "-m", "fscil_ray", "run", images, "--out", "out", "--debug"]
    command += ["--plugin", "stops.py", *as_arguments(COSINE | {"method.name": "stops"})]
    typed = "p list(features.shape), features.std().item() > 0\ncontinue\n"
    done = subprocess.run(command, cwd=tmp_path, input=typed, capture_output=True, text=True)
    assert "([8, 64], True)" in done.stdout and done.returncode == 1
    assert 'return open("no such file")' in done.stderr and "loop.py" in done.stderr
    assert debug(images, tmp_path / "out").manifest.finished and not ray.is_initialized()


def test_tensorboard_reads_each_epoch_as_it_ends_and_the_settings(images, tmp_path, monkeypatch):
    out, seen, add = tmp_path / "out", [], trackers.TensorBoard.add

    def add_and_look(*arguments):
        add(*arguments)
        seen.append((len(events_of(out).Scalars("loss")), (out / "results.parquet").exists()))

    monkeypatch.setattr(trackers.TensorBoard, "add", add_and_look)
    run = debug(images, out)
    assert seen[:3] == [(1, False), (2, False), (3, False)]
    events = events_of(out)
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(stored(run, "loss"))
    assert events.Scalars("test/accuracy")[0].value == pytest.approx(mean_accuracy(run))
    [text] = events.Tensors("settings/text_summary")
    assert b"train.lr: 0.01" in text.tensor_proto.string_val[0]

    monkeypatch.setattr(trackers.TensorBoard, "add", add)
    debug(images, again := tmp_path / "from the cache")
    assert [e.value for e in events_of(again).Scalars("loss")] == pytest.approx(stored(run, "loss"))


def test_mlflow_gets_the_curves_in_a_local_store(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    run = debug(images, tmp_path / "out", log="mlflow")
    from mlflow import MlflowClient

    client = MlflowClient()
    [logged] = client.search_runs([client.get_experiment_by_name("out").experiment_id])
    assert (logged.info.run_name, logged.info.status) == ("cosine, seed 0", "FINISHED")
    assert logged.data.params["train.lr"] == "0.01"
    assert logged.data.metrics["test/accuracy"] == pytest.approx(mean_accuracy(run))
    losses = client.get_metric_history(logged.info.run_id, "loss")
    assert {m.step: m.value for m in losses} == dict(enumerate(stored(run, "loss"), 1))


def test_wandb_gets_the_curves_offline(images, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    run = debug(images, tmp_path / "out", log="wandb")
    sys.modules["wandb"].teardown()
    [written] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    expected = [
        "cosine, seed 0",
        "train.lr",
        "test/accuracy",
        *map(json.dumps, stored(run, "loss")),
    ]
    assert all(text.encode() in written.read_bytes() for text in expected)


def test_a_tracker_that_fails_costs_only_its_own_curves(images, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unheard-of://store")
    run = debug(images, tmp_path / "out", log="mlflow")
    assert run.manifest.finished and len(events_of(tmp_path / "out").Scalars("loss")) == 3
    assert (tmp_path / "out/ray.log").read_text().count("Mlflow gets no further curves") == 1
    with pytest.raises(fscil_ray.UserError, match="choose mlflow or wandb"):
        debug(images, tmp_path / "other", log="comet")


def test_the_bar_shows_the_epoch_loss_and_accuracy(images, monkeypatch):
    monkeypatch.setattr("fscil_ray.common.progress.POST_INTERVAL_SECONDS", 0)
    [job], tasks, notes = plan(images, COSINE), RunningTasks(), []
    monkeypatch.setattr(tasks, "post", lambda label, state: state and notes.append(state.note))
    train_base_model(job, Worker(CPU), ProgressBoard(tasks))
    second = training_history(job)[1]
    assert notes[1].startswith("epoch 1/3, loss ")
    assert notes[-1] == f"epoch 3/3, loss {second['loss']:.3g}, accuracy {second['accuracy']:.3g}"


def test_the_validation_curve_is_a_nearest_mean_on_images_that_nothing_else_uses(images):
    planner = Planner(read_catalog(images), Cache.open())
    _, [job], _ = plan_run(planner, build_config(COSINE | {"validation_curve": True}))
    train_base_model(job, Worker(CPU))
    curve = [epoch["validation_accuracy"] for epoch in training_history(job)]

    held_out, taught = job.split.queries("validation"), job.base_images
    assert set(held_out.digests).isdisjoint(job.digests("test"))
    backbone, read = load_base_model(job, CPU), job.pack.open(job.cache)
    with torch.no_grad():
        supports, queries = (
            backbone(to_unit_range(torch.from_numpy(read(part.digests)))).numpy()
            for part in (taught, held_out)
        )
    means = [supports[np.equal(taught.labels, label)].mean(0) for label in range(4)]
    nearest = KNeighborsClassifier(1, metric="cosine").fit(means, range(4))
    labels = np.array(held_out.labels)
    assert len(curve) == 3
    assert curve[-1] == pytest.approx(100 * nearest.score(queries[labels < 4], labels[labels < 4]))
