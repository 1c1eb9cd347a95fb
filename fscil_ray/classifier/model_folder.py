"""A model's folder: JSON and safetensors, so that opening one runs no code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, TypeAdapter
from safetensors import SafetensorError, safe_open

from fscil_ray.classifier.assessment import Evaluation
from fscil_ray.classifier.calibration import Calibration
from fscil_ray.classifier.thumbnails import Thumbnails
from fscil_ray.common.files import atomic, read_json, write_json
from fscil_ray.common.locations import Location
from fscil_ray.common.locks import lock_at
from fscil_ray.config.schema import MethodSettings, Pixels, Reading, Resize
from fscil_ray.errors import UserError, describe
from fscil_ray.methods.first_session import equip
from fscil_ray.methods.heads.prototypes import State
from fscil_ray.methods.method import Method
from fscil_ray.methods.registry import build_methods
from fscil_ray.storage.out_folder import FORMAT_VERSIONS
from fscil_ray.training.backbones.backbone import EXTRA, Backbone, BackboneSpec
from fscil_ray.training.tensors import blank_weights, checksum, prefixed, tensor_bytes

FACTS, LOCK, CHECKSUM = "model.json", ".lock", "checksum"
BACKBONE, EXTRAS, HEAD = "backbone.safetensors", "extra.safetensors", "head.safetensors"
EXAMPLES, UNDO = "examples.safetensors", "undo.safetensors"
# Others, such as timm's checkpoint_path, could make a model from a stranger read any file.
NETWORK_OPTIONS = {"img_size", "dynamic_img_size", "dynamic_img_pad"}


class KnownClass(BaseModel):
    name: str
    images: list[str] = []  # their digests
    added: bool = False  # after the base session


class Network(BaseModel):
    name: str
    options: dict[str, int | bool]
    width: int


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

    format_version: int = FORMAT_VERSIONS["model"]
    classes: list[str]  # a copy for reading: the head's file has the list that counts
    base_classes: int
    method: dict[str, Any]
    backbone: Network
    images: Images
    calibration: Calibration = Calibration()
    held_out: Evaluation | None = None  # of the classes as `fscil fit` left them
    fitted_from: str | None = None  # a digest of the settings and data of `fscil fit`
    precisions: list[str] = []  # the settings of `precision` that describe that fit


@dataclass(frozen=True)
class Knowledge:
    """All that `add` changes. It is one file, so it changes whole or not at all."""

    classes: list[KnownClass]
    state: State


CLASS_LIST = TypeAdapter(list[KnownClass])


def write_model(
    folder: Location, facts: Facts, backbone: Backbone, knowledge: Knowledge, examples: Thumbnails
) -> None:
    """Writes a new model. The facts go last, and so mark a whole one."""
    parts = {BACKBONE: backbone.network.state_dict(), EXTRAS: backbone.extra.state_dict()}
    for name, tensors in parts.items():
        if tensors:
            _write(folder / name, tensor_bytes(tensors, checksum=str(checksum(tensors))))
    write_examples(folder, examples)
    _write_knowledge(folder, facts, knowledge)


def write_change(folder: Path, facts: Facts, knowledge: Knowledge, change: str) -> None:
    """Replaces what the model knows, and keeps what it knew for `undo_change`."""
    before = read_knowledge(folder)
    _write(folder / UNDO, _head_bytes(before, change=change))
    _write_knowledge(folder, facts, knowledge)


def undo_change(folder: Path, facts: Facts) -> str:
    """Puts back what the model knew before its last change, and returns what that change was."""
    if not (folder / UNDO).exists():
        raise UserError(f"{folder} has no change to undo. Only the last one can be undone.")
    with _naming_damage(folder / UNDO), safe_open(folder / UNDO, "pt") as file:
        change = file.metadata()["change"]
    _write_knowledge(folder, facts, read_knowledge(folder, UNDO))
    (folder / UNDO).unlink()
    return change


def write_examples(folder: Location, examples: Thumbnails) -> None:
    """Stores the example thumbnails, by their images' digests."""
    files = {
        digest: torch.frombuffer(bytearray(jpeg), dtype=torch.uint8)
        for digest, jpeg in examples.items()
    }
    _write(folder / EXAMPLES, tensor_bytes(files, checksum=str(checksum(files))))


def read_examples(folder: Path) -> Thumbnails:
    """Reads the example photos. A model works without them."""
    if not (folder / EXAMPLES).exists():
        return {}
    files = _checked_tensors(folder / EXAMPLES)
    return {digest: jpeg.numpy().tobytes() for digest, jpeg in files.items()}


