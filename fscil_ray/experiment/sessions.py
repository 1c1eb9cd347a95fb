"""Takes a job's head through the sessions of each draw, on cached embeddings."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from fscil_ray.cache import key_of
from fscil_ray.data.split import Role
from fscil_ray.evaluation.metrics import Metrics, session_metrics
from fscil_ray.evaluation.store import PrototypeStore
from fscil_ray.experiment.base_model import training_history
from fscil_ray.experiment.embeddings import load_embeddings
from fscil_ray.experiment.job import Job


@dataclass(frozen=True)
class Outcome:
    metrics: list[list[Metrics]]  # by draw, then session
    predicted: np.ndarray  # (draws, queries), at the last session
    first_head: dict[str, np.ndarray]  # the head's final state in draw 0
    seconds: float  # training, embedding and sessions, cached or not


def run_sessions(job: Job, role: Role) -> Outcome:
    """Safe to call again after a crash: the unfinished draw goes on from its snapshot."""
    embeddings = load_embeddings(job, role)
    history = training_history(job)
    started = time.perf_counter()
    queries = job.split.queries(role)
    query_embeddings, labels = embeddings.of(queries.digests), np.array(queries.labels)
    base_classes = job.split.protocol.base_classes
    shared = key_of(
        job.model_key, history, job.method.model_dump(), queries.digests, queries.labels
    )

    metrics, last_predicted, first_head = [], [], {}
    for draw in range(job.draws):
        supports = job.supports(draw)
        key = key_of(shared, [(images.digests, images.labels) for images in supports])
        snapshot = job.cache.root / "snapshots" / f"{key}.safetensors"
        store = PrototypeStore(job.method.head(), query_embeddings, torch.tensor(labels), snapshot)
        predicted = [
            store.add_session(n, embeddings.of(images.digests), torch.tensor(images.labels)).numpy()
            for n, images in enumerate(supports)
        ]
        snapshot.unlink(missing_ok=True)
        metrics.append([session_metrics(labels[: len(p)], p, base_classes) for p in predicted])
        last_predicted.append(predicted[-1])
        if draw == 0:
            first_head = {name: tensor.numpy() for name, tensor in store.head.state.items()}

    earlier = embeddings.seconds + sum(epoch["seconds"] for epoch in history)
    seconds = earlier + time.perf_counter() - started
    return Outcome(metrics, np.stack(last_predicted), first_head, seconds)
