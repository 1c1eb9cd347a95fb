"""A run's images, if they can still be found."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fscil_ray.config.sources import Settings, data_settings
from fscil_ray.data.catalog import Catalog, Sample, read_catalog
from fscil_ray.data.images.squares import read_square, reason_for
from fscil_ray.errors import UserError

EARLIER_LABELS = ("label", "class", "species", "category", "classname", "taxon")


@dataclass
class RunImages:
    data: Path
    identity: dict[str, Any]  # the run's

    @cached_property
    def catalog(self) -> Catalog:
        """Lists the images as the run did or, if they have changed since, as they are now."""
        if not self.data.exists():
            raise UserError(f"The images are no longer at {self.data}. Give their place as --data.")
        first: Catalog | UserError | None = None
        for earlier in ({}, *self._earlier_readings()):
            try:
                catalog = read_catalog(self.data, settings=data_settings(self.identity | earlier))
            except UserError as error:
                first = first or error
                continue
            if catalog.fingerprint == self.identity["data_fingerprint"]:
                return catalog
            first = first or catalog
        if not isinstance(first, Catalog):
            raise UserError(str(first))
        return first

    def _earlier_readings(self) -> Iterator[Settings]:
        """Release 0.2 had no data settings, and made choices that now need one."""
        if any(key.startswith("data.") for key in self.identity):
            return
        if self.data.is_dir():
            yield from ({"data.level": level} for level in (1, 2, 3))
            return
        for label, group, split in product(EARLIER_LABELS, ("group", False), ("split", False)):
            yield {"data.label": label, "data.group": group, "data.split": split}

    @cached_property
    def _samples(self) -> dict[str, Sample]:
        return {sample.path: sample for sample in self.catalog.samples}

    def read(self, path: str, size: int) -> np.ndarray:
        """Reads an image as the model saw it, apart from the size."""
        if path not in self._samples:
            raise UserError(f"{self.data} lacks some of the run's images, such as {path}.")
        sample, resize = self._samples[path], self.identity["protocol.resize"]
        try:
            return read_square(self.catalog.content(sample), size, resize, self.catalog.settings)
        except Exception as error:
            raise UserError(f"Cannot read {path} in {self.data}: {reason_for(error)}.") from error