def _write_knowledge(folder: Location, facts: Facts, knowledge: Knowledge) -> None:
    _write(folder / HEAD, _head_bytes(knowledge))
    names = [known.name for known in knowledge.classes]
    write_json(folder / FACTS, facts.model_dump(mode="json") | {"classes": names})


def _head_bytes(knowledge: Knowledge, **notes: str) -> bytes:
    # The checksum is a tensor, since safetensors writes several notes in no fixed order.
    sealed = knowledge.state | {CHECKSUM: torch.tensor(checksum(knowledge.state))}
    return tensor_bytes(sealed, classes=CLASS_LIST.dump_json(knowledge.classes).decode(), **notes)


def _write(path: Location, content: bytes) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # unlike a cache entry, it may be the only copy


def read_facts(folder: Path) -> Facts:
    """Reads a model's `model.json`. Refuses a folder that holds no model."""
    if not (folder / FACTS).exists():
        problem = f"has no {FACTS}" if folder.exists() else "does not exist"
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model" / FACTS).exists() else ""
        raise UserError(f"{folder} is not a model's folder: it {problem}.{hint}")
    with _naming_damage(folder / FACTS):
        stored = read_json(folder / FACTS)
        if stored["format_version"] > FORMAT_VERSIONS["model"]:
            raise UserError(f"{folder} was written by a later release. Upgrade fscil-ray.")
        facts = Facts.model_validate(stored)
        if not facts.backbone.options.keys() <= NETWORK_OPTIONS or ":" in facts.backbone.name:
            raise ValueError("its backbone is not a plain timm architecture")
    return facts


def read_knowledge(folder: Path, name: str = HEAD) -> Knowledge:
    """Reads a model's head and classes. Refuses a damaged file by name."""
    with _naming_damage(folder / name), safe_open(folder / name, "pt") as file:
        state = {key: file.get_tensor(key) for key in file.offset_keys()}
        if CHECKSUM in state:
            _check_content(state, state.pop(CHECKSUM))
        else:
            _check_rows(state)
        return Knowledge(CLASS_LIST.validate_json(file.metadata()["classes"]), state)


def read_method(facts: Facts) -> Method:
    """Rebuilds the method that a model was made with."""
    settings = {key: value for key, value in facts.method.items() if key != "version"}
    return build_methods(MethodSettings(**settings))[0]


def read_backbone(folder: Path, facts: Facts, method: Method) -> Backbone:
    """Rebuilds a model's network with its weights. Refuses a damaged file by name."""
    network, images = facts.backbone, facts.images
    options: dict[str, Any] = network.options
    spec = BackboneSpec(network.name, images.size, options, network.width, images.mean, images.std)
    with _naming_damage(folder / BACKBONE), torch.random.fork_rng(devices=[]):
        backbone = spec.build(None, torch.device("cpu"))
        equip(method, backbone, facts.base_classes)
        weights = _checked_tensors(folder / BACKBONE)
        if blank := blank_weights(weights, backbone.network.state_dict()):
            raise ValueError(f"'{blank[0]}' holds only zeros")
        extra = _checked_tensors(folder / EXTRAS) if backbone.extra.state_dict() else {}
        backbone.load_weights(weights | prefixed(EXTRA, extra))
    return backbone.eval().requires_grad_(False)


def _checked_tensors(path: Path) -> State:
    with _naming_damage(path), safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        _check_content(tensors, (file.metadata() or {}).get(CHECKSUM))
    return tensors


def _check_content(tensors: State, expected: Any) -> None:
    """Compares tensors with their checksum, which a model of release 0.2 lacks."""
    if expected is not None and int(expected) != checksum(tensors):
        raise ValueError("its content is not what was written")


def _check_rows(state: State) -> None:
    """Looks for rows of zeros, which a power cut leaves, in a head that has no checksum."""
    for name in state.keys() & {"prototypes", "sums", "whitening", "whitenings"}:
        if not state[name].flatten(1).any(1).all():
            raise ValueError(f"a row of '{name}' holds only zeros")


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    """Holds the model's lock, after any other change. The system frees that of a killed process."""
    if not os.access(folder, os.W_OK):
        raise UserError(f"Cannot change {folder}, which is read-only. Copy it elsewhere first.")
    with lock_at(folder / LOCK):
        yield


@contextmanager
def _naming_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise UserError(
            f"Cannot open {file} ({describe(error)}). Copy the model's whole folder again."
        ) from error
