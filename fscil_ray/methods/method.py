"""What a method is: its settings, its base objective, its embedding and its head."""

from dataclasses import dataclass
from typing import ClassVar, Self

from torch import Tensor

from fscil_ray.backbones.backbone import Backbone
from fscil_ray.config.schema import Section
from fscil_ray.heads.prototypes import PrototypeHead
from fscil_ray.training.objective import Objective, Recipe, Task


@dataclass(frozen=True)
class Circumstances:
    """What a method's defaults may depend on. Nothing here comes from a test image."""

    image_size: int
    grey: bool
    replay: bool  # whether the protocol lets a session use data of earlier ones


class Method(Section):
    """A subclass's fields are its `method.*` settings."""

    name: ClassVar[str]
    version: ClassVar[int] = 1  # part of the cache keys: raise it when the numbers change
    recipe: ClassVar[Recipe | None] = None  # for a pretrained backbone; None trains nothing
    head_settings: ClassVar[set[str]] = set()  # changing these needs no new base model

    def adapted(self, circumstances: Circumstances) -> Self:
        """This method with its open settings filled."""
        return self

    def crop_sizes(self) -> list[int]:
        """The sizes, other than the image's, that the backbone must accept."""
        return []

    def describe(self) -> str:
        """The adapted settings that a user should know of."""
        return ""

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        raise NotImplementedError

    def embed(self, backbone: Backbone, images: Tensor) -> Tensor:
        """(images, 3, H, W) -> (images, transforms, width)."""
        return backbone(images[:, None])

    def head(self) -> PrototypeHead:
        return PrototypeHead()
