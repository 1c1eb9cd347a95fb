"""The names that a user's own method builds on. docs/extending.md explains them."""

from fscil_ray.heads.prototypes import PrototypeHead
from fscil_ray.methods.continual import Continual, Session, Tuning
from fscil_ray.methods.cosine import Cosine, CosineObjective, classification, with_losses
from fscil_ray.methods.method import Method
from fscil_ray.methods.registry import register
from fscil_ray.plugins.own_parts import register_augmentation, register_backbone
from fscil_ray.training.objective import Objective, Stage
from fscil_ray.training.recipe import Episodes, Recipe

__all__ = [
    "Continual",
    "Cosine",
    "CosineObjective",
    "Episodes",
    "Method",
    "Objective",
    "PrototypeHead",
    "Recipe",
    "Session",
    "Stage",
    "Tuning",
    "classification",
    "register",
    "register_augmentation",
    "register_backbone",
    "with_losses",
]
