"""A sweep's folder takes more values for its searched settings, and keeps its trials."""

from dataclasses import asdict, replace
from typing import Any

from fscil_ray.errors import UserError
from fscil_ray.search.dimensions import Dimension, Range
from fscil_ray.search.resuming import sweep_identity
from fscil_ray.search.space_entries import combined
from fscil_ray.search.trials import TrialPlanner
from fscil_ray.storage.manifests import SweepManifest
from fscil_ray.storage.out_folder import Identity, as_stored


def without_new_values(planner: TrialPlanner, stored: SweepManifest) -> Identity:
    """Returns a sweep's identity, less the values that it adds to the stored one's."""
    space = planner.space
    narrowed = [
        _narrowed(each, stored.identity[each.name]) if each.name in stored.searched else each
        for each in space.as_written
    ]
    if narrowed == space.as_written:
        return sweep_identity(planner)
    earlier_space = replace(space, as_written=narrowed, dimensions=combined(narrowed, space.fixed))
    earlier = TrialPlanner(earlier_space, planner.job_planner.afresh())
    if _conditions(earlier, earlier.first_point) != _conditions(planner, earlier.first_point):
        raise UserError(
            "The new values change the classes or the validation images that all trials share, so "
            "the stored trials could not be ranked with the new ones. Choose another --out. "
            "Whatever the two share is reused from the cache."
        )
    return sweep_identity(earlier)


def _narrowed(dimension: Dimension, entry: Any) -> Dimension:
    """Returns the dimension with the stored entry's values, if it has them all."""
    domain = dimension.domain
    if dimension.options:
        options = {name: dimension.options[name] for name in entry if name in dimension.options}
        if as_stored(options) == entry:
            return replace(dimension, domain=list(options), options=options)
    elif isinstance(domain, Range):
        if isinstance(entry, dict) and entry.keys() == asdict(domain).keys():
            low, high = max(domain.low, entry["low"]), min(domain.high, entry["high"])
            if (narrow := replace(domain, low=low, high=high)) == Range(**entry):
                return replace(dimension, domain=narrow)
    elif isinstance(entry, list) and all(value in domain for value in entry):
        return replace(dimension, domain=entry)
    return dimension


def _conditions(planner: TrialPlanner, point: dict[str, Any]) -> tuple:
    """Returns all that a point's scores take from the rest of its space."""
    always_new = planner.always_new("validation"), planner.always_new("test")
    classes = planner.ranking_protocol.classes
    return planner.config(point), planner.holdout.validation, classes, always_new
