"""What a model's folder holds, read and checked without PyTorch, which is slow to import."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, TypeAdapter
from safetensors import SafetensorError, safe_open

from fscil_ray.classifier.assessment import Evaluation
from fscil_ray.classifier.calibration import FITTED, Calibration
from fscil_ray.classifier.thumbnails import Thumbnails
from fscil_ray.common.files import read_json
from fscil_ray.config.schema import Pixels, Reading, Resize
from fscil_ray.errors import UserError, describe

Arrays = dict[str, np.ndarray]

FORMAT_VERSION = 3
FACTS, LOCK, CHECKSUM = "model.json", ".lock", "checksum"
BACKBONE, EXTRAS, HEAD = "backbone.safetensors", "extra.safetensors", "head.safetensors"
EXAMPLES, UNDO = "examples.safetensors", "undo.safetensors"
GRAPH, FIRST_LOOK = "int8.safetensors", "first_look.safetensors"
# Others, such as timm's checkpoint_path, could make a model from a stranger read any file.
NETWORK_OPTIONS = {"img_size", "dynamic_img_size", "dynamic_img_pad"}


class KnownClass(BaseModel):
    name: str
    images: list[str] = []  # their digests
    added: bool = False  # after the base session

    @property
    def shots(self) -> int:
        """How many images it was added from, or FITTED."""
        return len(self.images) if self.added or len(self.images) < 2 else FITTED


class Network(BaseModel):
    name: str
    options: dict[str, int | bool]
    width: int


class SecondNetwork(Network):
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class Images(BaseModel):
    """How a file becomes the network's input."""

    reader_version: int
    size: Pixels
    resize: Resize
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    reading: Reading = Reading(range="bits")  # the rule of a model that stores none


class Facts(BaseModel):
    """The content of model.json."""

    format_version: int = FORMAT_VERSION
    classes: list[str]  # a copy for reading: the head's file has the list that counts
    base_classes: int
    method: dict[str, Any]
    backbone: Network
    second_backbone: SecondNetwork | None = None  # whose weights are among the extras
    images: Images
    has_graph: bool = False  # an 8-bit one, with which it was fitted
    spares_views: bool = False  # whether only images in doubt get all their views
    earlier_defaults: bool = True  # as in a run's manifest
    calibration: Calibration = Calibration()
    held_out: Evaluation | None = None  # of the classes as `fscil fit` left them
    fitted_from: str | None = None  # a digest of the settings and data of `fscil fit`
    precisions: list[str] = []  # the settings of `precision` that describe that fit


CLASS_LIST = TypeAdapter(list[KnownClass])


def read_facts(folder: Path) -> Facts:
    """Reads a model's `model.json`. Refuses a folder that holds no model."""
    if not (folder / FACTS).exists():
        problem = f"has no {FACTS}" if folder.exists() else "does not exist"
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model" / FACTS).exists() else ""
        raise UserError(f"{folder} is not a model's folder: it {problem}.{hint}")
    with naming_damage(folder / FACTS):
        stored = read_json(folder / FACTS)
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a later release. Upgrade fscil-ray.")
        facts = Facts.model_validate(stored)
        for network in filter(None, [facts.backbone, facts.second_backbone]):
            if not network.options.keys() <= NETWORK_OPTIONS or ":" in network.name:
                raise ValueError("its backbone is not a plain timm architecture")
    return facts


def read_head(folder: Path, name: str = HEAD) -> tuple[list[KnownClass], Arrays]:
    """Reads a model's classes and its head's state. Refuses a damaged file by name."""
    with naming_damage(folder / name), safe_open(folder / name, "np") as file:
        state = {key: file.get_tensor(key) for key in file.offset_keys()}
        if CHECKSUM in state:
            _check_content(state, state.pop(CHECKSUM))
        else:
            _check_rows(state)
        return CLASS_LIST.validate_json(file.metadata()["classes"]), state


def read_examples(folder: Path) -> Thumbnails:
    """Reads the example photos. A model works without them."""
    return read_packed_files(folder / EXAMPLES) if (folder / EXAMPLES).exists() else {}


def read_packed_files(path: Path) -> dict[str, bytes]:
    """Reads files that are stored as arrays of bytes."""
    return {name: content.tobytes() for name, content in checked_arrays(path).items()}


def checked_arrays(path: Path) -> Arrays:
    """Reads a safetensors file. Refuses a damaged one by name."""
    with naming_damage(path), safe_open(path, "np") as file:
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        _check_content(arrays, (file.metadata() or {}).get(CHECKSUM))
    return arrays


def checksum(arrays: Mapping[str, np.ndarray]) -> int:
    """Returns a checksum of the arrays' names and values."""
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].ravel().data, zlib.crc32(name.encode(), total))
    return total


def _check_content(arrays: Arrays, expected: Any) -> None:
    """Compares arrays with their checksum, which a model of release 0.2 lacks."""
    if expected is not None and int(expected) != checksum(arrays):
        raise ValueError("its content is not what was written")


def _check_rows(state: Arrays) -> None:
    """Looks for rows of zeros, which a power cut leaves, in a head that has no checksum."""
    for name in state.keys() & {"prototypes", "sums", "whitening", "whitenings"}:
        if not state[name].reshape(len(state[name]), -1).any(1).all():
            raise ValueError(f"a row of '{name}' holds only zeros")


@contextmanager
def naming_damage(file: Path) -> Iterator[None]:
    """Turns whatever goes wrong in reading the file into advice."""
    try:
        yield
    except UserError:
        raise
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise UserError(
            f"Cannot open {file} ({describe(error)}). Copy the model's whole folder again."
        ) from error
