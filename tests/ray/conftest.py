import os
from contextlib import ExitStack

import pytest
import ray

from fscil_ray.common.progress import RunningTasks
from fscil_ray.common.temporary import environment
from fscil_ray.distributed.runtime import ray_runtime
from fscil_ray.methods.registry import METHODS
from tests.ray.odd_methods import Blind, Forgetful, Fragile

# Ray lowers its workers' priority, so any other test would starve them.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112


_running = ExitStack()


@pytest.fixture(scope="module")
def ray_started():
    """A local Ray, shared by the modules in a row that need one. It runs one trial at a time."""
    if not ray.is_initialized():
        _running.enter_context(environment({"SLURM_CPUS_PER_TASK": "2"}))
        _running.enter_context(ray_runtime())


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    stays_in_module = nextitem is not None and nextitem.path == item.path
    if not (stays_in_module or "ray_started" in getattr(nextitem, "fixturenames", ())):
        _running.close()


@pytest.fixture
def odd_methods(monkeypatch):
    for method in (Blind, Forgetful, Fragile):
        monkeypatch.setitem(METHODS, method.name, method)


@pytest.fixture
def posted(monkeypatch):
    """The labels of the progress that reaches the driver."""
    labels, post = [], RunningTasks.post
    monkeypatch.setattr(RunningTasks, "post", lambda *call: labels.append(call[1]) or post(*call))
    return labels
