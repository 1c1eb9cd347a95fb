"""Ray's errors as failures that name their cause."""

from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from fscil_ray.errors import Failure


def failure_of(error: BaseException) -> Failure:
    """Turns an error, which Ray may have wrapped, into a failure."""
    cause = error.cause if isinstance(error, RayTaskError) else error
    failure = Failure.of(cause)
    if isinstance(cause, OutOfMemoryError):  # Ray's monitor kills a worker, not always the culprit
        return Failure("Ray ended its process, as the node ran out of memory", "lost", str(error))
    if isinstance(cause, RayError):
        return Failure(failure.reason, "lost", str(error))
    return Failure(
        failure.reason, failure.kind, str(error) if cause is not error else failure.details
    )


def result_of(*calls: Any) -> Any:
    """The value of the last of these remote calls, or why the first to fail did."""
    try:
        return ray.get(list(calls))[-1]
    except RayError as error:
        return failure_of(error)
