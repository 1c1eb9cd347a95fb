"""The names that a user's own method builds on. docs/extending.md explains them."""

from fscil_ray.methods.adbs import Adbs, AdbsHead, AdbsObjective
from fscil_ray.methods.asp import Asp, AspObjective
from fscil_ray.methods.bidist import Bidist, BidistHead, BidistObjective, BidistSessionObjective
from fscil_ray.methods.calibrated import Calibrated, CalibratedObjective
from fscil_ray.methods.cec import Cec, CecObjective
from fscil_ray.methods.cfscil import Cfscil, CfscilHead, CfscilObjective, CfscilPretrainingObjective
from fscil_ray.methods.closer import Closer, CloserObjective
from fscil_ray.methods.comp import Comp, CompHead, CompObjective
from fscil_ray.methods.continual import Continual, Session, Tuning
from fscil_ray.methods.cosine import (
    Cosine,
    CosineObjective,
    CroppingObjective,
    LearnedFactorObjective,
    LearnedScaleObjective,
    LinearObjective,
    classification,
    cosines,
    with_losses,
)
from fscil_ray.methods.fact import Fact, FactHead, FactObjective
from fscil_ray.methods.fecam import Fecam, FecamHead, KindredFecamHead
from fscil_ray.methods.fgde import Fgde, FgdeObjective
from fscil_ray.methods.finetune import Finetune
from fscil_ray.methods.frozen import Frozen
from fscil_ray.methods.fsll import Fsll, FsllHead, FsllObjective
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.icarl import Icarl, IcarlHead, IcarlObjective
from fscil_ray.methods.joint import Joint
from fscil_ray.methods.limit import Limit, LimitObjective
from fscil_ray.methods.lucir import Lucir, LucirObjective
from fscil_ray.methods.metafscil import (
    Metafscil,
    MetafscilHead,
    MetafscilObjective,
    MetafscilSessionObjective,
)
from fscil_ray.methods.method import Method
from fscil_ray.methods.moco import SupervisedMoco
from fscil_ray.methods.ncfscil import Ncfscil, NcfscilHead, NcfscilObjective
from fscil_ray.methods.orco import (
    Orco,
    OrcoHead,
    OrcoObjective,
    OrcoPretrainingObjective,
    TwoViewsObjective,
)
from fscil_ray.methods.pfr import Pfr, PfrObjective
from fscil_ray.methods.ranpac import KindredRanpacHead, Ranpac, RanpacHead
from fscil_ray.methods.registry import register
from fscil_ray.methods.savc import Savc, SavcObjective
from fscil_ray.methods.teen import Teen, TeenHead
from fscil_ray.methods.topic import Topic, TopicObjective
from fscil_ray.methods.wang2024 import Wang2024, Wang2024Head, Wang2024Objective
from fscil_ray.plugins.own_parts import register_augmentation, register_backbone
from fscil_ray.training.objective import Objective, Stage
from fscil_ray.training.recipe import Episodes, Recipe

__all__ = [
    "Adbs",
    "AdbsHead",
    "AdbsObjective",
    "Asp",
    "AspObjective",
    "Bidist",
    "BidistHead",
    "BidistObjective",
    "BidistSessionObjective",
    "Calibrated",
    "CalibratedObjective",
    "Cec",
    "CecObjective",
    "Cfscil",
    "CfscilHead",
    "CfscilObjective",
    "CfscilPretrainingObjective",
    "Closer",
    "CloserObjective",
    "Comp",
    "CompHead",
    "CompObjective",
    "Continual",
    "Cosine",
    "CosineObjective",
    "CroppingObjective",
    "Episodes",
    "Fact",
    "FactHead",
    "FactObjective",
    "Fecam",
    "FecamHead",
    "Fgde",
    "FgdeObjective",
    "Finetune",
    "Frozen",
    "Fsll",
    "FsllHead",
    "FsllObjective",
    "Icarl",
    "IcarlHead",
    "IcarlObjective",
    "Joint",
    "KindredFecamHead",
    "KindredRanpacHead",
    "LearnedFactorObjective",
    "LearnedScaleObjective",
    "Limit",
    "LimitObjective",
    "LinearObjective",
    "Lucir",
    "LucirObjective",
    "Metafscil",
    "MetafscilHead",
    "MetafscilObjective",
    "MetafscilSessionObjective",
    "Method",
    "Ncfscil",
    "NcfscilHead",
    "NcfscilObjective",
    "Objective",
    "Orco",
    "OrcoHead",
    "OrcoObjective",
    "OrcoPretrainingObjective",
    "Pfr",
    "PfrObjective",
    "PrototypeHead",
    "Ranpac",
    "RanpacHead",
    "Recipe",
    "Savc",
    "SavcObjective",
    "Session",
    "Stage",
    "SupervisedMoco",
    "Teen",
    "TeenHead",
    "Topic",
    "TopicObjective",
    "Tuning",
    "TwoViewsObjective",
    "Wang2024",
    "Wang2024Head",
    "Wang2024Objective",
    "classification",
    "cosines",
    "register",
    "register_augmentation",
    "register_backbone",
    "with_losses",
]
