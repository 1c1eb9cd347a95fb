"""Sets that grow by linking two of their members."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Member = TypeVar("Member", bound=Hashable)


class DisjointSets(Generic[Member]):
    def __init__(self) -> None:
        self.parents: dict[Member, Member] = {}  # of all but the roots

    def root(self, member: Member) -> Member:
        """The member that stands for this one's set."""
        while member in self.parents:
            parent = self.parents[member]
            self.parents[member] = self.parents.get(parent, parent)  # shortens the next search
            member = self.parents[member]
        return member

    def link(self, first: Member, second: Member) -> None:
        if (root := self.root(first)) != (other := self.root(second)):
            self.parents[root] = other
