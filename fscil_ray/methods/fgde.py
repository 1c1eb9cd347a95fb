"""FGDE: Tan et al., 2026, https://doi.org/10.3389/fpls.2026.1730047

`savc`, with a colour transform, with each DCT band fused into the feature map and aligned with
the class's prototype, and with a session update against stored base features.
"""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field
from torch import Tensor

from fscil_ray.config.schema import Count, Positive, Weight, Whole
from fscil_ray.errors import UserError
from fscil_ray.methods.cosine import with_losses
from fscil_ray.methods.heads.bank import BankHead
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.method import OUR_READING, Circumstances
from fscil_ray.methods.savc import Savc, SavcObjective, Transforms
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Objective, Task, Terms
from fscil_ray.training.recipe import FIXED_WHERE_TRIED, Recipe
from fscil_ray.training.views.bands import BandSplit
from fscil_ray.training.views.transform_sets import NAMED_SETS

UPDATE_STEPS = 10


class Fgde(Savc):
    name: ClassVar[str] = "fgde"
    citation: ClassVar[str] = "Tan et al., Front. Plant Sci. 17, 2026"
    status: ClassVar[str] = OUR_READING
    stores: ClassVar[str] = "a prototype a class and transform, and a bank of base features"
    departures: ClassVar[str] = (
        "rebuilt from its prose alone; its transforms, alignment, encoder and session update differ"
    )
    recipe: ClassVar[Recipe] = Recipe(
        100, 64, 0.002, decay_at=(0.6, 0.8), batch_norm=FIXED_WHERE_TRIED
    )
    head_settings: ClassVar[set[str]] = {"update_steps", "update_lr", "bank_size"}
    crop_share: ClassVar[float] = 128 / 224
    checked_against: ClassVar[dict[str, str]] = Savc.checked_against | {
        "update_steps": "protocol.replay"
    }
    band_cutoff: ClassVar[str] = "tau"

    transforms: Transforms = NAMED_SETS["fgde"]
    tau: Annotated[Weight, Field(le=2)] = 0.25
    fusion: Literal["product", "sum"] = "product"
    low_weight: Weight = 0.1
    high_weight: Weight = 0.1
    update_steps: Annotated[Whole, Field(ge=0)] | None = None
    update_lr: Positive = 0.01
    bank_size: Count = 8192

    def adapted(self, circumstances: Circumstances) -> Self:
        steps = self.update_steps
        if steps is None:
            steps = UPDATE_STEPS if circumstances.replay else 0
        if steps and not circumstances.replay:
            raise UserError(
                f"method.update_steps={steps} replays base features, which this protocol forbids. "
                "This fits: --set method.update_steps=0, or --set protocol.replay=true"
            )
        return super().adapted(circumstances).model_copy(update={"update_steps": steps})

    def describe(self) -> str:
        return f"{super().describe()}; tau {self.tau:.3g}; {self.update_steps} update steps"

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return FgdeObjective(backbone, self, task)

    def own_head(self) -> PrototypeHead:
        if not self.update_steps:
            return PrototypeHead()
        return BankHead(
            steps=self.update_steps, lr=self.update_lr, bank_size=self.bank_size, scale=self.scale
        )


class FgdeObjective(SavcObjective):
    method: Fgde

    def __init__(self, backbone: Backbone, method: Fgde, task: Task) -> None:
        super().__init__(backbone, method, task)
        self.split_bands = BandSplit(backbone.spec.image_size, method.tau)

    def supervise(self, views: Tensor, labels: Tensor) -> Terms:
        backbone, method = self.backbone, self.method
        normalised = backbone.normalise(views)
        maps = backbone.feature_maps(normalised)
        terms = self.classify(backbone.pool(maps), labels)
        low, high = self.split_bands(normalised)
        for name, band, weight in (
            ("low", low, method.low_weight),
            ("high", high, method.high_weight),
        ):
            if not weight:
                continue
            with backbone.unrecorded():
                band_maps = backbone.feature_maps(band)
                fused = maps + (maps * band_maps if method.fusion == "product" else band_maps)
                alignment = self.classify(backbone.pool(fused), labels)["loss"]
            terms = with_losses(terms, **{name: (weight, alignment)})
        return terms
