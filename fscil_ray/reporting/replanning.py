"""Plans a finished run's job again, as its model is in the cache under a key of its inputs."""

from dataclasses import replace

from fscil_ray.common.progress import ProgressBoard
from fscil_ray.config.schema import Config, DataSettings
from fscil_ray.config.sources import merged_settings
from fscil_ray.data.copies.originals import COPIES
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import checked_config
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.planner import Planner
from fscil_ray.plugins.own_parts import versions_of
from fscil_ray.reporting.run_images import RunImages
from fscil_ray.search.validation import protocol_of_run
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.run_folder import CONFIG, Run
from fscil_ray.training.hardware import local_node


class Replanner:
    """Plans one method at a time, so that a missing plugin costs only the methods that need it."""

    def __init__(self, images: RunImages, cache: Cache, board: ProgressBoard) -> None:
        if images.catalog.fingerprint != images.identity["data_fingerprint"]:
            raise UserError(
                f"The images in {images.data} or their labels have changed since the run."
            )
        self.catalog, self.cache, self.board = images.catalog, cache, board
        self.nodes = [local_node()]
        self._planners: dict[str, Planner] = {}  # by the run's folder

    def job(self, run: Run, method: str, seed: int) -> Job:
        """Returns the job as the run had it, on this machine's device."""
        config = _config_of(run, method, seeds=seed + 1)
        planner = self._planner(run, config)
        job = planner.jobs(config, *protocol_of_run(planner, config))[seed]
        # Its model is under the run's own number format, whatever this machine has.
        job = replace(job, precision=run.manifest.methods[method].precision or job.precision)
        if job.device == "cuda":
            job = replace(job, device="auto")
        job = job.suited_to(self.nodes)
        weights = job.backbone.weights_digest
        if weights and weights not in run.manifest.identity.get("weights", ()):
            raise UserError(f"The pretrained weights of {job.backbone.name} are not the run's.")
        for name, version in versions_of([*job.backbone.names, *job.method.own_parts]).items():
            if run.manifest.identity.get(f"the code of {name}", version) != version:
                raise UserError(f"The code of {name} has changed since the run.")
        self.cache.keep(job.model_key, [job.model_key])
        return job

    def _planner(self, run: Run, config: Config) -> Planner:
        if (folder := str(run.folder)) not in self._planners:
            # A run that knew of no altered copies is split again without looking for any.
            finds_copies = COPIES in run.manifest.identity
            reading = DataSettings(**config.data.changes, find_copies=finds_copies)
            catalog = replace(self.catalog, settings=reading)
            self._planners[folder] = Planner(
                catalog,
                self.cache,
                self.board,
                nodes=lambda: self.nodes,
                earlier_defaults=run.manifest.earlier_defaults,
            )
        return self._planners[folder]


def _config_of(run: Run, method: str, seeds: int) -> Config:
    """Returns the run's config without the other methods and their settings."""
    identity, own = run.manifest.identity, run.manifest.methods[method].settings
    settings = {
        key: value
        for key, value in merged_settings(run.folder / CONFIG, {}, None, {}).items()
        if not key.startswith("method.") or key.removeprefix("method.") in own
    }
    if identity["protocol.base_classes"] == len(identity["protocol.classes"]):
        settings["protocol.sessions"] = 0  # which release 0.2 did not record
    return checked_config(settings | {"method.name": method, "seeds": seeds})
