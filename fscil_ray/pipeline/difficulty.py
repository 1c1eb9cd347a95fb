"""How hard each class is, measured on training images with a frozen backbone."""

import torch
from torch.nn.functional import normalize, one_hot

from fscil_ray.data.holdout import Holdout, shuffle_key
from fscil_ray.methods.heads.prototypes import class_means, class_sums
from fscil_ray.training.backbones.backbone import Backbone, to_unit_range
from fscil_ray.training.training_set import Read

IMAGE_SIZE, MOST_IMAGES = 96, 20


@torch.no_grad()
def class_difficulty(
    backbone: Backbone, read: Read, holdout: Holdout, classes: list[str]
) -> dict[str, float]:
    """The share of a class's images that lie nearer to another's mean than to their fellows'."""
    chosen = [
        sorted({s.digest for s in holdout.train[c]}, key=shuffle_key)[:MOST_IMAGES] for c in classes
    ]
    features = torch.cat([backbone(to_unit_range(torch.from_numpy(read(d)))) for d in chosen])
    labels = torch.tensor([number for number, digests in enumerate(chosen) for _ in digests])
    features = normalize(features)
    sums = class_sums(features, labels)
    own = (features * normalize(sums[labels] - features)).sum(1)
    others = (features @ normalize(sums).T).masked_fill(one_hot(labels).bool(), -1).amax(1)
    return dict(zip(classes, class_means((others >= own).float(), labels).tolist(), strict=True))
