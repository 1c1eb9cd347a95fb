"""Takes a job's head through the sessions of each draw."""

import time
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from fscil_ray.common.progress import SILENT, ProgressBoard
from fscil_ray.data.split import Role
from fscil_ray.errors import Failure
from fscil_ray.methods.heads.prototypes import State
from fscil_ray.pipeline.base_model import trained_extra, training_history
from fscil_ray.pipeline.embeddings import Embeddings, embed, load_embeddings, unembedded
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.learning import learn_sessions, recall, unlearned_draws, with_last_weights
from fscil_ray.pipeline.metrics import Metrics, draw_metrics
from fscil_ray.pipeline.prototype_store import PrototypeStore
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.checkpoints import History
from fscil_ray.training.hardware import CPU


@dataclass(frozen=True)
class Outcome:
    """A job's scores. Its times are the true costs, whether or not work came from the cache."""

    metrics: list[list[Metrics]]  # by draw, then session
    predicted: np.ndarray  # (draws, queries), at the last session
    first_head: dict[str, np.ndarray]  # the head's final state in draw 0, if asked for
    seconds: float  # training, embedding and sessions
    training_seconds: float
    inference_ms: float  # to embed one image


Result = Outcome | Failure


@dataclass(frozen=True)
class Finale:
    """One draw's model after its last session."""

    head: State
    weights: State  # of the backbone, if the sessions have changed them
    accuracy: float  # on the test images


def product_keys(job: Job, role: Role) -> list[str]:
    """The keys of the job's base model, and of the embeddings or trained sessions made from it."""
    if not job.method.learns_in_sessions:
        return [job.model_key, job.embedding_key]
    protocol, settings = job.split.protocol, job.method.model_dump()
    return [job.model_key, key_of(job.model_key, settings, protocol.ways, protocol.shots, role)]


def missing_products(job: Job, role: Role) -> list[str]:
    """The keys of what is left to train or embed."""
    model, later = product_keys(job, role)
    if job.needs_training:
        return [model, later]
    if job.method.learns_in_sessions:
        return [later] if unlearned_draws(job, role) else []
    return [later] if unembedded(job, job.digests(role)) else []


def use_device(
    job: Job, device: torch.device, board: ProgressBoard = SILENT, *, role: Role
) -> None:
    """Embeds the job's images, or trains its sessions, unless the cache has them."""
    if job.method.learns_in_sessions:
        learn_sessions(job, role, device, board)
    else:
        embed(job, job.digests(role), device, board)


def session_steps(job: Job) -> list[tuple[int, int]]:
    """Lists each draw and session, in the order in which a store takes them."""
    return list(product(range(job.draws), range(len(job.split.protocol.sessions))))


class JobStore:
    """Holds a job's head while it goes through the sessions of each draw, and scores it."""

    def __init__(self, job: Job, role: Role, history: History) -> None:
        self.job, self.role, self.steps, self.steps_done = job, role, session_steps(job), 0
        self.labels = np.array(job.split.queries(role).labels)
        self.seconds = self.training_seconds = sum(epoch["seconds"] for epoch in history)
        self.inference_ms = 0.0
        self.metrics: list[list[Metrics]] = []
        self.last_predicted: list[np.ndarray] = []
        self.first_head: dict[str, np.ndarray] = {}

    def add_session(self, draw: int, session: int) -> None:
        """Teaches the draw's head one session's classes. A repeat changes nothing."""
        sessions = len(self.job.split.protocol.sessions)
        if (step := draw * sessions + session) < self.steps_done:
            return
        if step > self.steps_done:
            raise ValueError(f"Session {session} of draw {draw} came out of turn.")
        started = time.perf_counter()
        self._teach(draw, session)
        if session + 1 == sessions:
            self._count(*self.answers(draw))
        self.seconds += time.perf_counter() - started
        self.steps_done += 1

    def score(self, keep_head: bool = False) -> Outcome:
        """The outcome of all draws. With `keep_head`, it holds the first draw's head."""
        if self.steps_done < len(self.steps):
            raise ValueError("The store has not had all of its sessions.")
        predicted, head = np.stack(self.last_predicted), self.first_head if keep_head else {}
        times = self.seconds, self.training_seconds, self.inference_ms
        return Outcome(self.metrics, predicted, head, *times)

    def run_through(self, keep_head: bool = False) -> Outcome:
        """Adds every session, and scores."""
        for draw, session in self.steps:
            self.add_session(draw, session)
        return self.score(keep_head)

    def _teach(self, draw: int, session: int) -> None:
        raise NotImplementedError

    def answers(self, draw: int) -> tuple[list[np.ndarray], State]:
        """The draw's predictions after each session, and its final head."""
        raise NotImplementedError

    def _count(self, predicted: list[np.ndarray], head: State) -> None:
        sizes = self.job.split.protocol.base_classes, self.job.split.protocol.ways
        self.metrics.append(draw_metrics(self.labels, predicted, *sizes))
        self.last_predicted.append(predicted[-1].astype(np.int32))
        if not self.first_head:
            self.first_head = {name: tensor.cpu().numpy() for name, tensor in head.items()}


