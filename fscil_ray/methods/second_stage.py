"""Methods whose base session has a second stage, after the usual training of a classifier."""

from typing import ClassVar, Self

from torch import Tensor

from fscil_ray.config.schema import Count, Fraction, Positive
from fscil_ray.methods.cosine import Cosine
from fscil_ray.training.objective import Groups, Objective
from fscil_ray.training.recipe import Recipe


class TwoStages(Cosine):
    """The defaults of the second stage's schedule are CEC's."""

    second_batch_norm: ClassVar[str] = "fixed"

    second_epochs: Count = 100
    second_lr: Positive = 2e-4
    second_decay_at: tuple[Fraction, ...] = (0.2, 0.4, 0.6, 0.8)
    second_decay: Fraction = 0.5
    second_augmented: bool = True

    def with_second_view(self) -> Self:
        """This method, with the classification view that its second stage takes."""
        if self.second_augmented:
            return self
        plain = {"cropping": "none", "auto_augment": "none", "cutout": 0, "augmentations": []}
        return self.model_copy(update=plain)

    def second_recipe(self, first: Recipe) -> Recipe:
        """The second stage's schedule, shortened as `train.epochs` has shortened the first's."""
        usual = Recipe(
            self.second_epochs,
            first.batch_size,
            self.second_lr,
            self.second_decay_at,
            self.second_decay,
            batch_norm=self.second_batch_norm,
        )
        return self.scaled(usual, first)


def network_and_rest(objective: Objective, rest_factor: float) -> Groups:
    """The network's weights at the stage's rate, and all others at `rest_factor` times it."""
    network: list[Tensor] = list(objective.backbone.network.parameters())
    in_network = set(network)
    rest: list[Tensor] = [weight for weight in objective.parameters() if weight not in in_network]
    return [(1, network), (rest_factor, rest)]
