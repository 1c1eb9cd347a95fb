"""The prototype store: one head going through the sessions."""

from copy import copy
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fscil_ray.methods.heads.prototypes import PrototypeHead, score_chunks


class PrototypeStore:
    """Where a class's scores never change once it is added, each class is scored only once.

    It works on the device of its queries. Its sessions repeat exactly, so one that is lost is
    simply taken through them again.
    """

    def __init__(self, head: PrototypeHead, queries: Tensor, query_labels: np.ndarray) -> None:
        """`query_labels` ascend, so the queries of the classes seen so far are a prefix."""
        self.head, self.queries, self.query_labels = head.to(queries.device), queries, query_labels
        self.seen: list[int] = []  # the number of classes after each session
        self._predicted: list[np.ndarray] = []  # after each scored session
        self._best = np.full(len(queries), -np.inf, np.float32)

    def branch(self) -> Self:
        """A store that goes on from this one's sessions, and leaves it as it is."""
        self.predictions()
        branch = copy(self)
        branch.head, branch.seen = self.head.copy(), list(self.seen)
        branch._predicted = list(self._predicted)
        return branch

    def add_session(self, session: int, embeddings: Tensor, labels: Tensor) -> None:
        """A repeat changes nothing."""
        if session > len(self.seen):
            raise ValueError(f"Session {session} cannot come before {len(self.seen)}.")
        if session < len(self.seen):
            return
        self.head.add_classes(embeddings.to(self.queries.device), labels.to(self.queries.device))
        self.seen.append(self.head.classes)
        if session == 0:
            self.queries = self.head.prepare(self.queries)
        if not self.head.scores_stay:
            queries = self.queries[: self.query_labels.searchsorted(self.head.classes)]
            answers = [scores.argmax(1) for scores in score_chunks(self.head, queries)]
            self._predicted.append(torch.cat(answers).cpu().numpy())

    def predictions(self) -> list[np.ndarray]:
        """Returns, for each session, the predicted class of each query of the classes seen."""
        bounds = [0, *self.seen][len(self._predicted) :]
        for best, classes in self._best_of_each_session(bounds):
            earlier = self._predicted[-1] if self._predicted else 0
            self._predicted.append(np.where(best > self._best, classes, earlier))
            self._best = np.maximum(best, self._best)
        counts = self.query_labels.searchsorted(self.seen)
        return [classes[:count] for classes, count in zip(self._predicted, counts, strict=True)]

    def _best_of_each_session(self, bounds: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each query's best score, and its class, among the classes between two bounds."""
        sessions, first, done = list(pairwise(bounds)), bounds[0], 0
        best = np.empty((len(sessions), len(self.queries)), np.float32)
        classes = np.empty(best.shape, np.int64)
        for chunk in score_chunks(self.head, self.queries, first) if sessions else ():
            scores, rows = chunk.T.cpu().numpy(), slice(done, done := done + len(chunk))
            for number, (start, stop) in enumerate(sessions):
                added = scores[start - first : stop - first]
                best[number, rows], classes[number, rows] = added.max(0), start + added.argmax(0)
        return list(zip(best, classes, strict=True))
