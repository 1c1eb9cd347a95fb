"""Takes a job's head through the sessions of each draw."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch

from fscil_ray.cache.keys import key_of
from fscil_ray.data.split import LabelledImages, Role
from fscil_ray.errors import Failure
from fscil_ray.evaluation.metrics import Metrics, session_metrics
from fscil_ray.evaluation.store import PrototypeStore
from fscil_ray.experiment.base_model import training_history
from fscil_ray.experiment.embeddings import Embeddings, load_embeddings
from fscil_ray.experiment.job import Job
from fscil_ray.training.checkpoints import History


@dataclass(frozen=True)
class Outcome:
    """Its times are the true costs, whether or not the work came from the cache."""

    metrics: list[list[Metrics]]  # by draw, then session
    predicted: np.ndarray  # (draws, queries), at the last session
    first_head: dict[str, np.ndarray]  # the head's final state in draw 0, if asked for
    seconds: float  # training, embedding and sessions
    training_seconds: float
    inference_ms: float  # to embed one image


Result = Outcome | Failure


def run_sessions(job: Job, role: Role, keep_head: bool = False) -> Outcome:
    """On cached embeddings. After a crash, the unfinished draw goes on from its snapshot."""
    outcome = score(job, role, load_embeddings(job, role), training_history(job), snapshots=True)
    return outcome if keep_head else replace(outcome, first_head={})


def score(
    job: Job, role: Role, embeddings: Embeddings, history: History, snapshots: bool = False
) -> Outcome:
    started = time.perf_counter()
    queries = job.split.queries(role)
    labels, base_classes = np.array(queries.labels), job.split.protocol.base_classes
    shared = key_of(history, job.method.model_dump(), job.base_images.digests)

    def teach(store: PrototypeStore, session: int, images: LabelledImages) -> None:
        store.add_session(session, embeddings.of(images.digests), torch.tensor(images.labels))

    base = PrototypeStore(job.method.head(), embeddings.of(queries.digests), labels)
    teach(base, 0, job.base_images)
    metrics, last_predicted, first_head = [], [], {}
    for draw in range(job.draws):
        shots = job.supports(draw)[1:]
        key = key_of(shared, [(images.digests, images.labels) for images in shots])
        snapshot = job.cache.root / "snapshots" / f"{job.model_key}-{key}.safetensors"
        store = base.branch(snapshot if snapshots else None)
        for session, images in enumerate(shots, 1):
            teach(store, session, images)
        predicted = store.predictions()
        snapshot.unlink(missing_ok=True)
        metrics.append([session_metrics(labels[: len(p)], p, base_classes) for p in predicted])
        last_predicted.append(predicted[-1].astype(np.int32))
        if draw == 0:
            first_head = {name: tensor.numpy() for name, tensor in store.head.state.items()}

    training = sum(epoch["seconds"] for epoch in history)
    seconds = training + embeddings.seconds + time.perf_counter() - started
    inference_ms = 1000 * embeddings.seconds / len(embeddings.values)
    return Outcome(metrics, np.stack(last_predicted), first_head, seconds, training, inference_ms)
