from contextlib import ExitStack

import pytest

from fscil_ray.distributed.runtime import ray_runtime
from fscil_ray.methods.registry import METHODS
from fscil_ray.progress import RunningTasks
from fscil_ray.temporary import environment
from tests.ray.odd_methods import Blind, Forgetful, Fragile


@pytest.fixture(scope="module")
def ray_started():
    """One local Ray for a module's tests. With two cores at most, one trial runs at a time."""
    with ExitStack() as stack:
        with environment({"SLURM_CPUS_PER_TASK": "2"}):
            stack.enter_context(ray_runtime())
        yield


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
