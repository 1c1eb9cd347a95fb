"""Heads that keep the classifier of the base training in place of the base prototypes."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import normalize

from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_sums


@dataclass
class CosineRows(PrototypeHead):
    """A new class's row starts along its mean direction, at the old rows' mean length."""

    per_class: ClassVar = ("prototypes",)
    inherits: ClassVar[tuple[str, ...]] = ("rows.",)
    averages: ClassVar = False

    @property
    def rows(self) -> Tensor:
        return self.state["prototypes"][:, 0]

    def set_rows(self, rows: Tensor) -> None:
        self.state["prototypes"] = rows.detach().cpu().clone()[:, None]

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        if not self.classes:
            return {"prototypes": self.state.pop("rows.weight")[:, None]}
        directions = normalize(class_sums(normalize(embeddings, dim=-1), labels), dim=-1)
        return {"prototypes": directions * self.rows.norm(dim=-1).mean()}

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        return prepared @ normalize(self.rows[first_class:]).T


@dataclass
class LinearRows(CosineRows):
    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        """Logits of the unit feature, which rank the classes as those of the feature do."""
        return prepared @ self.rows[first_class:].T
