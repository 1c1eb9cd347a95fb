"""SAVC: Song et al., "Learning with Fantasy", CVPR 2023.

`cosine`, with each fixed transform of a class as a virtual class of its own, and supervised MoCo
on whole views and local crops. https://arxiv.org/abs/2304.00426
"""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field
from torch import Tensor

from fscil_ray.config.schema import Count, Fraction, Pixels, Positive, Share, Weight
from fscil_ray.methods.cosine import Cosine, CosineObjective, with_losses
from fscil_ray.methods.method import MATCHES_CODE, Circumstances
from fscil_ray.methods.moco import SupervisedMoco
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Objective, Task, Terms
from fscil_ray.training.views.colour import random_colours
from fscil_ray.training.views.crops import Areas, local_boxes, random_boxes, random_views
from fscil_ray.training.views.transform_sets import (
    NAMED_SETS,
    apply_transforms,
    check_transforms,
    for_grey_images,
    virtual_labels,
)

SHORT_TRAINING_STEPS = 2000

Transforms = Annotated[str | list[str], AfterValidator(check_transforms)]


def _ascending(areas: Areas) -> Areas:
    if not 0 < areas[0] <= areas[1]:
        raise ValueError("write the least share of the picture and the greatest, as in [0.2,1]")
    return areas


AreaRange = Annotated[tuple[Share, Share], AfterValidator(_ascending)]


class Savc(Cosine):
    name: ClassVar[str] = "savc"
    citation: ClassVar[str] = "Song et al., CVPR 2023"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a prototype a class and transform"
    departures: ClassVar[str] = "each local crop meets its own transform's label; no `-incft`"
    version: ClassVar[int | str] = 2
    crop_share: ClassVar[float] = 96 / 224  # of the image size, where crop_size is left open
    checked_against: ClassVar[dict[str, str]] = {"crop_size": "image_size"}

    transforms: Transforms = NAMED_SETS["rotate2"]
    crop_size: Pixels | None = None
    local_crops: Annotated[Count, Field(le=64)] = 4
    global_areas: AreaRange = (0.2, 1.0)
    local_areas: AreaRange = (0.05, 0.14)
    projection_width: Count = 128
    global_weight: Weight = 0.2
    local_weight: Weight = 0.8
    temperature: Positive = 0.07
    queue_size: Count = 8192
    key_momentum: Fraction | None = None

    def adapted(self, circumstances: Circumstances) -> Self:
        crop_size = self.crop_size or max(8, round(self.crop_share * circumstances.image_size))
        filled: dict[str, Any] = {"crop_size": crop_size}
        if circumstances.grey:
            filled["transforms"] = for_grey_images(self.transforms)
        return self.model_copy(update=filled)

    def crop_sizes(self) -> list[int]:
        return [self.crop_size] if self.crop_size else []

    def describe(self) -> str:
        return f"transforms {', '.join(self.transforms)}; {self.crop_size}-pixel crops"

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return SavcObjective(backbone, self, task)

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        return backbone(apply_transforms(images, self.transforms))


class SavcObjective(CosineObjective):
    method: Savc

    def __init__(self, backbone: Backbone, method: Savc, task: Task) -> None:
        count = len(method.transforms)
        super().__init__(backbone, method, task.classes * count)
        # A queue longer than the data would hold stale keys of the same images, and a slow key
        # encoder would hardly move in a short training.
        length = max(min(method.queue_size, count * task.images), count * task.recipe.batch_size)
        momentum = method.key_momentum or (0.99 if task.steps < SHORT_TRAINING_STEPS else 0.999)
        self.moco = SupervisedMoco(
            backbone, length, momentum, method.temperature, method.projection_width
        )

    def views(self, batch: Batch) -> Terms:
        """Besides the plain one: (images, boxes, 3, size, size)."""
        views, pictures, size = super().views(batch), batch.pictures, batch.pictures.size
        method, uniform = self.method, batch.uniform
        query_box, key_box = random_boxes(pictures, 2, method.global_areas, uniform).chunk(2, 1)
        crop_boxes = local_boxes(pictures, method.local_crops, method.local_areas, key_box, uniform)
        for name, boxes, side in (
            ("key", key_box, size),
            ("query", query_box, size),
            ("local", crop_boxes, method.crop_size or size),
        ):
            crops = random_views(pictures, boxes, side, uniform)
            views[name] = random_colours(crops, uniform)
        return views

    def losses(self, views: Terms, batch: Batch) -> Terms:
        method, moco = self.method, self.moco

        def virtual(name: str) -> Tensor:  # (..., N, 3, size, size)
            return apply_transforms(views[name], method.transforms)

        labels = virtual_labels(batch.labels, len(method.transforms))[:, None]
        terms = self.supervise(virtual("plain").flatten(0, 1), labels.flatten())
        keys = moco.keys(virtual("key"))
        whole, local = (
            moco.loss(moco.query_encoder(virtual(name)), keys, labels)
            for name in ("query", "local")
        )
        moco.enqueue(batch.gather(keys), batch.gather(labels))
        weighted = {"global": (method.global_weight, whole), "local": (method.local_weight, local)}
        return with_losses(terms, **weighted)

    def supervise(self, views: Tensor, labels: Tensor) -> Terms:
        return self.classify(self.backbone(views), labels)
