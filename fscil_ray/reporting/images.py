"""A run's images, if they can still be found."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fscil_ray.config.sources import data_settings
from fscil_ray.data.catalog import Catalog, Sample, read_catalog
from fscil_ray.data.copies import COPIES
from fscil_ray.data.images import read_square, reason_for
from fscil_ray.errors import UserError


@dataclass
class RunImages:
    data: Path
    identity: dict[str, Any]  # the run's

    @cached_property
    def catalog(self) -> Catalog:
        if not self.data.exists():
            raise UserError(f"The images are no longer at {self.data}. Give their place as --data.")
        # Without altered copies in its identity, the run's split knew of none.
        copies = {"data.find_copies": COPIES in self.identity}
        return read_catalog(self.data, settings=data_settings(self.identity | copies))

    @cached_property
    def _samples(self) -> dict[str, Sample]:
        return {sample.path: sample for sample in self.catalog.samples}

    def read(self, path: str, size: int) -> np.ndarray:
        """As the model saw it, apart from the size."""
        if path not in self._samples:
            raise UserError(f"{self.data} lacks some of the run's images, such as {path}.")
        try:
            content, resize = (
                self.catalog.content(self._samples[path]),
                self.identity["protocol.resize"],
            )
            return read_square(content, size, resize, self.catalog.settings)
        except Exception as error:
            raise UserError(f"Cannot read {path} in {self.data}: {reason_for(error)}.") from error
