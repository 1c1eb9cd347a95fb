"""CEC: an attention layer adapts the prototypes to each other, trained on pretended sessions.

Zhang et al., CVPR 2021: https://arxiv.org/abs/2104.03047
"""

from typing import ClassVar

import torch

from fscil_ray.config.schema import Positive
from fscil_ray.methods.cosine import CroppingObjective, classification
from fscil_ray.methods.episodic import Episodic
from fscil_ray.methods.heads.adapter import AdapterHead, adapted_cosines, new_adapter
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.method import MATCHES_CODE_AND_FIGURE
from fscil_ray.methods.second_stage import network_and_rest
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Groups, Stage, Terms
from fscil_ray.training.recipe import Recipe


class Cec(Episodic):
    name: ClassVar[str] = "cec"
    citation: ClassVar[str] = "Zhang et al., CVPR 2021"
    status: ClassVar[str] = MATCHES_CODE_AND_FIGURE
    stores: ClassVar[str] = "a prototype a class, and an attention layer"
    departures: ClassVar[str] = "`cosine` as its first stage; fewer episodes on a small base set"
    version: ClassVar[int | str] = 2
    starts_as_cosine: ClassVar[bool] = True
    most_classes: ClassVar[int] = 15
    most_images: ClassVar[int] = 11
    most_episodes: ClassVar[int] = 50

    adapter_lr: Positive = 2e-4

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.adapter = new_adapter(backbone.spec.width)

    def stages(self, recipe: Recipe) -> list[Stage]:
        own = self.with_second_view()
        second = Stage(self.second_recipe(recipe), lambda backbone, _: CecObjective(backbone, own))
        return [*super().stages(recipe), second]

    def own_head(self) -> PrototypeHead:
        return AdapterHead()


class CecObjective(CroppingObjective):
    """Each class of an episode comes twice: as it is, and turned by one angle as a new class."""

    method: Cec

    def views(self, batch: Batch) -> Terms:
        plain, method = super().views(batch)["plain"], self.method
        assert method.episode_classes and method.episode_images
        of_class = (3 * batch.shared(method.episode_classes, 1)).long()
        turns = of_class.expand(-1, method.episode_images).reshape(-1, 1, 1, 1, 1)[batch.rows]
        turned = torch.stack([plain.rot90(n, (-2, -1)) for n in (1, 2, 3)], 1)
        return {"plain": plain, "turned": turned.take_along_dim(turns, 1)[:, 0]}

    def losses(self, views: Terms, batch: Batch) -> Terms:
        features = batch.gather(self.backbone(torch.stack([views["plain"], views["turned"]], 1)))
        by_class = features.transpose(0, 1).reshape(
            -1, self.method.episode_images or 0, features.shape[-1]
        )
        supports, queries = by_class[:, 0], by_class[:, 1:]
        labels = torch.arange(len(supports), device=features.device)[:, None].expand(
            queries.shape[:2]
        )
        cosines = adapted_cosines(self.backbone.extra.adapter, supports, queries.flatten(0, 1))
        return classification(self.method.scale * cosines, labels.flatten())

    def groups(self) -> Groups:
        return network_and_rest(self, self.method.adapter_lr / self.method.second_lr)
