"""What `auto` chose for speed must never fail a job that would finish without it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from fscil_ray.errors import Failure
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.placement import Lacking, place
from fscil_ray.training.hardware import Node

log = logging.getLogger(__name__)


def plainer(job: Job, failure: Failure, nodes: Sequence[Node]) -> Job | None:
    """The job to run in place of one that failed, or None if nothing plainer could help."""
    for other, how in _alternatives(job, failure):
        try:
            place(other := other.suited_to(nodes), nodes)
        except Lacking:
            continue
        log.info(f"{job.label} failed ({failure.reason}), so it runs again {how}.")
        return other
    return None


def _alternatives(job: Job, failure: Failure) -> list[tuple[Job, str]]:
    cautious, found = replace(job, cautious=True), []
    if failure.kind == "numbers" and job.precision == "auto" and job.number_format != "fp32":
        found.append((replace(cautious, precision="fp32"), "in fp32"))
    if job.on_gpu and failure.kind in ("error", "memory", "card", "numbers"):
        if not job.cautious:
            found.append((cautious, "on a whole GPU, without compiling or CUDA graphs"))
        elif job.device == "auto" and job.recipe is None:  # a training there would take days
            found.append((replace(job, device="cpu"), "on the CPU"))
    return found
