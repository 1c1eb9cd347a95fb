"""Sessions that train the backbone. They need a device, and their answers are cached."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import torch
from safetensors.torch import load_file
from torch import Tensor

from fscil_ray.common.progress import SILENT, ProgressBoard
from fscil_ray.data.split import Role
from fscil_ray.errors import Diverged, JobError
from fscil_ray.methods.continual import Continual, Session
from fscil_ray.methods.heads.prototypes import PrototypeHead, State, best_classes
from fscil_ray.pipeline.acceleration import graphs_pay
from fscil_ray.pipeline.base_model import (
    initial_backbone,
    load_base_model,
    training_history,
)
from fscil_ray.pipeline.embeddings import compute_embeddings
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.training_images import training_images
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.backbones.backbone import Backbone, to_unit_range
from fscil_ray.training.checkpoints import INTERVAL_SECONDS
from fscil_ray.training.loop import train
from fscil_ray.training.objective import Objective
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.tensors import prefixed, tensor_bytes, under
from fscil_ray.training.worker import Worker, derive_seed


@dataclass(frozen=True)
class Learned:
    """One draw's sessions, as far as they have come."""

    predicted: list[Tensor]  # after each session, for the queries of the classes seen by then
    head: State
    seconds: float = 0
    inference_ms: float = 0

    def as_bytes(self, weights: State) -> bytes:
        answers = {f"predicted.{number}": p for number, p in enumerate(self.predicted)}
        tensors = answers | prefixed("head.", self.head) | prefixed("weights.", weights)
        return tensor_bytes(tensors, seconds=str(self.seconds), inference_ms=str(self.inference_ms))


def unlearned_draws(job: Job, role: Role) -> list[int]:
    """Returns the draws whose trained sessions the cache lacks."""
    return [n for n in range(job.draws) if not job.cache.has(f"sessions/{_file(job, role, n)}")]


def learn_sessions(
    job: Job, role: Role, device: torch.device, board: ProgressBoard = SILENT
) -> None:
    """Trains the sessions of each draw that the cache lacks.

    After a crash, the unfinished draw goes on from its last snapshot.
    """
    for draw in unlearned_draws(job, role):
        file, backbone = _file(job, role, draw), load_base_model(job, device)
        learned = _unlearned(job, backbone)
        if job.cache.has(snapshot := f"checkpoints/{file}"):
            learned, weights = _read(job, snapshot)
            backbone.load_weights(weights)
        saved_at, sessions = time.monotonic(), _sessions(job, role, draw, backbone, learned, board)
        for learned in sessions:
            if time.monotonic() - saved_at >= INTERVAL_SECONDS:
                job.cache.write(snapshot, learned.as_bytes(backbone.weights()))
                saved_at = time.monotonic()
        is_the_runs_model = role == "test" and job.seed == draw == 0
        content = learned.as_bytes(backbone.weights() if is_the_runs_model else {})
        job.cache.write(f"sessions/{file}", content)
        job.cache.remove(snapshot)


def recall(job: Job, role: Role, draw: int) -> tuple[Learned, State]:
    """Reads a draw's trained sessions from the cache.

    With the backbone's last weights, if this is the draw that a run saves as its model.
    """
    return _read(job, f"sessions/{_file(job, role, draw)}")


def with_last_weights(
    job: Job, draw: int, device: torch.device, board: ProgressBoard
) -> tuple[Learned, State]:
    """Returns a run's draw with the backbone's last weights, which the cache keeps only for one."""
    if job.seed == draw == 0 and draw not in unlearned_draws(job, "test"):
        return recall(job, "test", draw)
    backbone = load_base_model(job, device)
    *_, learned = _sessions(job, "test", draw, backbone, _unlearned(job, backbone), board)
    return learned, backbone.weights()


def _unlearned(job: Job, backbone: Backbone) -> Learned:
    return Learned([], job.method.make_head(backbone.extra.state_dict()).state)


