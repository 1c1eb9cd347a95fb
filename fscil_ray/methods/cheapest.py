"""Lets a few training images choose the size, depth and views of `calibrated`.

A hundred images cannot show a loss of one point, so each test looks for a wide and steady gap.
docs/accuracy.md has the measurements behind the limits.
"""

from statistics import median

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fscil_ray.config.sources import Settings
from fscil_ray.methods.method import Chooser, Tryout
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.backbones.descriptors import joined_descriptor

SMALL, FULL = 182, 224  # pixels
SHORT = 9  # blocks: the descriptor's maps come from there, so no fewer will do
SAFE: Settings = {"image_size": FULL, "method.views": "rotations"}
# Losses of retrieval precision, in points.
UPRIGHT_FROM = 2.5  # by turning the images over
SMALL_UP_TO, SHORT_UP_TO = 8, 1  # by stopping early
LEAST_IMAGES = 12  # with fewer, nothing is tested
LEAST_CLASSES = 8  # a few classes may be easy where later ones are not


def cheapest_settings(tryout: Tryout) -> Settings:
    """Returns the least size, depth and views that these images allow."""
    labels, classes = tryout.labels, int((tryout.labels.bincount() > 1).sum())
    if len(labels) < LEAST_IMAGES or classes < 2:
        return SAFE
    as_given = tryout.measure(_long_and_short)  # (images, 2, width)
    turned = tryout.measure(lambda backbone, images: _long_and_short(backbone, images.flip(-2, -1)))
    long, short = (retrieval_precision(both, labels) for both in (as_given + turned).unbind(1))
    if retrieval_precision(as_given[:, 0], labels) - long > UPRIGHT_FROM:
        return SAFE | {"method.views": "upright"}
    # Small pictures alone are not enough: those that need the last blocks gain by enlarging too.
    if classes < LEAST_CLASSES or median(tryout.sides) > SMALL or long - short > SMALL_UP_TO:
        return SAFE
    depth = {"method.depth": SHORT} if long - short <= SHORT_UP_TO else {}
    return SAFE | {"image_size": SMALL} | depth


CHEAPEST = Chooser(cheapest_settings, SMALL, version=2)


def _long_and_short(backbone: Backbone, images: Tensor) -> Tensor:
    """The descriptors of the whole ViT and of its first blocks, from one pass."""
    network = backbone.network
    last, [(maps, tokens)] = network.forward_intermediates(
        backbone.normalise(images), indices=[SHORT - 1], norm=True, return_prefix_tokens=True
    )
    ends = backbone.pool(last), tokens[:, 0]
    return torch.cat([joined_descriptor(pooled, maps, images) for pooled in ends], 1)


def retrieval_precision(vectors: Tensor, labels: Tensor) -> float:
    """Ranks all other images by likeness to each, and gives the mean average precision in percent.

    It uses every pair of images, and so varies far less than an accuracy would.
    """
    vectors = normalize(vectors.double())
    centred = normalize(vectors - vectors.mean(0))
    likeness = (centred @ centred.T).fill_diagonal_(-torch.inf)
    hits = (labels[likeness.argsort(descending=True, stable=True)] == labels[:, None])[:, :-1]
    precisions = hits.cumsum(1) / torch.arange(1, len(labels))
    return 100 * ((precisions * hits).sum(1) / hits.sum(1)).nanmean().item()
