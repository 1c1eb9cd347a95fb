"""Whole commands, each in a process of its own, watched from outside."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.helpers import TINY, as_arguments

SMOKE = Path(__file__).parents[2] / "search_spaces/smoke.yaml"


class Command:
    """Runs `fscil`, and records the sockets of all the processes that it starts."""

    def __init__(self, folder, *arguments):
        self.mark, self.addresses, self.seen = uuid.uuid4().hex, set(), {}
        self.files = folder / f"{self.mark}.out", folder / f"{self.mark}.err"
        with self.files[0].open("w") as out, self.files[1].open("w") as err:
            self.process = psutil.Popen(
                [sys.executable, "-m", "fscil_ray", *map(str, arguments)],
                cwd=folder,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def watch(self, until=lambda: False):
        deadline = time.monotonic() + 600
        while self.process.poll() is None and not until():
            if time.monotonic() > deadline:
                os.killpg(self.process.pid, signal.SIGKILL)
                pytest.fail("the command hangs")
            with suppress(psutil.Error):
                family = [self.process, *self.process.children(recursive=True)]
                self.seen |= {process.pid: process for process in family}
                for socket in psutil.net_connections("inet"):
                    if socket.pid in self.seen:
                        self.addresses |= {end.ip for end in (socket.laddr, socket.raddr) if end}
            time.sleep(0.5)
        self.stdout, self.stderr = (file.read_text() for file in self.files)
        return self

    def assert_ended_cleanly(self, code=0):
        assert self.process.returncode == code, self.stderr
        assert "Traceback" not in self.stderr
        for address in map(ipaddress.ip_address, self.addresses):
            assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
        for process in self.seen.values():
            with suppress(psutil.NoSuchProcess):
                assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_the_demo_stays_on_loopback_and_leaves_nothing_running(tmp_path):
    demo = Command(tmp_path, "demo", "--out", "demo").watch()
    demo.assert_ended_cleanly()
    assert demo.addresses and len(demo.seen) > 5
    assert demo.stdout.startswith("Best configs") and "after each session" in demo.stdout
    assert "generated" in demo.stdout and "2 workers a model" in demo.stderr


def test_an_interrupted_sweep_resumes_and_best_reads_it(images, tmp_path):
    arguments = ["sweep", SMOKE, "--data", images, "--out", "out", "--set", "pretrained=false"]

    def best():
        command = [sys.executable, "-m", "fscil_ray", "best", tmp_path / "out", "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    interrupted = Command(tmp_path, *arguments).watch((tmp_path / "out/trials.parquet").exists)
    os.killpg(interrupted.process.pid, signal.SIGINT)
    interrupted.watch().assert_ended_cleanly(130)
    partial = best()
    assert not partial["finished"] and partial["best"]["test"] == {}

    resumed = Command(tmp_path, *arguments).watch()
    resumed.assert_ended_cleanly()
    assert "Trial 0 (" not in resumed.stderr and "4 of 4 trials finished" in resumed.stdout
    assert best()["best"]["test"]["accuracy"] > 0


def test_a_terminated_run_takes_its_workers_with_it(images, tmp_path, cache):
    settings = as_arguments(TINY | {"train.epochs": 10_000, "workers": 2})
    run = Command(tmp_path, "run", images, "--out", "out", *settings)
    run.watch(lambda: " left" in run.files[1].read_text())
    run.process.terminate()
    run.watch().assert_ended_cleanly(130)
    assert not list(cache.folder("scratch").iterdir())
