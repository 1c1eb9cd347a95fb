"""Takes a job's head through the sessions of each draw."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from fscil_ray.data.split import LabelledImages, Role
from fscil_ray.errors import Failure
from fscil_ray.evaluation.metrics import Metrics, session_metrics
from fscil_ray.evaluation.store import PrototypeStore
from fscil_ray.experiment.base_model import trained_extra, training_history
from fscil_ray.experiment.embeddings import Embeddings, embed, load_embeddings, unembedded
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.learning import learn_sessions, recall, unlearned_draws
from fscil_ray.hardware import CPU
from fscil_ray.heads.prototypes import State
from fscil_ray.progress import SILENT, ProgressBoard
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
Draw = tuple[list[np.ndarray], State]  # the predictions after each session, and the final head


def needs_device(job: Job, role: Role) -> bool:
    """Whether anything is left to train or embed."""
    if job.needs_training:
        return True
    if job.method.learns_in_sessions:
        return bool(unlearned_draws(job, role))
    return bool(unembedded(job, job.digests(role)))


def use_device(
    job: Job, device: torch.device, board: ProgressBoard = SILENT, *, role: Role
) -> None:
    """All that comes after the base training and needs the backbone."""
    if job.method.learns_in_sessions:
        learn_sessions(job, role, device, board)
    else:
        embed(job, job.digests(role), device, board)


def run_sessions(
    job: Job, role: Role, keep_head: bool = False, device: torch.device = CPU
) -> Outcome:
    """Scores every draw from what the cache holds. Only a heavy head is put on `device`."""
    history = training_history(job)
    if job.method.learns_in_sessions:
        learned = [recall(job, role, draw)[0] for draw in range(job.draws)]
        draws = (([p.numpy() for p in draw.predicted], draw.head) for draw in learned)
        seconds = sum(draw.seconds for draw in learned)
        outcome = _outcome(job, role, draws, history, seconds, learned[0].inference_ms)
    else:
        embeddings = load_embeddings(job, job.digests(role))
        outcome = score(job, role, embeddings, history, trained_extra(job), device)
    return outcome if keep_head else replace(outcome, first_head={})


def score_on_device(
    job: Job, device: torch.device, board: ProgressBoard, *, role: Role, keep_head: bool = False
) -> Outcome:
    """`run_sessions` for a heavy head, which takes long enough to be shown."""
    with board.task(f"Sessions of {job.label}", 1):
        return run_sessions(job, role, keep_head, device)


def score(
    job: Job,
    role: Role,
    embeddings: Embeddings,
    history: History,
    extra: State,
    device: torch.device = CPU,
) -> Outcome:
    queries = job.split.queries(role)

    def teach(store: PrototypeStore, session: int, images: LabelledImages) -> None:
        store.add_session(session, embeddings.of(images.digests), torch.tensor(images.labels))

    def draws() -> Iterator[Draw]:
        head = job.method.make_head(extra)
        asked = embeddings.of(queries.digests).to(device if job.scores_on_gpu else CPU)
        base = PrototypeStore(head, asked, np.array(queries.labels))
        teach(base, 0, job.base_images)
        for draw in range(job.draws):
            store = base.branch()
            for session, images in enumerate(job.supports(draw)[1:], 1):
                teach(store, session, images)
            yield store.predictions(), store.head.state

    inference_ms = 1000 * embeddings.seconds / len(embeddings.values)
    return _outcome(job, role, draws(), history, embeddings.seconds, inference_ms)


def _outcome(
    job: Job,
    role: Role,
    draws: Iterable[Draw],
    history: History,
    device_seconds: float,
    inference_ms: float,
) -> Outcome:
    started = time.perf_counter()
    labels, base_classes = np.array(job.split.queries(role).labels), job.split.protocol.base_classes
    metrics, last_predicted, first_head = [], [], dict[str, np.ndarray]()
    for predicted, head in draws:
        metrics.append([session_metrics(labels[: len(p)], p, base_classes) for p in predicted])
        last_predicted.append(predicted[-1].astype(np.int32))
        first_head = first_head or {name: tensor.cpu().numpy() for name, tensor in head.items()}
    training = sum(epoch["seconds"] for epoch in history)
    seconds = training + device_seconds + time.perf_counter() - started
    return Outcome(metrics, np.stack(last_predicted), first_head, seconds, training, inference_ms)
