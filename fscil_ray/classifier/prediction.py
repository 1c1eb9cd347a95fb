"""What a model answers for one image."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None  # None for "none of the known classes", and for an unreadable file
    score: float | None  # how alike the image is to the nearest class
    nearest: list[tuple[str, float]]  # classes with their scores, the best first
    error: str | None = None  # why the file cannot be read
    probability: float | None = None  # that the nearest class is right, if any known one is
    doubtful: bool = False  # it has a label, but a low probability, and nobody has checked it
    learned_as: str | None = None  # the class that a person gave it, if the model learned from it
    digest: str | None = None  # of the file's content

    @property
    def counted_as(self) -> str | None:
        """The class that a person gave the image or, failing that, the model's label."""
        return self.learned_as or self.label
