"""This machine as a node, without starting Ray."""

from fscil_ray.distributed.resource_limits import granted_bytes, granted_cpus
from fscil_ray.training.hardware import Node, local_node


def this_machine() -> Node:
    """Returns this machine, with the cores and memory that the command may use."""
    return local_node(granted_cpus(), granted_bytes())
