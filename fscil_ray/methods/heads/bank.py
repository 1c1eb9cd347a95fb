"""FGDE's session update: new prototypes move away from a bank of base-class features."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fscil_ray.methods.heads.prototypes import PrototypeHead, State
from fscil_ray.training.views.transform_sets import virtual_labels


@dataclass(kw_only=True)
class BankHead(PrototypeHead):
    steps: int
    lr: float
    bank_size: int
    scale: float

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        new = super().learn(embeddings, labels)
        if self.classes:
            return new | {"prototypes": self._refined(new["prototypes"], embeddings, labels)}
        # Images arrive class by class, so even spacing keeps the classes balanced.
        count = min(len(embeddings), max(1, self.bank_size // embeddings.shape[1]))
        kept = torch.arange(count, device=embeddings.device) * len(embeddings) // count
        self.state["bank"] = normalize(embeddings[kept], dim=-1).flatten(0, 1)
        return new

    @torch.enable_grad()
    def _refined(self, new: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Descends CE(support) + CE(bank) over all seen virtual classes, on the new rows only."""
        support, bank = normalize(embeddings, dim=-1).flatten(0, 1), self.state["bank"]
        targets = virtual_labels(labels, new.shape[1]).view(-1, 1)
        features = torch.cat([support, bank]).mul_(self.scale)
        # The old rows are fixed, so their part of each softmax's denominator is computed once. A
        # bank feature's own logit is fixed too, which is why the bank needs no labels.
        old = (features @ self.state["prototypes"].flatten(0, 1).T).logsumexp(1)
        rows = new.flatten(0, 1)
        for _ in range(self.steps):
            rows = rows.detach().requires_grad_()
            logits = features @ normalize(rows, dim=-1).T
            denominators = old.logaddexp(logits.logsumexp(1))
            on_support, on_bank = denominators.split([len(support), len(bank)])
            loss = on_support.mean() - logits.gather(1, targets).mean() + on_bank.mean()
            rows = rows - self.lr * torch.autograd.grad(loss, rows)[0]
        return normalize(rows.detach(), dim=-1).view_as(new)
