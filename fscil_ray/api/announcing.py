"""What a command says before it starts to compute."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from fscil_ray.common.messages import counted, duration, first_few
from fscil_ray.config.schema import Config
from fscil_ray.data.split import Role
from fscil_ray.methods.presets import PRESETS
from fscil_ray.methods.registry import unused_keys
from fscil_ray.pipeline.embeddings import seconds_to_embed, unembedded
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.learning import unlearned_draws
from fscil_ray.pipeline.placement import gpu_problems
from fscil_ray.training.hardware import Node

PATIENCE_SECONDS = 120
FAST_SIZE = PRESETS["fast"]["image_size"]

log = logging.getLogger(__name__)


def announce_protocol(config: Config, job: Job) -> None:
    """Says how the classes and images are divided."""
    split = job.split
    log.info(
        f"Protocol {config.protocol.name or '(custom)'}: {split.protocol.describe()}; "
        f"{len(split.queries('test').labels)} test images."
    )
    if left_out := [label for label in split.holdout.train if label not in split.protocol.classes]:
        log.info(f"Classes that the protocol leaves out: {first_few(left_out)}.")
    if config.protocol.shuffle_classes:
        possible = len(split.protocol.possible_base_classes(split.holdout))
        log.info(
            f"Each seed has its own class order. {possible} of {len(split.protocol.classes)} "
            "classes have enough images to be base classes."
        )
    for note in split.holdout.notes:
        log.info(note)


def announce_methods(config: Config, jobs: list[Job]) -> None:
    """Says how each method will run, and which given settings none uses."""
    for job in (job for job in jobs if job.seed == 0):
        method, recipe, training = job.method, job.recipe, "no training"
        if recipe:
            training = f"{recipe.epochs} epochs, batch {recipe.batch_size}, lr {recipe.lr:g}"
            if recipe.batch_norm == "fixed" and not job.backbone.is_vit:
                training += ", fixed batch norm"
        details = [
            f"{job.pack.resize} to {job.pack.size} pixels",
            "" if job.backbone.weights else "random weights",
            training,
            "" if method.view_set == "single" else f"views: {method.view_set}",
            method.describe(),
        ]
        log.info(f"{method.full_name} on {job.backbone.name}: {'; '.join(filter(None, details))}.")
        if job.chosen:
            chosen = ", ".join(f"{key}={value}" for key, value in job.chosen.items())
            log.info(f"The training images chose {chosen}.")
    unused = unused_keys(config.method)
    if not any(job.recipe for job in jobs):
        unused += [f"train.{key}" for key in config.train.model_dump(exclude_none=True)]
    if unused:
        log.info(f"No chosen method uses {', '.join(unused)}.")


def announce_gpu_problems(job: Job, nodes: Sequence[Node]) -> None:
    """Says why GPUs that the machines have go unused."""
    for problem in gpu_problems(nodes) if job.device != "cpu" else ():
        log.info(problem if job.on_gpu else f"{problem} This command uses the CPU.")


def announce_reuse(jobs: list[Job], role: Role) -> None:
    """Says what the jobs take from the cache."""
    trained = [job for job in jobs if not job.needs_training]
    wanted, owners, sessions = defaultdict(set), {}, 0
    for job in trained:
        if job.method.learns_in_sessions:
            sessions += job.draws - len(unlearned_draws(job, role))
        else:
            wanted[job.embedding_key].update(job.digests(role))
            owners[job.embedding_key] = job
    embedded = sum(len(wanted[k]) - len(unembedded(j, list(wanted[k]))) for k, j in owners.items())
    found = []
    if models := [job.label for job in trained if job.recipe]:
        found.append(f"{counted(len(models), 'trained model')} ({first_few(models, '; ')})")
    if embedded:
        found.append(counted(embedded, "embedded image"))
    if sessions:
        found.append(f"the trained sessions of {counted(sessions, 'draw')}")
    if found:
        log.info(f"Reusing from the cache: {', '.join(found)}. --no-cache computes all anew.")


def announce_time(jobs: list[Job], on_this_cpu: bool) -> None:
    """Estimates the time of methods that do not train. The others show theirs as they go."""
    wanted, owners = defaultdict(set), {}
    for job in (job for job in jobs if on_this_cpu and job.recipe is None):
        wanted[job.embedding_key].update(job.digests("test"))
        owners[job.embedding_key] = job
    for key, job in owners.items():
        if missing := unembedded(job, sorted(wanted[key])):
            seconds = seconds_to_embed(job, missing)
            estimate = f"{duration(seconds)} for {counted(len(missing), 'image')}."
            if seconds > PATIENCE_SECONDS and job.takes_shortcuts and job.pack.size > FAST_SIZE:
                estimate += " --preset fast is quicker, and less accurate."
            log.info(f"Estimated time for {job.method.name} on this CPU: {estimate}")
