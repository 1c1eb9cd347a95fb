"""A method's base session as the runner sees it, with `method.adapter` taken into account.

A method that trains keeps its losses, and they move the adapters instead of the network. One that
trains nothing gets the first session of RanPAC.
"""

from fscil_ray.methods.cosine import Cosine, LearnedFactorObjective
from fscil_ray.methods.frozen import Frozen
from fscil_ray.methods.method import Method
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.backbones.vit_blocks import add_adapters
from fscil_ray.training.objective import Objective, Stage, Task
from fscil_ray.training.recipe import Recipe

ADAPTER_RECIPE = Recipe(40, 48, 0.01, warm_up=0)


def equip(method: Method, backbone: Backbone, classes: int) -> None:
    """Gives a backbone the method's adapters and its own layers."""
    if method.adapter:
        add_adapters(backbone, method.adapter, "method.adapter")
    method.equip(backbone, classes)


def recipe_of(method: Method) -> Recipe | None:
    """Returns the recipe before the user's changes, or None if nothing trains."""
    return method.base_recipe() or (ADAPTER_RECIPE if method.adapter else None)


def stages_of(method: Method, recipe: Recipe) -> list[Stage]:
    """Returns the base session's stages."""
    return method.stages(recipe) if method.base_recipe() else [Stage(recipe, adapter_objective)]


def first_stage_of(method: Method) -> Method | None:
    """Another method whose base model is just what this one's first stage would give."""
    if method.base_recipe():
        return method.first_stage
    # Any further setting, or a user's own `equip`, may change the network.
    further = [value for key, value in method.model_settings.items() if key != "adapter"]
    is_built_in = type(method).equip.__module__.startswith(f"{__package__}.")
    is_as_frozen = is_built_in and not any(further) and type(method) is not Frozen
    return Frozen(adapter=method.adapter) if is_as_frozen else None


def adapter_objective(backbone: Backbone, task: Task) -> Objective:
    """Cross-entropy of cosines, under a learned factor that starts at 1."""
    return LearnedFactorObjective(backbone, Cosine(scale=1, least_area=0.05), task.classes)
