"""Carries users' own code to workers, so that no node needs their files."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader

from fscil_ray.errors import refuse_breakpoint
from fscil_ray.plugins.own_code import SourceFile, own_files
from fscil_ray.plugins.own_parts import AUGMENTATIONS, BACKBONES, MODULES, OwnPart


def registered_files() -> dict[str, SourceFile]:
    """Returns, by module, the files behind all that users have registered."""
    return {name: file for root in MODULES.values() for name, file in own_files(root).items()}


@dataclass(frozen=True)
class CarriedCode(SourceLoader):
    """The driver's registered parts, and its user's files for the imports inside functions."""

    files: dict[str, SourceFile]
    backbones: dict[str, OwnPart]
    augmentations: dict[str, OwnPart]

    @classmethod
    def of_this_process(cls) -> "CarriedCode":
        return cls(registered_files(), dict(BACKBONES), dict(AUGMENTATIONS))

    def install(self) -> None:
        """Makes it known in a worker's process."""
        BACKBONES.update(self.backbones)
        AUGMENTATIONS.update(self.augmentations)
        others = [finder for finder in sys.meta_path if not isinstance(finder, CarriedCode)]
        sys.meta_path[:] = [self, *others]
        sys.breakpointhook = refuse_breakpoint  # Ray's own would wait for a debugger, unseen

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in self.files else None

    def get_filename(self, fullname: str | None = None) -> str:
        return str(self.files[fullname or ""].path)

    def get_data(self, path: str) -> bytes:
        for file in self.files.values():
            if str(file.path) == path:
                return file.source
        raise FileNotFoundError(path)
