"""This machine as a node, without starting Ray."""

import torch

from fscil_ray.distributed.grants import granted_bytes, granted_cpus
from fscil_ray.experiment.placement import Node


def this_machine() -> Node:
    cards = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
    smallest = min((card.total_memory for card in cards), default=0)
    return Node(granted_cpus(), granted_bytes(), len(cards), smallest)
