"""Weights and inputs that are the same on every machine, and short summaries of results."""

import zlib
from collections import Counter

import numpy as np
import torch

from fscil_ray.methods.first_session import equip
from fscil_ray.training.backbones.backbone import BackboneSpec
from fscil_ray.training.objective import Task
from fscil_ray.training.recipe import Recipe
from tests.helpers import CPU

CLASSES, NEW_CLASSES, SHOTS, WIDTH, SIDE = 6, 2, 3, 64, 16
LABELS = torch.tensor([0, 1, 2, 3, 3, 4, 5, 1])


def noise(name, *shape):
    """Standard normal numbers. NumPy promises never to change what RandomState draws."""
    draws = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return torch.tensor(draws, dtype=torch.float32)


def pictures(name, *counts, side=SIDE):
    """(*counts, 3, side, side), each with a colour of its own so that their features differ."""
    return (noise(name, *counts, 3, side, side) + noise(name + "'s", *counts, 3, 1, 1)).sigmoid()


def backbone_for(method, name="resnet20", width=WIDTH, side=SIDE, **options):
    """As a training would start it, but that it takes its inputs unnormalised."""
    torch.manual_seed(0)
    backbone = BackboneSpec(name, side, options, width, (0.0,) * 3, (1.0,) * 3).build(None, CPU)
    equip(method, backbone, CLASSES)
    return backbone


def vit_for(method):
    return backbone_for(method, "test_vit", img_size=SIDE, patch_size=8, depth=2)


def task():
    return Task(CLASSES, 48, Recipe(1, 8, 0.1), lambda: noise("prototypes", CLASSES, WIDTH).abs())


@torch.no_grad()
def with_fixed_weights(module):
    """Replaces every weight by one that depends only on its shape and its place among its like."""
    seen = Counter()
    for weight in module.parameters():
        shape = tuple(weight.shape)
        seen[shape] += 1
        drawn = noise(f"{shape} {seen[shape]}", *shape)
        if weight.ndim > 1:
            weight.copy_(drawn / weight[0].numel() ** 0.5)
        else:  # a gain stays near 1, and a bias near 0
            weight.copy_(weight.mean().round() + 0.1 * drawn)
    return module


def sessions(*shape):
    """The embeddings and labels of a base and a later session, and five queries."""
    centres = noise("centres", CLASSES + NEW_CLASSES, *shape)
    labels = torch.arange(CLASSES + NEW_CLASSES).repeat_interleave(SHOTS)
    embeddings = (centres[labels] + 0.5 * noise("shots", len(labels), *shape)).abs()
    queries = (centres[-5:] + noise("queries", 5, *shape)).abs()
    base = labels < CLASSES
    return (embeddings[base], labels[base]), (embeddings[~base], labels[~base]), queries


def summary(tensor):
    """Four fixed random mixtures of all its entries, so a change in any entry shows."""
    entries = torch.as_tensor(tensor).detach().flatten().double()
    if len(entries) == 1:
        return entries.tolist()
    return (noise("mixtures", 4, len(entries)).double() @ entries / len(entries) ** 0.5).tolist()


def scale_of(*weights):
    """Their root mean square."""
    return (
        torch.cat([weight.detach().flatten() for weight in weights]).square().mean().item() ** 0.5
    )
