"""A whole model as one ONNX file: uint8 squares in, scores, a label and its probability out."""

import json

import torch
from torch import Tensor, nn

from fscil_ray.classifier.answering import Answerer
from fscil_ray.classifier.model_facts import Facts
from fscil_ray.classifier.probability import nearest_probability
from fscil_ray.classifier.steps import preparing_steps
from fscil_ray.errors import JobError, describe
from fscil_ray.methods.method import Method
from fscil_ray.training.backbones.backbone import Backbone, to_unit_range
from fscil_ray.training.backbones.onnx_export import as_onnx

NO_CLASS = -1


class _WholeModel(nn.Module):
    def __init__(self, method: Method, backbone: Backbone, answerer: Answerer) -> None:
        super().__init__()
        self.method, self.backbone, self.head = method, backbone, answerer.head
        self.threshold = -torch.inf if answerer.threshold is None else answerer.threshold
        self.scale = answerer.scale

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        scores = self.head(self.method.embed(self.backbone, to_unit_range(images.float())))
        label = torch.where(scores.amax(1) >= self.threshold, scores.argmax(1), NO_CLASS)
        if self.scale is None:
            return scores, label
        return scores, label, nearest_probability(scores, self.scale)


def export_onnx(method: Method, backbone: Backbone, answerer: Answerer, facts: Facts) -> bytes:
    """Returns the file's content. A model without probabilities has no output for them."""
    rule, whole = facts.images, _WholeModel(method, backbone, answerer)
    outputs = ["scores", "label"] if answerer.scale is None else ["scores", "label", "probability"]
    images = torch.zeros(2, rule.size, rule.size, 3, dtype=torch.uint8)
    try:
        any_count = ({0: torch.export.Dim.DYNAMIC},)
        program = as_onnx(whole, images, output_names=outputs, dynamic_shapes=any_count)
    except torch.onnx.OnnxExporterError as error:
        cause = describe(error.__cause__ or error)
        raise JobError(
            f"ONNX cannot hold {method.name} on {facts.backbone.name} ({cause})."
        ) from error
    preprocessing = {
        "input": "uint8 RGB, (images, size, size, 3); the graph scales and normalises",
        "size": rule.size,
        "resize": rule.resize,
        **rule.reading.model_dump(mode="json"),
        "steps": preparing_steps(rule.resize, rule.reading),
    }
    notes = {
        "labels": answerer.names,
        "threshold": answerer.threshold,
        "preprocessing": preprocessing,
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in notes.items()})
    return program.model_proto.SerializeToString()
