"""A cached run that has to start Ray after all."""

import pytest

import fscil_ray
from fscil_ray.pipeline.cached_jobs import CachedJobs
from tests.helpers import TINY


@pytest.mark.slow
def test_a_model_evicted_at_the_last_moment_is_trained_on_ray(images, tmp_path, cache, monkeypatch):
    settings, run = TINY | {"method.name": "cosine", "seeds": 2}, CachedJobs.run
    first = fscil_ray.run(images, tmp_path / "first", settings=settings, debug=True)

    def evict_and_run(self, tasks):
        cache.remove(tasks[1].job.model_name)
        run(self, tasks)

    monkeypatch.setattr(CachedJobs, "run", evict_and_run)
    assert fscil_ray.run(images, tmp_path / "out", settings=settings).results == first.results
    assert "RayTrainWorker" in (tmp_path / "out/ray.log").read_text()
