"""A whole model as one ONNX file: uint8 squares in, scores and a label out."""

import json
import logging
import warnings

import torch
from torch import Tensor, nn

from fscil_ray.backbones.backbone import Backbone, to_unit_range
from fscil_ray.classifier.folder import Facts
from fscil_ray.classifier.steps import preparing_steps
from fscil_ray.errors import JobError, describe
from fscil_ray.heads.prototypes import PrototypeHead
from fscil_ray.methods.method import Method

NO_CLASS = -1


class _Whole(nn.Module):
    def __init__(
        self, method: Method, backbone: Backbone, head: PrototypeHead, least: float
    ) -> None:
        super().__init__()
        self.method, self.backbone, self.head, self.least = method, backbone, head, least

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.head(self.method.embed(self.backbone, to_unit_range(images.float())))
        return scores, torch.where(scores.amax(1) >= self.least, scores.argmax(1), NO_CLASS)


def export_onnx(
    method: Method,
    backbone: Backbone,
    head: PrototypeHead,
    labels: list[str],
    threshold: float | None,
    facts: Facts,
) -> bytes:
    rule = facts.images
    whole = _Whole(method, backbone, head, -torch.inf if threshold is None else threshold).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole,
                (torch.zeros(2, rule.size, rule.size, 3, dtype=torch.uint8),),
                input_names=["images"],
                output_names=["scores", "label"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = describe(error.__cause__ or error)
        raise JobError(
            f"ONNX cannot hold {method.name} on {facts.backbone.name} ({cause})."
        ) from error
    assert program is not None
    preprocessing = {
        "input": "uint8 RGB, (images, size, size, 3); the graph scales and normalises",
        "size": rule.size,
        "resize": rule.resize,
        **rule.reading.model_dump(mode="json"),
        "steps": preparing_steps(rule.resize, rule.reading),
    }
    notes = {"labels": labels, "threshold": threshold, "preprocessing": preprocessing}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in notes.items()})
    for node in program.model.graph.all_nodes():  # their stack traces hold the user's paths
        node.metadata_props.clear()
    return program.model_proto.SerializeToString()
