"""TEEN: a new prototype is drawn towards the base prototypes that it resembles.

Wang et al., NeurIPS 2023: https://arxiv.org/abs/2312.05229
"""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import normalize

from fscil_ray.config.schema import Positive, Share
from fscil_ray.methods.cosine import Cosine
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.method import MATCHES_CODE
from fscil_ray.training.recipe import Recipe


class Teen(Cosine):
    name: ClassVar[str] = "teen"
    citation: ClassVar[str] = "Wang et al., NeurIPS 2023"
    status: ClassVar[str] = MATCHES_CODE
    departures: ClassVar[str] = ""
    recipe: ClassVar[Recipe] = Recipe(400, 128, 0.004, tuple(n / 8 for n in range(1, 7)), 0.25)
    head_settings: ClassVar[set[str]] = {"shift", "sharpness"}
    starts_as_cosine: ClassVar[bool] = True

    scale: Positive = 32.0
    shift: Share = 0.5
    sharpness: Positive = 16.0  # the factor on the cosines that weigh the base prototypes

    def own_head(self) -> PrototypeHead:
        return TeenHead(shift=self.shift, sharpness=self.sharpness)


@dataclass(kw_only=True)
class TeenHead(PrototypeHead):
    shift: float
    sharpness: float

    def prototypes_of(self, sums: Tensor, counts: Tensor) -> Tensor:
        own = normalize(sums[:, 0])
        if not self.classes:
            self.state["base"] = own
            return own[:, None]
        base = self.state["base"]
        kin = normalize((self.sharpness * own @ base.T).softmax(1) @ base)
        return normalize(own.lerp(kin, self.shift))[:, None]
