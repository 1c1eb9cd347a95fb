"""The validation images that rank a sweep's trials, taken from the training side."""

import math
from dataclasses import replace

from fscil_ray.common.messages import first_few
from fscil_ray.config.schema import Config, ProtocolSettings
from fscil_ray.data.holdout import Holdout, reserve_validation
from fscil_ray.data.protocol import Protocol
from fscil_ray.errors import UserError
from fscil_ray.pipeline.planner import Planner


def mock_protocol(protocol: Protocol, classes: int) -> Protocol:
    """Returns a protocol in which some base classes stand in for new ones.

    For strict selection: the first `classes` alone, with the real protocol's share as base.
    """
    if classes < 3:
        raise UserError(
            f"Strict selection holds base classes out as mock sessions, and needs 3; a trial has "
            f"{classes}. Raise protocol.base_classes, or leave out 'selection: strict'."
        )
    base = round(classes * protocol.base_classes / len(protocol.classes))
    kept = protocol.classes[:classes]
    return replace(protocol, classes=kept, base_classes=min(max(2, base), classes - 1))


def protocol_of_run(planner: Planner, config: Config) -> tuple[Protocol, Holdout]:
    """Plans a run's protocol. It reserves validation images only for `validation_curve`."""
    protocol, holdout = planner.protocol(config.protocol)
    if config.validation_curve:
        holdout = with_validation(holdout, protocol, config.protocol)
    return protocol, holdout


def with_validation(holdout: Holdout, protocol: Protocol, settings: ProtocolSettings) -> Holdout:
    """Sets validation images aside from each class's training images.

    `protocol` is the most demanding of the sweep. The notes say what validation cost.
    """
    base = protocol.classes[: protocol.base_classes]
    wanted = {}
    for label in protocol.classes:
        size = len(holdout.train[label])
        share = math.ceil(size * settings.validation_fraction - 1e-9)
        spare = size - protocol.base_samples
        if label in base and 2 * spare >= share:  # a smaller share keeps the base set whole
            share = min(share, spare)
        wanted[label] = max(0, min(share, size - protocol.shots))
    reserved = reserve_validation(holdout, wanted, settings.seed)
    # A group may be larger than the share, and so eat into the shots.
    if starved := [c for c in wanted if wanted[c] and len(reserved.train[c]) < protocol.shots]:
        reserved = reserve_validation(holdout, wanted | dict.fromkeys(starved, 0), settings.seed)

    unscored = [label for label in protocol.classes if not reserved.validation[label]]
    if len(unscored) == len(protocol.classes):
        raise UserError(
            "No class has a training image to spare for validation, so trials cannot be ranked. "
            f"Add images, or lower protocol.shots from {protocol.shots}."
        )
    notes = list(holdout.notes)
    if short := [label for label in base if len(reserved.train[label]) < protocol.base_samples]:
        counts = [f"{label} ({len(reserved.train[label])})" for label in short]
        notes.append(
            f"To spare validation images, trials train on fewer than {protocol.base_samples} "
            f"images of these base classes: {first_few(counts)}."
        )
    if unscored:
        notes.append(f"Left out of validation, with no image to spare: {first_few(unscored)}.")
    return replace(reserved, notes=tuple(notes))
