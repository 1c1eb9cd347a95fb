"""Writes a model's folder and rebuilds its parts. It holds no code: only JSON and safetensors."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.numpy import save

from fscil_ray.classifier.first_look import FirstLook
from fscil_ray.classifier.model_facts import (
    BACKBONE,
    CHECKSUM,
    CLASS_LIST,
    EXAMPLES,
    EXTRAS,
    FACTS,
    FIRST_LOOK,
    GRAPH,
    HEAD,
    LOCK,
    UNDO,
    Arrays,
    Facts,
    KnownClass,
    checked_arrays,
    checksum,
    naming_damage,
    read_head,
)
from fscil_ray.classifier.thumbnails import Thumbnails
from fscil_ray.common.files import atomic, write_json
from fscil_ray.common.locations import Location
from fscil_ray.common.locks import lock_at
from fscil_ray.config.schema import MethodSettings
from fscil_ray.errors import UserError
from fscil_ray.methods.first_session import equip
from fscil_ray.methods.heads.prototypes import State
from fscil_ray.methods.method import Method
from fscil_ray.methods.registry import build_methods
from fscil_ray.training.backbones.backbone import EXTRA, Backbone, BackboneSpec
from fscil_ray.training.tensors import blank_weights, prefixed, under


@dataclass(frozen=True)
class Knowledge:
    """All that `add` changes. It is one file, so it changes whole or not at all."""

    classes: list[KnownClass]
    state: State


def write_model(
    folder: Location,
    facts: Facts,
    weights: State,
    graph: bytes | None,
    first_look: FirstLook | None,
    knowledge: Knowledge,
    examples: Thumbnails,
) -> None:
    """Writes a new model with these `weights`. The facts go last, and so mark a whole one."""
    network = {name: weight for name, weight in weights.items() if not name.startswith(EXTRA)}
    for name, tensors in {BACKBONE: network, EXTRAS: under(EXTRA, weights)}.items():
        if tensors:
            _write_arrays(folder / name, _as_arrays(tensors))
    if graph:
        _write_packed_files(folder / GRAPH, {"onnx": graph})
    if first_look:
        _write_arrays(folder / FIRST_LOOK, _as_arrays(vars(first_look)))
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
    with naming_damage(folder / UNDO), safe_open(folder / UNDO, "pt") as file:
        change = file.metadata()["change"]
    _write_knowledge(folder, facts, read_knowledge(folder, UNDO))
    (folder / UNDO).unlink()
    return change


def write_examples(folder: Location, examples: Thumbnails) -> None:
    """Stores the example thumbnails, by their images' digests."""
    _write_packed_files(folder / EXAMPLES, examples)


def _write_packed_files(path: Location, files: Mapping[str, bytes]) -> None:
    _write_arrays(path, {name: np.frombuffer(file, np.uint8) for name, file in files.items()})


def _write_arrays(path: Location, arrays: Arrays) -> None:
    _write(path, save(arrays, {CHECKSUM: str(checksum(arrays))}))


def _as_arrays(tensors: State) -> Arrays:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}


def _as_tensors(arrays: Arrays) -> State:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _write_knowledge(folder: Location, facts: Facts, knowledge: Knowledge) -> None:
    _write(folder / HEAD, _head_bytes(knowledge))
    names = [known.name for known in knowledge.classes]
    write_json(folder / FACTS, facts.model_dump(mode="json") | {"classes": names})


def _head_bytes(knowledge: Knowledge, **notes: str) -> bytes:
    # The checksum is a tensor, since safetensors writes several notes in no fixed order.
    state = _as_arrays(knowledge.state)
    state[CHECKSUM] = np.array(checksum(state))
    return save(state, {"classes": CLASS_LIST.dump_json(knowledge.classes).decode(), **notes})


def _write(path: Location, content: bytes) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # unlike a cache entry, it may be the only copy


def read_knowledge(folder: Path, name: str = HEAD) -> Knowledge:
    """Reads a model's head and classes. Refuses a damaged file by name."""
    classes, state = read_head(folder, name)
    return Knowledge(classes, _as_tensors(state))


def read_first_look(folder: Path) -> FirstLook:
    """Reads the filter of a model that spares views. Refuses a damaged file by name."""
    with naming_damage(folder / FIRST_LOOK):
        return FirstLook(**_as_tensors(checked_arrays(folder / FIRST_LOOK)))


def read_method(facts: Facts) -> Method:
    """Rebuilds the method that a model was made with."""
    settings = {key: value for key, value in facts.method.items() if key != "version"}
    return build_methods(MethodSettings(**settings))[0]


def read_backbone(folder: Path, facts: Facts, method: Method) -> Backbone:
    """Rebuilds a model's network with its weights. Refuses a damaged file by name."""
    network, images = facts.backbone, facts.images
    options: dict[str, Any] = network.options
    spec = BackboneSpec(network.name, images.size, options, network.width, images.mean, images.std)
    if second := facts.second_backbone:
        spec = replace(spec, second=BackboneSpec(image_size=images.size, **second.model_dump()))
    with naming_damage(folder / BACKBONE), torch.random.fork_rng(devices=[]):
        backbone = spec.build(None, torch.device("cpu"))
        equip(method, backbone, facts.base_classes)
        # The file may have blocks after the method's last.
        stored, initial = checked_arrays(folder / BACKBONE), backbone.network.state_dict()
        weights = _as_tensors({name: stored[name] for name in initial})
        if blank := blank_weights(weights, initial):
            raise ValueError(f"'{blank[0]}' holds only zeros")
        extra = _as_tensors(checked_arrays(folder / EXTRAS)) if backbone.extra.state_dict() else {}
        backbone.load_weights(weights | prefixed(EXTRA, extra))
    return backbone.eval().requires_grad_(False)


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    """Holds the model's lock, after any other change. The system frees that of a killed process."""
    if not os.access(folder, os.W_OK):
        raise UserError(f"Cannot change {folder}, which is read-only. Copy it elsewhere first.")
    with lock_at(folder / LOCK):
        yield
