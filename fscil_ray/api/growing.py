"""A run's folder takes more seeds, draws or methods, and keeps the results that it has."""

from collections.abc import Callable
from typing import Any

from fscil_ray.config.schema import Config
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import known_methods
from fscil_ray.pipeline.defaults import defaults_of
from fscil_ray.pipeline.job import Job
from fscil_ray.storage.manifests import MethodFacts, Origin, RunManifest
from fscil_ray.storage.out_folder import Identity, as_stored
from fscil_ray.storage.run_folder import StoredDraws


def without_growth(
    stored: RunManifest,
    stored_draws: StoredDraws,
    config: Config,
    jobs: list[Job],
    identity_with: Callable[[list[str]], Identity],
) -> Identity:
    """Returns a command's identity, less the seeds, draws and methods that it adds to `stored`.

    `identity_with` plans the command with only some of its methods, as defaults depend on them.
    """
    before, by_name = stored.identity, {job.method.name: job for job in jobs}
    if not by_name.keys() >= set(before["method.name"]):
        return identity_with(list(by_name))
    now, earlier = identity_with(before["method.name"]), before["method.name"]

    def draws_before(job: Job) -> int:
        return before.get("draws") or defaults_of(config, job.method)["draws"]

    free = set()  # the keys that may differ
    if config.seeds >= before["seeds"]:
        free.add("seeds")
    if all(by_name[name].draws >= draws_before(by_name[name]) for name in earlier):
        free.add("draws")
    # A method that has no results yet, or has only failed, may still change.
    with_results = {method for method, _ in stored_draws} or set(earlier)
    if with_results != by_name.keys():
        fixed = [by_name[name] for name in with_results]
        free |= {key for key in before | now if _is_only_for_others(key, fixed)}
    return now | {key: before.get(key) for key in free}


def _is_only_for_others(key: str, jobs: list[Job]) -> bool:
    """Tells whether the key belongs to a method, and bears on none of these jobs."""
    if key.startswith("train."):
        return not any(job.recipe for job in jobs)
    if key.startswith("method.") and key != "method.name":
        own = key.removeprefix("method.")
        return not any(own in type(job.method).model_fields for job in jobs)
    if key.startswith("the code of "):
        is_a_method = key.removeprefix("the code of ") in known_methods()
        return is_a_method and all(key != f"the code of {job.method.name}" for job in jobs)
    return False


def check_method_unchanged(stored: MethodFacts, job: Job, advice: str) -> None:
    """Refuses a job whose method computes something else now than when its results were stored."""

    def differs(before: dict[str, Any], now: dict[str, Any]) -> bool:
        return any(before[key] != value for key, value in as_stored(now).items() if key in before)

    recipe = job.recipe.as_facts() if job.recipe else {}
    if (
        stored.version != job.method.version
        or differs(
            dict.fromkeys(job.method.add_ons) | stored.settings, job.method.model_dump(mode="json")
        )
        or differs(stored.train or {}, recipe)
    ):
        raise UserError(
            f"The code or defaults of {job.method.name} have changed since this run. {advice}"
        )


def inherit(manifest: RunManifest, stored: RunManifest, stored_draws: StoredDraws) -> None:
    """Keeps in a new manifest what the stored one says of the results that stay."""
    for method in {method for method, _ in stored_draws}:
        recorded = stored.methods[method].model_dump(exclude_none=True)
        manifest.methods[method] = manifest.methods[method].model_copy(update=recorded)
    manifest.earlier = list(stored.earlier)
    if stored_draws:
        sizes = {key: stored.identity.get(key) for key in ("seeds", "draws")}
        code = stored.model_dump(include={"versions", "hardware", "git_commit"})
        manifest.earlier.append(Origin(methods=list(stored.methods), **sizes, **code))
