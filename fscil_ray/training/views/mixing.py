"""Mixup and CutMix, with one choice of the two for a whole batch."""

import torch
from torch import Tensor, nn

from fscil_ray.training.objective import Batch

BETA, BETA_DRAWS = 0.8, 1024
BLEND_CHANCE = PASTE_CHANCE = 0.4


class Mixing(nn.Module):
    blends: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Drawn beforehand, as a step has only uniform numbers.
        self.register_buffer("blends", torch.distributions.Beta(BETA, BETA).sample((BETA_DRAWS,)))

    def forward(self, views: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the mixtures, the labels of the images mixed in, and those images' share."""
        partners = batch.shared(batch.global_size).argsort()[batch.rows]
        kind, area, side = batch.shared(1), batch.shared(1), views.shape[-1]
        places = (torch.arange(side, device=views.device) + 0.5) / side
        rows, columns = (places - batch.shared(2, 1)).abs() < area.sqrt() / 2
        pasted = (rows[:, None] & columns) * (kind > 1 - PASTE_CHANCE)
        shares = torch.where(kind < BLEND_CHANCE, self.blends[(BETA_DRAWS * area).long()], pasted)
        mixtures = views.lerp(batch.gather(views)[partners], shares)
        return mixtures, batch.gather(batch.labels)[partners], shares.mean()
