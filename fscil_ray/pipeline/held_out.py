"""A base model's accuracy on validation images, in the middle of its training."""

from bisect import bisect_left

import numpy as np
import torch
from torch import Tensor

from fscil_ray.pipeline.batching import batch_size, embed_pictures
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.prototype_store import PrototypeStore
from fscil_ray.training.backbones.backbone import Backbone


def held_out_accuracy(job: Job, backbone: Backbone) -> float:
    """Returns session 0's accuracy on the base classes' validation images, in percent."""
    taught, held_out = job.base_images, job.split.queries("validation")
    count = bisect_left(held_out.labels, job.split.protocol.base_classes)
    labels = np.array(held_out.labels[:count])
    with backbone.evaluating():
        supports = _embedded(job, backbone, taught.digests)
        queries = _embedded(job, backbone, held_out.digests[:count])
    store = PrototypeStore(job.method.make_head(backbone.extra.state_dict()), queries, labels)
    store.add_session(0, supports, torch.tensor(taught.labels))
    return 100 * float(np.mean(store.predictions()[0] == labels))


def _embedded(job: Job, backbone: Backbone, digests: list[str]) -> Tensor:
    read, size = job.pack.open(job.cache), batch_size(job.method, backbone)
    batches = (digests[start : start + size] for start in range(0, len(digests), size))
    return torch.cat([embed_pictures(job.method, backbone, read(batch)) for batch in batches])
