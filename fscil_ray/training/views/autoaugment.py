"""AutoAugment (Cubuk et al., CVPR 2019), each image with its own draw.

A policy is 25 sub-policies. An image draws one, which is two steps. A step is an operation with
its magnitude and the chance that it is applied.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from fscil_ray.training.views.crops import Uniform
from fscil_ray.training.views.operations import WHITE, Chosen, Interpolation, apply_operations

Policy = Literal["cifar10", "imagenet"]

GREY = 128
CPU_PIXELS = 2**16  # at a time
TOP_GRADE = 9  # a policy grades its magnitudes from 0
# The magnitudes of the top grade, for the operations that go either way.
LARGEST = {
    **dict.fromkeys(["ShearX", "ShearY"], 0.3),
    **dict.fromkeys(["TranslateX", "TranslateY"], 150 / 331),
    **dict.fromkeys(["Color", "Sharpness", "Brightness", "Contrast"], 0.9),
    "Rotate": 30,
}


class AutoAugment(nn.Module):
    """Applies a policy to the share `chance` of the images, which it rounds to 8 bits.

    `fill` is the level, 0 to 255, of what a shear, translation or rotation brings into view.
    Most official codes fill with mid-grey, where torchvision fills with black.
    """

    def __init__(
        self,
        policy: Policy,
        chance: float = 1,
        fill: int = GREY,
        interpolation: Interpolation = "nearest",
    ) -> None:
        super().__init__()
        from torchvision import transforms  # seconds of imports that most processes are spared

        sub_policies = transforms.AutoAugment(transforms.AutoAugmentPolicy(policy)).policies
        self.sub_policy_count, self.chance = len(sub_policies), chance
        self.fill, self.interpolation = fill, interpolation
        self.steps = nn.ModuleList(_Step(rows) for rows in zip(*sub_policies, strict=True))

    def forward(self, images: Tensor, uniform: Uniform) -> Tensor:
        """(images, 3, H, W) -> the same shape."""
        sub_policy = (uniform() * self.sub_policy_count).long()
        augmented = uniform() < self.chance
        draws = [step(sub_policy, augmented, uniform) for step in self.steps]
        views = torch.empty_like(images)
        for part in _parts(images):
            pixels = (images[part].float() * WHITE).round_().clamp_(0, WHITE)
            for chosen, magnitudes in draws:
                in_part = {name: gets_it[part] for name, gets_it in chosen.items()}
                pixels = apply_operations(
                    pixels, in_part, magnitudes[part], self.fill, self.interpolation
                )
            views[part] = pixels / WHITE
        return views


def _parts(images: Tensor) -> list[slice]:
    """A GPU takes the whole batch. A CPU is quicker with parts that fit its cache."""
    if images.device.type != "cpu":
        return [slice(None)]
    count = max(1, CPU_PIXELS // (images.shape[-2] * images.shape[-1]))
    return [slice(start, start + count) for start in range(0, len(images), count)]


class _Step(nn.Module):
    """The first or the second step of every sub-policy, as tables that stay on the device."""

    operations: Tensor  # (sub-policies,): an index into `names`
    chances: Tensor  # (sub-policies,)
    magnitudes: Tensor  # (sub-policies, 2): one for each sign

    def __init__(self, rows: tuple[tuple[str, float, int | None], ...]) -> None:
        super().__init__()
        self.names = sorted({name for name, _, _ in rows})
        tables = {
            "operations": [self.names.index(name) for name, _, _ in rows],
            "chances": [chance for _, chance, _ in rows],
            "magnitudes": [_magnitudes(name, grade or 0) for name, _, grade in rows],
        }
        for key, table in tables.items():
            self.register_buffer(key, torch.tensor(table), persistent=False)

    def forward(
        self, sub_policy: Tensor, augmented: Tensor, uniform: Uniform
    ) -> tuple[Chosen, Tensor]:
        """Draws each image's operation, if it gets one, and its magnitude."""
        applied = augmented & (uniform() < self.chances[sub_policy])
        magnitudes = self.magnitudes[sub_policy, (uniform() >= 0.5).long()]
        operations = self.operations[sub_policy]
        chosen = {name: applied & (operations == index) for index, name in enumerate(self.names)}
        return chosen, magnitudes


def _magnitudes(name: str, grade: int) -> tuple[float, float]:
    """A grade's negative and positive magnitude, or the same one twice where there is no sign."""
    if name == "Posterize":
        bits = 8 - round(4 * grade / TOP_GRADE)
        return bits, bits
    if name == "Solarize":
        threshold = WHITE * (TOP_GRADE - grade) / TOP_GRADE
        return threshold, threshold
    magnitude = LARGEST.get(name, 0) * grade / TOP_GRADE
    return -magnitude, magnitude
