"""Whole commands, each in a process of its own, watched from outside."""

import ipaddress
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from itertools import count

import psutil
import pytest

import fscil_ray
from fscil_ray.training.checkpoints import INTERVAL_SECONDS


class Command:
    """Runs `fscil`, and records the sockets of all the processes that it starts."""

    def __init__(self, folder, *arguments, prefix=(), environment=None):
        self.mark, self.addresses, self.seen = uuid.uuid4().hex, set(), {}
        self.files = folder / f"{self.mark}.out", folder / f"{self.mark}.err"
        with self.files[0].open("w") as out, self.files[1].open("w") as err:
            self.process = psutil.Popen(
                [*prefix, sys.executable, "-m", "fscil_ray", *map(str, arguments)],
                cwd=folder,
                env=os.environ | (environment or {}),
                stdout=out,
                stderr=err,
                start_new_session=True,
                # A shell's background jobs, as a CI's may be, inherit a deaf ear for Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def watch(self, until=lambda: False):
        deadline, looks = time.monotonic() + 600, count()
        while self.process.poll() is None and not until():
            if time.monotonic() > deadline:
                os.killpg(self.process.pid, signal.SIGKILL)
                pytest.fail("the command hangs")
            with suppress(psutil.Error):
                family = [self.process, *self.process.children(recursive=True)]
                self.seen |= {process.pid: process for process in family}
                # Listing sockets is slow, and Ray keeps its own open.
                for socket in psutil.net_connections("inet") if next(looks) % 4 == 0 else ():
                    if socket.pid in self.seen:
                        self.addresses |= {end.ip for end in (socket.laddr, socket.raddr) if end}
            time.sleep(0.5)
        self.stdout, self.stderr = (file.read_text() for file in self.files)
        return self

    def said(self, text):
        return text in self.files[1].read_text()

    def kill(self):
        """SIGKILL for the driver alone, and later for its group, where Ray's agents linger."""
        self.process.kill()
        self.process.wait()
        time.sleep(2)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def assert_ended_cleanly(self, code=0):
        assert self.process.returncode == code, self.stderr
        assert "Traceback" not in self.stderr
        for address in map(ipaddress.ip_address, self.addresses):
            assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
        for process in self.seen.values():
            with suppress(psutil.NoSuchProcess):
                assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def descendants(title, parent=None):
    """The processes under this one, or under `parent`, whose title holds that of a Ray worker."""
    found = []
    for process in psutil.Process(parent).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (f"ray::{title}" in " ".join(process.cmdline()))
    return found


def stall_until_a_checkpoint_is_due(workers):
    """So that the test depends neither on the machine's speed nor on a long training."""
    for worker in workers:
        worker.suspend()
    time.sleep(INTERVAL_SECONDS)
    for worker in workers:
        worker.resume()


def private_disk(folder, size="1g", then="true"):
    """A command prefix that mounts a disk at `folder`, which no other process can see."""
    unshare = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]
    script = f'mount -t tmpfs -o size={size} none "$0" && {then} && exec "$@"'
    folder.mkdir(exist_ok=True)
    try:
        subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", folder], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs Linux mount namespaces")
    return [*unshare, "sh", "-c", script, str(folder)]


def assert_same_run(first, second):
    assert fscil_ray.open_run(first).results == fscil_ray.open_run(second).results
    for name in ("model/backbone.safetensors", "model/head.safetensors"):
        assert (first / name).read_bytes() == (second / name).read_bytes()
