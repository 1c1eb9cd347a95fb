"""The recipe that a job trains with: its method's, with the config's changes."""

from dataclasses import replace

from fscil_ray.config.schema import Config
from fscil_ray.config.sources import Settings
from fscil_ray.data.protocol import AS_PUBLISHED
from fscil_ray.errors import UserError
from fscil_ray.methods.first_session import recipe_of
from fscil_ray.methods.method import Method
from fscil_ray.training.backbones.backbone import BackboneSpec
from fscil_ray.training.backbones.resolve import ALIASES
from fscil_ray.training.recipe import FIXED_WHERE_TRIED, Recipe

FROM_SCRATCH_LR = {"sgd": 0.1, "adamw": 1e-3}


def planned_recipe(
    method: Method,
    config: Config,
    backbone: BackboneSpec,
    images: int,
    usual: Settings,
    earlier_defaults: bool,
) -> Recipe | None:
    """Returns None if nothing trains. `usual` are the method's defaults under this protocol."""
    if (recipe := recipe_of(method)) is None:
        return None
    train, usual_epochs = config.train, usual.get("train.epochs", recipe.epochs)
    if not backbone.weights:
        recipe = replace(recipe, lr=FROM_SCRATCH_LR[train.optimiser or recipe.optimiser])
    if recipe.batch_norm == FIXED_WHERE_TRIED:
        is_fixed = _suits_fixed_batch_norm(config, backbone) and not earlier_defaults
        recipe = replace(recipe, batch_norm="fixed" if is_fixed else "batch")
    if train.decay_at is not None:
        recipe = replace(recipe, decay=0.1, warm_up=None)
    recipe = replace(recipe, **train.model_dump(exclude={"schedule"}, exclude_none=True))
    if train.schedule:
        is_cosine = train.schedule == "cosine"
        recipe = replace(recipe, warm_up=(recipe.warm_up or 0) if is_cosine else None)
    recipe = replace(recipe, length=recipe.epochs / usual_epochs)
    batch_size = min(recipe.batch_size, images)
    if batch_size < 2 * config.workers:
        raise UserError(
            f"A batch of {batch_size} images leaves fewer than 2 for each of {config.workers} "
            f"workers, too few for batch norm. This fits: --workers {batch_size // 2}"
        )
    return replace(recipe, batch_size=batch_size)


def _suits_fixed_batch_norm(config: Config, backbone: BackboneSpec) -> bool:
    """Without batch statistics a larger step can ruin a network, so only the tried ones will do."""
    is_tried_network = backbone.name == ALIASES["resnet18"] and config.pretrained in (None, True)
    is_tried_step = config.train.lr is None and config.train.optimiser is None
    return is_tried_network and is_tried_step and config.protocol.name not in AS_PUBLISHED
