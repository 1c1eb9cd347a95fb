"""Whole commands on one machine, and what users and machines do to them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import fscil_ray
from fscil_ray.pipeline.base_model import train_base_model
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, TINY, as_arguments, plan, space, weights_of
from tests.ray.commands import (
    Command,
    descendants,
    private_disk,
    stall_until_a_checkpoint_is_due,
)

SMOKE = Path(__file__).parents[2] / "search_spaces/smoke.yaml"


def test_the_demo_stays_on_loopback_and_leaves_nothing_running(tmp_path):
    demo = Command(tmp_path, "demo", "--out", "demo").watch()
    demo.assert_ended_cleanly()
    assert demo.addresses and len(demo.seen) > 5
    assert demo.stdout.startswith("Best configs") and "after each session" in demo.stdout
    assert "generated" in demo.stdout and "2 workers a model" in demo.stderr
    *_, report, _, next_command = demo.stdout.splitlines()
    assert Path(report.removeprefix("The report is ")).samefile(tmp_path / "demo/report.html")
    assert next_command.startswith("  fscil run ")


def test_a_sweep_survives_ctrl_c_and_sigkill_and_best_reads_it_meanwhile(images, tmp_path):
    arguments = ["sweep", SMOKE, "--data", images, "--out", "out", "--set", "pretrained=false"]
    arguments += as_arguments({"backbone": "[resnet20, test_resnet]", "method.local_crops": 1})

    def best(*options):
        command = [sys.executable, "-m", "fscil_ray", "best", tmp_path / "out", "--json", *options]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    interrupted = Command(tmp_path, *arguments).watch((tmp_path / "out/best.yaml").exists)
    os.killpg(interrupted.process.pid, signal.SIGINT)
    interrupted.watch().assert_ended_cleanly(130)
    assert interrupted.said("The same command goes on")
    partial = best("--save", tmp_path / "winner.yaml")
    assert not partial["finished"] and partial["best"]["test"] == {}
    assert str(partial["best"]["settings"]["method.tau"]) in (tmp_path / "winner.yaml").read_text()

    killed = Command(tmp_path, *arguments)
    killed.watch(lambda: killed.said(") scored")).kill()
    before = best()["ranked"]
    assert len(before) > len(partial["ranked"])

    resumed = Command(tmp_path, *arguments).watch()
    resumed.assert_ended_cleanly()
    assert not any(resumed.said(f"Trial {trial['trial']} (") for trial in before)
    assert "4 of 4 trials finished" in resumed.stdout
    after = {trial["trial"]: trial for trial in best()["ranked"]}
    assert all(after[trial["trial"]]["seconds"] == trial["seconds"] for trial in before)
    assert best()["best"]["test"]["accuracy"] > 0


@pytest.mark.slow
def test_a_terminated_run_takes_its_workers_with_it(images, tmp_path, cache):
    settings = as_arguments(TINY | {"train.epochs": 10_000, "workers": 2})
    run = Command(tmp_path, "run", images, "--out", "out", *settings)
    run.watch(lambda: run.said(" left"))
    run.process.terminate()
    run.watch().assert_ended_cleanly(130)
    assert not list(cache.books("scratch").iterdir())


@pytest.mark.slow
def test_sigterm_to_the_whole_group_ends_a_run(images, tmp_path):
    settings = as_arguments(TINY | {"train.epochs": 10_000})
    run = Command(tmp_path, "run", images, "--out", "out", *settings)
    run.watch(lambda: run.said(" left"))
    os.killpg(run.process.pid, signal.SIGTERM)  # Ray itself would give up, and exit with 1
    run.watch()
    assert run.process.returncode in (130, 143) and run.said("The same command goes on")


def written(path, content):
    path.write_text(json.dumps(content))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("full", ["cache", "out"])
def test_a_full_disk_stops_a_sweep_with_its_cause_and_it_resumes(images, tmp_path, full):
    """The cache has room for two models, and the results' disk is filled after the first trial."""
    file = written(tmp_path / "space.yaml", space({"method.tau": [0.1, 0.2, 0.3, 0.4]}))
    arguments = ["sweep", file, "--data", images, "--out", "out"]
    keep = ["sh", "-c", f'"$@"; code=$?; rm -f {full}/.filler; cp -r {full} kept; exit $code', "sh"]
    prefix = private_disk(tmp_path / full, size="3m") + keep
    stopped = Command(tmp_path, *arguments, prefix=prefix)
    if full == "out":
        stopped.watch(lambda: stopped.said(") scored"))
        filler = Path(f"/proc/{stopped.process.pid}/cwd/out/.filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(4 * 2**20))
    stopped.watch().assert_ended_cleanly(1)
    assert "A disk is full" in stopped.stderr

    (tmp_path / "kept").replace(tmp_path / full)
    before = fscil_ray.open_sweep(tmp_path / "out")
    assert 0 < len(before.trials) == len(before.ranked) < 4
    Command(tmp_path, *arguments).watch().assert_ended_cleanly()
    after = fscil_ray.open_sweep(tmp_path / "out")
    assert len(after.ranked) == 4 and after.trials[0].seconds == before.trials[0].seconds


def test_a_killed_run_resumes_from_its_checkpoint_to_the_same_weights(
    images, tmp_path, cache, monkeypatch
):
    settings = TINY | {"train.epochs": 100, "method.name": "cosine"}
    arguments = ["run", images, *as_arguments(settings), "--out", "out"]
    one_core, log = {"SLURM_CPUS_PER_TASK": "1"}, tmp_path / "out/ray.log"
    killed = Command(tmp_path, *arguments, environment=one_core)
    killed.watch(lambda: log.exists() and "'epoch': 10," in log.read_text())
    stall_until_a_checkpoint_is_due(descendants("RayTrainWorker", killed.process.pid))
    killed.watch(lambda: list(cache.root.glob("checkpoints/*.pt"))).kill()
    assert not list(cache.root.glob("models/*"))
    Command(tmp_path, *arguments, environment=one_core).watch().assert_ended_cleanly()
    assert log.read_text().count("'epoch': 10,") == 1  # Train's report, which was not repeated

    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "other"))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    train_base_model(calm := plan(images, settings)[0], Worker(CPU))
    torch.set_num_threads(threads)
    resumed = load_file(tmp_path / "out/model/backbone.safetensors")
    torch.testing.assert_close(resumed, weights_of(calm), rtol=0, atol=0)


@pytest.mark.slow
def test_commands_that_share_a_cache_or_an_out_train_each_model_once(images, tmp_path, cache):
    file = written(
        tmp_path / "space.yaml", space({"method.tau": [0.1, 0.2]}, config={"train.epochs": 8})
    )
    outs = ("a", "a", "b")
    commands = [Command(tmp_path, "sweep", file, "--data", images, "--out", out) for out in outs]
    for command in commands:
        command.watch()
    [refused] = [command for command in commands if command.process.returncode]
    assert refused.process.returncode == 2 and "Another command is writing" in refused.stderr
    a, b = (fscil_ray.open_sweep(tmp_path / out).trials for out in "ab")
    # Two trainings of one model would agree in all but their times.
    assert [(t.test, t.training_seconds) for t in a] == [(t.test, t.training_seconds) for t in b]
    assert len(a) == len(list(cache.root.glob("embeddings/*"))) == 2
