"""An example of a user's method: `cosine`, with each feature also pulled to its class's row."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cosine_similarity

from fscil_ray.extending import Cosine, CosineObjective, PrototypeHead, register, with_losses


@register
class Centre(Cosine):
    name = "centre"
    citation = "docs/centre.py"

    pull: float = 0.5  # becomes the setting method.pull

    def objective(self, backbone, task):
        return CentreObjective(backbone, self, task.classes)

    def own_head(self):
        return CentredHead()


class CentreObjective(CosineObjective):
    def classify(self, features, labels):
        distance = 1 - cosine_similarity(features, self.classifier.weight[labels]).mean()
        return with_losses(super().classify(features, labels), pull=(self.method.pull, distance))


@dataclass
class CentredHead(PrototypeHead):
    """Compares images after taking away the mean of the base session."""

    def learn(self, embeddings: Tensor, labels: Tensor):
        if not self.classes:
            self.state["centre"] = embeddings.mean(0)
        return super().learn(embeddings, labels)

    def project(self, embeddings: Tensor) -> Tensor:
        return embeddings - self.state["centre"]
