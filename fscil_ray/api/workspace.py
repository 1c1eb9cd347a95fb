"""What every workflow sets up first: the data, the cache and the live view."""

import logging
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from rich.console import RenderableType

from fscil_ray.api.stored_defaults import has_earlier_defaults
from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.common.messages import STOPPED
from fscil_ray.common.progress import ProgressBoard, RunningTasks
from fscil_ray.config.schema import DataSettings, Seconds, Section, validate
from fscil_ray.data.catalog import read_catalog
from fscil_ray.distributed.machine import this_machine
from fscil_ray.distributed.resource_limits import granted_cpus
from fscil_ray.errors import UserError, disk_full, is_disk_full
from fscil_ray.pipeline.acceleration import COMPILED_KEY
from fscil_ray.pipeline.cached_jobs import CachedJobs, needs_workers
from fscil_ray.pipeline.capacity import Capacity
from fscil_ray.pipeline.debugging import ThisProcess
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.order import Task
from fscil_ray.pipeline.placement import Placement
from fscil_ray.pipeline.planner import Planner
from fscil_ray.plugins.provenance import keep_sources, note_provenance
from fscil_ray.reporting.console.curves import Curves
from fscil_ray.reporting.console.live import live_view, messages_alone
from fscil_ray.reporting.console.log import logging_to
from fscil_ray.reporting.console.trackers import Tracker
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.eviction import size_limit, trim
from fscil_ray.storage.manifests import Hardware
from fscil_ray.storage.out_folder import LOG, OutFolder, check_usable

if TYPE_CHECKING:
    from fscil_ray.distributed.cluster import Cluster

log = logging.getLogger(__name__)


class _ClusterOptions(Section):
    address: str | None = None
    wait: Seconds | None = None


@dataclass(frozen=True)
class Workspace:
    data: Path
    planner: Planner
    tasks: RunningTasks
    header: list[RenderableType]  # what a terminal shows above the progress bars
    options: _ClusterOptions

    @contextmanager
    def cluster(self) -> Iterator["Cluster"]:
        """Jobs that are planned from now on suit the cluster's nodes."""
        from fscil_ray.distributed.cluster import open_cluster  # Ray, which a cached run is spared

        address, wait = self.options.address, self.options.wait or 0
        with open_cluster(self.planner.cache, self.tasks, address, wait) as cluster:
            self.planner.nodes = lambda: cluster.capacity.first_nodes
            yield cluster

    @contextmanager
    def cluster_if_needed(self, jobs: Sequence[Job]) -> Iterator["Cluster | CachedJobs"]:
        """Yields a stand-in if Ray would have to be started only to score from the cache."""
        has_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if self.options.address or has_ray or any(map(needs_workers, jobs)):
            with self.cluster() as cluster, cluster.schedule.expecting(jobs):
                yield cluster
        else:
            nodes = [this_machine()]
            self.planner.nodes = lambda: nodes
            yield CachedJobs(Capacity(lambda: nodes), self.planner.cache, self._run_on_cluster)

    def _run_on_cluster(self, tasks: Sequence[Task]) -> None:
        with self.cluster() as cluster:
            cluster.run(tasks)

    @contextmanager
    def this_process(self) -> Iterator[ThisProcess]:
        """Yields a stand-in for a cluster, and puts the caller's random state back after."""
        with torch.random.fork_rng(devices=[]):
            yield ThisProcess(this_machine(), self.tasks)

    @contextmanager
    def writing_to(
        self, folder: OutFolder, placement: Placement, trackers: list[type[Tracker]]
    ) -> Iterator[Curves]:
        """Claims the folder, notes the data, hardware and code there, and starts its logs."""
        cards = sorted({node.cards.name for node in self.planner.nodes() if node.gpus})
        folder.manifest.data = str(self.data)
        folder.manifest.earlier_defaults = self.planner.earlier_defaults
        folder.manifest.hardware = Hardware(
            platform=platform.platform(),
            cpu=torch.backends.cpu.get_cpu_capability(),
            gpu=", ".join(cards) if placement.gpus else None,
            placement=placement.describe(),
        )
        note_provenance(folder)
        with (
            folder.claimed(),
            logging_to(folder.path / LOG),
            closing(Curves(folder, trackers)) as curves,
        ):
            keep_sources(folder)
            self.tasks.on_epochs = curves.record
            yield curves


@contextmanager
def open_workspace(
    data: AnyPath,
    settings: DataSettings,
    out: Location | None,
    address: str | None,
    wait: float | str | None,
    quiet: bool,
    reusing: bool,
    check_out: Callable[[Location], None] = check_usable,
    with_validation: bool = False,
    debug: bool = False,
) -> Iterator[Workspace]:
    """Checks the places that a command will use, opens the cache, and lists the images."""
    options = validate(_ClusterOptions, {"address": address, "wait": wait})
    root = locate(data)
    if not isinstance(root, Path):
        raise UserError(f"{root}: the images must be in a local or mounted folder.")
    limit, cores = size_limit(), granted_cpus()
    with ExitStack() as stack:
        stack.enter_context(_naming_a_full_disk())
        cache = Cache.open()
        for name, folder in (("--out", out), ("FSCIL_CACHE", cache.root)):
            if root.is_dir() and isinstance(folder, Path) and folder.is_relative_to(root):
                raise UserError(
                    f"{name} lies inside the data folder {root}. Choose a place outside."
                )
        if out:
            check_out(out)
        stack.callback(_trim_if_possible, cache, limit)
        cache = stack.enter_context(cache.tenancy(reusing))
        cache.keep("compiled", [COMPILED_KEY])
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(min(cores, torch.get_num_threads()))
        tasks, header = RunningTasks(), list[RenderableType]()
        if not quiet:
            stack.enter_context(messages_alone() if debug else live_view(tasks, lambda: header))
        stack.enter_context(_saying_how_to_go_on())

        catalog = read_catalog(root, cores, settings, with_validation)
        log.info(f"Found {len(catalog.samples)} images in {len(catalog.labels)} classes.")
        for note in catalog.notes:
            log.info(note)
        planner = Planner(catalog, cache, ProgressBoard(tasks), cores)
        planner.earlier_defaults = has_earlier_defaults(out)
        yield Workspace(root, planner, tasks, header, options)


def _trim_if_possible(cache: Cache, limit: int) -> None:
    with suppress(OSError):  # the results are written, or another error is on its way
        trim(cache, limit)


@contextmanager
def _saying_how_to_go_on() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        log.info(STOPPED)
        raise


@contextmanager
def _naming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(str(error)) from error
        raise
