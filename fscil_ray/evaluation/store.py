"""The prototype store: one head going through the sessions, safe to restart at any moment."""

import time
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from fscil_ray.files import atomic
from fscil_ray.heads.prototypes import PrototypeHead

SEEN = "classes seen"
SNAPSHOT_SECONDS = 1.0  # less work than this is redone, to the same numbers, sooner than saved


class PrototypeStore:
    """A class's scores never change once it is added, so each class is scored only once."""

    def __init__(self, head: PrototypeHead, queries: Tensor, query_labels: np.ndarray) -> None:
        """`query_labels` ascend, so the queries of the classes seen so far are a prefix."""
        self.head, self.queries, self.query_labels = head, head.prepare(queries), query_labels
        self.seen: list[int] = []  # the number of classes after each session
        self.snapshot: Path | None = None
        self._saved_at = time.monotonic()
        self._predicted: list[np.ndarray] = []  # for all queries, after each scored session
        self._best = np.full(len(queries), -np.inf, np.float32)

    def branch(self, snapshot: Path | None = None) -> Self:
        """A store that goes on from this one's sessions or, after a crash, from its snapshot."""
        self.predictions()
        branch = copy(self)
        branch.head, branch.seen = replace(self.head, state=dict(self.head.state)), list(self.seen)
        branch._predicted = list(self._predicted)
        branch.snapshot, branch._saved_at = snapshot, time.monotonic()
        if snapshot:
            with suppress(FileNotFoundError):
                branch.head.state = load(snapshot.read_bytes())
                branch.seen = branch.head.state.pop(SEEN).tolist()
        return branch

    def add_session(self, session: int, embeddings: Tensor, labels: Tensor) -> None:
        """A repeat changes nothing."""
        if session > len(self.seen):
            raise ValueError(f"Session {session} cannot come before {len(self.seen)}.")
        if session < len(self.seen):
            return
        self.head.add_classes(embeddings, labels)
        self.seen.append(self.head.classes)
        if self.snapshot and time.monotonic() - self._saved_at >= SNAPSHOT_SECONDS:
            with atomic(self.snapshot) as draft:
                draft.write_bytes(save(self.head.state | {SEEN: torch.tensor(self.seen)}))
            self._saved_at = time.monotonic()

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
