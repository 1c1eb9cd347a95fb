"""The upper bound: each session trains `cosine` afresh on all the images so far.

Joint-CNN in Tao et al., CVPR 2020: https://arxiv.org/abs/2004.10956
"""

from dataclasses import replace
from typing import ClassVar, Literal

import torch

from fscil_ray.methods.continual import Continual, Session
from fscil_ray.methods.cosine import CosineObjective
from fscil_ray.methods.method import OUR_READING


class Joint(Continual):
    name: ClassVar[str] = "joint"
    citation: ClassVar[str] = "Joint-CNN in Tao et al., CVPR 2020"
    status: ClassVar[str] = OUR_READING
    stores: ClassVar[str] = "every training image"
    departures: ClassVar[str] = "class-balanced batches, and prototypes"
    replays: ClassVar[bool] = True
    starts_as_cosine: ClassVar[bool] = True
    head_settings: ClassVar[set[str]] = {"images"}

    images: Literal["shots", "all"] = "shots"  # of a new class; only `all` is a true ceiling

    @property
    def takes_all_images(self) -> bool:
        return self.images == "all" and self.learns_in_sessions

    def describe(self) -> str:
        return "all training images of the new classes" if self.takes_all_images else ""

    def learn(self, session: Session) -> None:
        everything = torch.arange(len(session.labels))
        session.restart()
        objective = CosineObjective(session.backbone, self, session.classes)
        session.train(objective, everything, replace(session.base_recipe, order="balanced"))
        session.renew_prototypes(everything)
