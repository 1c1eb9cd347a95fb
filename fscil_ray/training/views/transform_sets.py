"""Fixed transforms that turn one class into several virtual classes."""

from collections.abc import Callable, Sequence
from functools import reduce

import torch
from torch import Tensor

from fscil_ray.training.compiling import compilable

OPERATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda images: images,
    "rot90": lambda images: images.rot90(1, (-2, -1)),
    "rot180": lambda images: images.flip(-2, -1),
    "rot270": lambda images: images.rot90(3, (-2, -1)),
    "gbr": lambda images: images.roll(-1, -3),
    "brg": lambda images: images.roll(1, -3),
    "invert": lambda images: 1 - images,
    "fold": lambda images: 1 - (2 * images - 1).abs(),
}
# A channel shift leaves a grey image as it was, so its label could never be learned.
GREY_SUBSTITUTES = {"gbr": "invert", "brg": "fold"}


def _with_shifts(rotations: list[str]) -> list[str]:
    return [rotation + shift for shift in ("", "+gbr", "+brg") for rotation in rotations]


_ROTATE2, _ROTATE4 = ["identity", "rot180"], ["identity", "rot90", "rot180", "rot270"]
NAMED_SETS = {
    "none": ["identity"],
    "fgde": ["identity", "rot180", "gbr"],
    "rotate2": _ROTATE2,
    "rotate4": _ROTATE4,
    "colour3": ["identity", "gbr", "brg"],
    "rotate2_colour3": _with_shifts(_ROTATE2),
    "rotate4_colour3": _with_shifts(_ROTATE4),
}


def check_transforms(transforms: str | list[str]) -> list[str]:
    """Expands a set's name, and checks a list such as [identity, rot90+gbr]."""
    names = NAMED_SETS.get(transforms, [""]) if isinstance(transforms, str) else transforms
    if any(step not in OPERATIONS for name in names for step in name.split("+")):
        raise ValueError(
            f"choose one of {', '.join(NAMED_SETS)}, or list some of {', '.join(OPERATIONS)}"
        )
    if names[:1] != ["identity"] or len(set(names)) < len(names):
        raise ValueError("the list must start with identity and repeat nothing")
    return names


def for_grey_images(transforms: Sequence[str]) -> list[str]:
    """Replaces the channel shifts, which would leave a grey image as it is."""
    steps = (name.split("+") for name in transforms)
    names = ("+".join(GREY_SUBSTITUTES.get(step, step) for step in name) for name in steps)
    return list(dict.fromkeys(names))


@compilable
def apply_transforms(images: Tensor, transforms: Sequence[str]) -> Tensor:
    """(..., 3, H, W) -> (..., N, 3, H, W)."""
    results = [
        reduce(lambda result, step: OPERATIONS[step](result), name.split("+"), images)
        for name in transforms
    ]
    return torch.stack(results, dim=-4)


def virtual_labels(labels: Tensor, count: int) -> Tensor:
    """(images,) -> (images, N): transform n of class y has the label y * N + n."""
    return labels[:, None] * count + torch.arange(count, device=labels.device)
