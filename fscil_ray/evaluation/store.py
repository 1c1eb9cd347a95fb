"""The prototype store: one head going through the sessions, safe to restart at any moment."""

from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from fscil_ray.files import atomic
from fscil_ray.heads.prototypes import PrototypeHead

HEAD, PREDICTED = "head.", "predicted."


class PrototypeStore:
    """Each session's classes and predictions are in the snapshot before `add_session` returns."""

    def __init__(
        self, head: PrototypeHead, queries: Tensor, query_labels: Tensor, snapshot: Path | None
    ) -> None:
        """`query_labels` ascend, so the queries of the classes seen so far are a prefix."""
        self.head, self.snapshot = head, snapshot
        self.queries, self.query_labels = queries, query_labels
        self.predicted: list[Tensor] = []
        if snapshot is None:
            return
        with suppress(FileNotFoundError):
            saved = load(snapshot.read_bytes())
            head.state = {k.removeprefix(HEAD): v for k, v in saved.items() if k.startswith(HEAD)}
            sessions = range(len(saved) - len(head.state))
            self.predicted = [saved[f"{PREDICTED}{session}"] for session in sessions]

    def add_session(self, session: int, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Returns the predicted class of each query of a seen class. A repeat changes nothing."""
        if session > len(self.predicted):
            raise ValueError(f"Session {session} cannot come before {len(self.predicted)}.")
        if session == len(self.predicted):
            self.head.add_classes(embeddings, labels)
            seen = int(torch.searchsorted(self.query_labels, self.head.classes))
            self.predicted.append(self.head.scores(self.queries[:seen]).argmax(1))
            if self.snapshot:
                self._save(self.snapshot)
        return self.predicted[session]

    def _save(self, path: Path) -> None:
        tensors = {HEAD + name: tensor for name, tensor in self.head.state.items()}
        tensors |= {f"{PREDICTED}{n}": classes for n, classes in enumerate(self.predicted)}
        with atomic(path) as draft:
            draft.write_bytes(save(tensors))
