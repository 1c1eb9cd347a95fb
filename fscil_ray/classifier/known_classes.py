"""A model's classes with the head that scores them, and the changes that keep the two in step."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from fscil_ray.classifier.model_facts import KnownClass
from fscil_ray.classifier.photo_reader import Photo, embeddings_of
from fscil_ray.common.messages import did_you_mean
from fscil_ray.data.layouts.entries import class_name
from fscil_ray.errors import UserError
from fscil_ray.methods.heads.prototypes import PrototypeHead


@dataclass
class KnownClasses:
    classes: list[KnownClass]  # in the order of the head's scores
    head: PrototypeHead

    @property
    def names(self) -> list[str]:
        return [known.name for known in self.classes]

    @property
    def shots(self) -> list[int]:
        """Returns, for each class, how many images it was added from, or FITTED."""
        return [known.shots for known in self.classes]

    def copy(self) -> "KnownClasses":
        return KnownClasses(deepcopy(self.classes), self.head.copy())

    def learned_as(self) -> dict[str, str]:
        """Gives the class of each image that the model has learned from, by its digest."""
        return {digest: known.name for known in self.classes for digest in known.images}

    def find(self, name: str) -> str | None:
        """Gives the model's own spelling of a name, which may differ in letter case."""
        name, names = class_name(name), self.names
        if name in names:
            return name
        return next((known for known in names if known.casefold() == name.casefold()), None)

    def number(self, name: str) -> int:
        if (found := self.find(name)) is None:
            raise UserError(f"The model has no class '{name}'.{did_you_mean(name, self.names)}")
        return self.names.index(found)

    def check_new(self, name: str) -> None:
        if known := self.find(name):
            raise UserError(
                f"The model already has a class '{known}'. To give it these images too, add "
                "--more. To start it afresh, remove it first."
            )

    def check_extendable(self, name: str) -> None:
        known = self.classes[self.number(name)]
        if not self.head.averages:
            raise UserError(
                f"This model keeps no mean of the images of '{known.name}' to add to. Remove the "
                "class, and add it with all its images."
            )

    def teach(self, name: str, photos: Iterable[Photo]) -> int:
        """Gives photos to a known or a new class. Returns how many the class did not have."""
        number = self.number(name) if self.find(name) else None
        had = set() if number is None else set(self.classes[number].images)
        new = {photo.digest: photo for photo in photos if photo.digest not in had}
        if not new:
            return 0
        embeddings = embeddings_of(new.values())
        if number is None:
            self.head.add_classes(embeddings, torch.full((len(new),), self.head.classes))
            self.classes.append(KnownClass(name=name, images=list(new), added=True))
        else:
            self.check_extendable(name)
            self.head.extend_class(number, embeddings)
            self.classes[number].images.extend(new)
        return len(new)

    def unteach(self, name: str, photos: list[Photo]) -> bool:
        """Takes photos out of the class that has them. Returns False if that cannot be done."""
        number, leaving = self.number(name), {photo.digest: photo for photo in photos}
        known = self.classes[number]
        staying = [digest for digest in known.images if digest not in leaving]
        # A method that replays may have averaged only some of the class's images.
        if not (staying and self.head.averages and self._count(number) == len(known.images)):
            return False
        sums = self.head.project(embeddings_of(leaving.values())).sum(0)
        self._add_to_mean(number, -sums, -len(leaving))
        known.images = staying
        return True

    def merge(self, name: str, into: str) -> None:
        number, target = self.number(name), self.number(into)
        if number == target:
            raise UserError(f"'{name}' and '{into}' are the same class. Name two classes.")
        self.check_extendable(into)
        self._add_to_mean(target, self.head.state["sums"][number], self._count(number))
        leaving, staying = self.classes[number], self.classes[target]
        staying.images = list(dict.fromkeys(staying.images + leaving.images))
        staying.added = staying.added and leaving.added
        self.remove(name)

    def remove(self, name: str) -> None:
        number = self.number(name)
        if len(self.classes) == 1:
            raise UserError(f"'{name}' is the model's last class. Add another one first.")
        self.head.keep_classes([other for other in range(len(self.classes)) if other != number])
        del self.classes[number]

    def rename(self, name: str, new_name: str) -> None:
        known, new_name = self.classes[self.number(name)], valid_name(new_name)
        if (rival := self.find(new_name)) not in (None, known.name):
            raise UserError(
                f"The model already has a class '{rival}'. Choose another name, or join the two "
                "with 'fscil merge'."
            )
        known.name = new_name

    def _count(self, number: int) -> int:
        return int(self.head.state["counts"][number])

    def _add_to_mean(self, number: int, sums: Tensor, count: int) -> None:
        """Changes a class by a (transforms, width) sum of projected embeddings."""
        state = self.head.state
        rows = {"sums": state["sums"][[number]] + sums, "counts": state["counts"][[number]] + count}
        rows["prototypes"] = self.head.prototypes_of(rows["sums"], rows["counts"])
        for name, row in rows.items():
            state[name] = state[name].index_copy(0, torch.tensor([number]), row)


def valid_name(name: str) -> str:
    """Returns the name as a class would have it, or refuses what is no line of text."""
    name = class_name(name)
    if not name or any(letter < " " or "\ud800" <= letter <= "\udfff" for letter in name):
        raise UserError(f"{name!a} cannot be a class's name: give a line of text.")
    return name
