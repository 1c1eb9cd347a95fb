"""Turns points of a search space into jobs that can be compared."""

from dataclasses import replace

from fscil_ray.config.schema import FROM_SCRATCH, Config
from fscil_ray.config.sources import Settings, build_config
from fscil_ray.data.holdout import Holdout
from fscil_ray.data.protocol import AS_PUBLISHED, Protocol, resolve_protocol
from fscil_ray.data.split import Role
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import METHODS, SWEPT_METHOD, keys_checked_against
from fscil_ray.pipeline.defaults import with_defaults
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.planner import Planner
from fscil_ray.search.space import SearchSpace
from fscil_ray.search.validation import mock_protocol, with_validation
from fscil_ray.training.recipe import FIXED_WHERE_TRIED

SESSIONS = "protocol.sessions"
COUNTS = ("protocol.base_classes", "protocol.base_samples", "protocol.ways", "protocol.shots")


def interacting_keys() -> list[tuple[str, ...]]:
    """Groups of keys that interact when a job is planned, so that each combination is checked."""
    of_input = ("backbone", "pretrained", "image_size", "protocol.resize")
    return [
        (*of_input, *keys_checked_against("image_size")),
        ("method.name", "protocol.replay", *keys_checked_against("protocol.replay")),
        (*COUNTS, "train.batch_size", "workers"),
    ]


class TrialPlanner:
    """All trials have the same classes in the same order, and the same held-out images.

    These are those of the space's most demanding point, which then fit every other.
    """

    def __init__(self, space: SearchSpace, planner: Planner) -> None:
        self.space, self.job_planner = space, planner
        self.strict = space.file.selection == "strict"
        self.first_point = self.corners(())[0]
        counts, defaults = self._counts()
        if space.fixed.get("protocol.index_list") and any(counts):
            raise UserError(
                "protocol.index_list fixes the sessions, so their sizes cannot be searched."
            )
        most = {key: max(int(point[key]) for point in counts) for key in COUNTS if key in counts[0]}
        settings = build_config(space.fixed | most | self._length(counts)).protocol
        self.protocol, self.whole_holdout = planner.protocol(settings)
        self.fixed = self._model_defaults() | space.fixed | self.protocol.as_settings() | defaults
        if space.is_timed:  # no trial's time may depend on its neighbours or on its turn
            self.fixed = {"share_gpus": False, "compile": False} | self.fixed
        if self._could_mix_batch_norms():
            self.fixed.setdefault("train.batch_norm", "batch")
        self.fewest_base = min(self._protocol(self.config(p)).base_classes for p in counts)
        self.ranking_protocol = self._ranked_on(self.protocol)
        self.holdout = with_validation(self.whole_holdout, self.ranking_protocol, settings)

        for keys in interacting_keys():
            for point in self.corners(keys):
                self.jobs(point)
        self._refuse_unequal_starts(settings.name)

    def corners(self, keys: tuple[str, ...]) -> list[Settings]:
        dimensions = self.space.dimensions
        return [dimensions.point(values) for values in dimensions.corners(keys)]

    def config(self, point: Settings) -> Config:
        return with_defaults(build_config(self.fixed | point))

    def jobs(self, point: Settings, role: Role = "validation") -> list[Job]:
        config = self.config(point)
        protocol, holdout = self._task(self._protocol(config), role)
        return self.job_planner.jobs(config, protocol, holdout, packs_all=True)

    @property
    def method_names(self) -> list[str]:
        """The names of the methods that trials can have."""
        return [self.config(point).method.names[0] for point in self.corners(("method.name",))]

    @property
    def uses_groups(self) -> bool:
        """Whether any trial trains on several workers."""
        return any(self.config(point).workers > 1 for point in self.corners(("workers",)))

    def always_new(self, role: Role) -> int:
        """The number of the first class that is new in every trial."""
        return self._task(self.protocol, role)[0].base_classes

    def _refuse_unequal_starts(self, protocol: str | None) -> None:
        points = self.corners(("backbone", "pretrained", "method.name"))
        jobs = (self.jobs(point)[0] for point in points if protocol in FROM_SCRATCH)
        if len({bool(job.backbone.weights) for job in jobs}) > 1:
            raise UserError(
                f"{protocol} starts from random weights, as pretrained ones may have seen its "
                "classes. This search would rank the two together. Set pretrained=false, or "
                "search the pretrained ones apart."
            )

    def _could_mix_batch_norms(self) -> bool:
        """By default it is fixed on one backbone only, which would flatter that one."""
        if self.job_planner.earlier_defaults or self.fixed.get("protocol.name") in AS_PUBLISHED:
            return False
        searched = {key for dimension in self.space.dimensions for key in dimension.keys}
        recipes = (METHODS[name].recipe for name in self.method_names)
        has_both = any(recipe and recipe.batch_norm == FIXED_WHERE_TRIED for recipe in recipes)
        return has_both and bool(searched & {"backbone", "pretrained"})

    def _model_defaults(self) -> Settings:
        """Methods that are searched against each other share one backbone, unless told not to."""
        method: Settings = {"method.name": SWEPT_METHOD}
        if all("method.name" not in dimension.keys for dimension in self.space.dimensions):
            return method
        return method | {
            "backbone": with_defaults(build_config(self.space.fixed | method)).backbone
        }

    def _task(self, protocol: Protocol, role: Role) -> tuple[Protocol, Holdout]:
        if self.strict and role == "test":
            return protocol, self.whole_holdout
        return self._ranked_on(protocol), self.holdout

    def _ranked_on(self, protocol: Protocol) -> Protocol:
        return mock_protocol(protocol, self.fewest_base) if self.strict else protocol

    def _protocol(self, config: Config) -> Protocol:
        names = ("base_classes", "base_samples", "ways", "shots", "resize", "replay")
        given = config.protocol.model_dump(include=set(names), exclude_none=True)
        return replace(self.protocol, **given)

    def _resolved(self, point: Settings) -> Protocol:
        settings = build_config(self.space.fixed | point).protocol
        return resolve_protocol(settings, self.job_planner.to_split(settings))[0]

    def _counts(self) -> tuple[list[Settings], Settings]:
        """The searched counts at their extremes, and the defaults of those that some leave open."""
        keys = (*COUNTS, SESSIONS)
        corners = self.corners(keys)
        points = [{k: point[k] for k in keys if point.get(k) is not None} for point in corners]
        open_keys = [key for key in COUNTS if len({key in point for point in points}) > 1]
        usual = self._resolved({}).as_settings() if open_keys else {}
        defaults = {key: usual[key] for key in open_keys}
        return [defaults | point for point in points], defaults

    def _length(self, counts: list[Settings]) -> Settings:
        """With a number of sessions, the largest base count and ways may never meet in a trial."""
        searched = any(SESSIONS in point for point in counts)
        tied = any(d.options and set(d.keys) & set(COUNTS) for d in self.space.dimensions)
        if not (searched or (tied and self.space.fixed.get(SESSIONS) is not None)):
            return {}
        totals = sorted({len(self._resolved(point).classes) for point in counts})
        if searched and len(totals) > 1:
            raise UserError(
                f"With these protocol.sessions, trials would end with {totals[0]} to {totals[-1]} "
                "classes, and be scored on different images. Tie it to protocol.ways or "
                "protocol.base_classes, or leave it out: the sessions follow from those two."
            )
        if isinstance(named := self.space.fixed.get("protocol.classes"), list):
            return {SESSIONS: None, "protocol.classes": named[: totals[-1]]}
        return {SESSIONS: None, "protocol.classes": totals[-1]}
