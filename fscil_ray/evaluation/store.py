"""The prototype store: one head going through the sessions, safe to restart at any moment."""

import time
from contextlib import suppress
from copy import copy
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor

from fscil_ray.files import write_bytes
from fscil_ray.heads.prototypes import PrototypeHead
from fscil_ray.tensors import tensor_bytes

SNAPSHOT_SECONDS = 1.0  # less work than this is redone, to the same numbers, sooner than saved


class PrototypeStore:
    """Where a class's scores never change once it is added, each class is scored only once."""

    def __init__(self, head: PrototypeHead, queries: Tensor, query_labels: np.ndarray) -> None:
        """`query_labels` ascend, so the queries of the classes seen so far are a prefix."""
        self.head, self.queries, self.query_labels = head, queries, query_labels
        self.seen: list[int] = []  # the number of classes after each session
        self.snapshot: Path | None = None
        self._saved_at = time.monotonic()
        self._predicted: list[np.ndarray] = []  # after each scored session
        self._best = np.full(len(queries), -np.inf, np.float32)

    def branch(self, snapshot: Path | None = None) -> Self:
        """A store that goes on from this one's base session or, after a crash, its snapshot."""
        self.predictions()
        branch = copy(self)
        branch.head, branch.seen = self.head.copy(), list(self.seen)
        branch._predicted = list(self._predicted)
        branch.snapshot, branch._saved_at = snapshot, time.monotonic()
        if snapshot:
            with suppress(FileNotFoundError):
                state = branch.head.state = load(snapshot.read_bytes())
                branch.seen, branch._best = state.pop("seen").tolist(), state.pop("best").numpy()
                sessions = range(len(branch.seen))
                branch._predicted = [state.pop(f"predicted {n}").numpy() for n in sessions]
        return branch

    def add_session(self, session: int, embeddings: Tensor, labels: Tensor) -> None:
        """A repeat changes nothing."""
        if session > len(self.seen):
            raise ValueError(f"Session {session} cannot come before {len(self.seen)}.")
        if session < len(self.seen):
            return
        self.head.add_classes(embeddings, labels)
        self.seen.append(self.head.classes)
        if session == 0:
            self.queries = self.head.prepare(self.queries)
        if not self.head.scores_stay:
            queries = self.queries[: self.query_labels.searchsorted(self.head.classes)]
            self._predicted.append(self.head.scores(queries).argmax(1).numpy())
        if self.snapshot and time.monotonic() - self._saved_at >= SNAPSHOT_SECONDS:
            self._save(self.snapshot)

    def predictions(self) -> list[np.ndarray]:
        """After each session, the predicted class of each query whose own class has been seen."""
        bounds = [0, *self.seen][len(self._predicted) :]
        if bounds[1:]:
            scores = self.head.scores(self.queries, first_class=bounds[0]).T.numpy()
            for start, stop in pairwise(bounds):
                added = scores[start - bounds[0] : stop - bounds[0]]
                best, earlier = added.max(0), self._predicted[-1] if self._predicted else 0
                self._predicted.append(
                    np.where(best > self._best, start + added.argmax(0), earlier)
                )
                self._best = np.maximum(best, self._best)
        counts = self.query_labels.searchsorted(self.seen)
        return [classes[:count] for classes, count in zip(self._predicted, counts, strict=True)]

    def _save(self, snapshot: Path) -> None:
        self.predictions()
        own = {f"predicted {n}": torch.tensor(p) for n, p in enumerate(self._predicted)}
        own |= {"seen": torch.tensor(self.seen), "best": torch.tensor(self._best)}
        write_bytes(snapshot, tensor_bytes(self.head.state | own))
        self._saved_at = time.monotonic()