def _read(job: Job, name: str) -> tuple[Learned, State]:
    tensors, facts = load_file(job.cache.fetch(name)), job.cache.facts(name)
    answers = under("predicted.", tensors)
    predicted = [answers[str(number)] for number in range(len(answers))]
    times = float(facts["seconds"]), float(facts["inference_ms"])
    return Learned(predicted, under("head.", tensors), *times), under("weights.", tensors)


def _file(job: Job, role: Role, draw: int) -> str:
    images = [
        (part.digests, part.labels) for part in (*job.supports(draw), job.split.queries(role))
    ]
    key = key_of(training_history(job), job.method.model_dump(), images, role, draw)
    return f"{job.model_key}-{key}.safetensors"


def _sessions(
    job: Job, role: Role, draw: int, backbone: Backbone, learned: Learned, board: ProgressBoard
) -> Iterator[Learned]:
    method, queries = job.method, job.split.queries(role)
    assert isinstance(method, Continual)
    head = replace(method.own_head(), state=dict(learned.head))
    count, done = len(job.split.protocol.sessions), len(learned.predicted)
    with board.task(f"Sessions of {job.label}, draw {draw}", count, done) as advance:
        for number in range(done, count):
            started = time.perf_counter()
            session = open_session(job, draw, number, backbone, head, board)
            (method.learn if number else method.begin)(session)
            seen = queries.digests[: sum(label < head.classes for label in queries.labels)]
            answers, pace = torch.zeros(0, dtype=torch.int64), learned.inference_ms
            if seen:
                embedded = compute_embeddings(job, backbone, seen)
                _, answers = best_classes(head, embedded.values)
                pace = 1000 * embedded.seconds / len(seen)
            seconds = learned.seconds + time.perf_counter() - started
            learned = Learned([*learned.predicted, answers], dict(head.state), seconds, pace)
            yield learned
            advance()


def open_session(
    job: Job,
    draw: int,
    number: int,
    backbone: Backbone,
    head: PrototypeHead,
    board: ProgressBoard = SILENT,
) -> Session:
    """Builds what a method is given for one session, and seeds what that initialises."""
    assert isinstance(job.method, Continual) and job.recipe is not None
    supports, replays = job.supports(draw)[: number + 1], job.method.replays
    digests = list(chain.from_iterable(images.digests for images in supports))
    labels = torch.tensor(list(chain.from_iterable(images.labels for images in supports)))
    own = torch.arange(len(digests) - len(supports[-1].labels), len(digests))
    rate = job.method.session_rate
    read, device = job.pack.open(job.cache), backbone.mean.device
    torch.manual_seed(seed := derive_seed("session", job.seed, draw, number))

    def named(indices: Tensor) -> list[str]:
        if not replays and indices.min() < own[0]:
            raise JobError("it reads images of an earlier session, but does not declare `replays`")
        return [digests[index] for index in indices.tolist()]

    def pixels(indices: Tensor) -> Tensor:
        return to_unit_range(torch.from_numpy(read(named(indices))).to(device))

    def embed(indices: Tensor) -> Tensor:
        return compute_embeddings(job, backbone, named(indices)).values

    def train_on(objective: Objective, indices: Tensor, recipe: Recipe) -> None:
        images = training_images(job, named(indices), labels[indices].to(device))
        recipe = replace(recipe, batch_size=min(recipe.batch_size, len(indices)))
        graphed = graphs_pay(job, recipe, len(indices), worker := Worker(device))
        label = f"Session {number} of {job.label}, draw {draw}"
        try:
            train(
                objective.to(device),
                images,
                recipe,
                seed,
                worker,
                board=board,
                label=label,
                graphed=graphed,
            )
        except Diverged as error:
            raise Diverged(f"{error} of session {number}; try a lower {rate}") from error

    def restart() -> None:
        backbone.load_weights(initial_backbone(job, device).weights())

    return Session(
        number, backbone, head, labels, own, job.recipe, pixels, embed, train_on, restart
    )
