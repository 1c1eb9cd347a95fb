"""The reference point: cosine prototypes on the backbone as it comes, with no training."""

from typing import ClassVar

from fscil_ray.methods.method import Method


class Frozen(Method):
    name: ClassVar[str] = "frozen"
    citation: ClassVar[str] = "a reference point"
    status: ClassVar[str] = "ours"