class HeadStore(JobStore):
    """For a backbone that stays as it is. The draws share the base session."""

    def __init__(
        self,
        job: Job,
        role: Role,
        embeddings: Embeddings,
        history: History,
        extra: State,
        device: torch.device,
    ) -> None:
        super().__init__(job, role, history)
        self.embeddings = embeddings
        self.seconds += embeddings.seconds
        self.inference_ms = 1000 * embeddings.seconds / len(embeddings.values)
        queries = embeddings.of(job.split.queries(role).digests)
        queries = queries.to(device if job.scores_on_gpu else CPU)
        self.base = PrototypeStore(job.method.make_head(extra), queries, self.labels)
        self.prototypes, self.supports = self.base, job.supports(0)

    def _teach(self, draw: int, session: int) -> None:
        if session == 0:
            self.prototypes, self.supports = self.base, self.job.supports(draw)
        if session == len(self.prototypes.seen):  # or it is the base session, already learned
            images = self.supports[session]
            embedded = self.embeddings.of(images.digests)
            self.prototypes.add_session(session, embedded, torch.tensor(images.labels))
        if session == 0:
            self.prototypes = self.base.branch()

    def answers(self, draw: int) -> tuple[list[np.ndarray], State]:
        return self.prototypes.predictions(), self.prototypes.head.state


class TrainedStore(JobStore):
    """For sessions that train the backbone. `use_device` has left their answers in the cache."""

    def _teach(self, draw: int, session: int) -> None:
        pass

    def answers(self, draw: int) -> tuple[list[np.ndarray], State]:
        learned, _ = recall(self.job, self.role, draw)
        self.seconds += learned.seconds
        self.inference_ms = self.inference_ms or learned.inference_ms
        return [predicted.numpy() for predicted in learned.predicted], learned.head


def open_store(job: Job, role: Role, device: torch.device = CPU) -> JobStore:
    """A store on what the cache holds for the job. Only a heavy head is put on `device`."""
    history = training_history(job)
    if job.method.learns_in_sessions:
        return TrainedStore(job, role, history)
    embeddings = load_embeddings(job, job.digests(role))
    return HeadStore(job, role, embeddings, history, trained_extra(job), device)


def run_sessions(
    job: Job, role: Role, keep_head: bool = False, device: torch.device = CPU
) -> Outcome:
    """Scores every draw in this process, from what the cache holds."""
    return open_store(job, role, device).run_through(keep_head)


def finale_of(job: Job, draw: int, device: torch.device, board: ProgressBoard) -> Finale:
    """Takes one draw through its sessions, on a base model that is in the cache."""
    weights: State = {}
    if job.method.learns_in_sessions:
        learned, weights = with_last_weights(job, draw, device, board)
        predicted, head = learned.predicted[-1].cpu().numpy(), learned.head
    else:
        embed(job, job.digests("test"), device, board)
        store = open_store(replace(job, draws=draw + 1), "test", device)
        store.run_through()
        (*_, predicted), head = store.answers(draw)
    accuracy = 100 * float(np.mean(predicted == job.split.queries("test").labels))
    return Finale({name: tensor.cpu() for name, tensor in head.items()}, weights, accuracy)


def score(
    job: Job,
    role: Role,
    embeddings: Embeddings,
    history: History,
    extra: State,
    device: torch.device = CPU,
) -> Outcome:
    """Scores every draw on embeddings that are not in the cache, as in mid-training."""
    return HeadStore(job, role, embeddings, history, extra, device).run_through(keep_head=True)
