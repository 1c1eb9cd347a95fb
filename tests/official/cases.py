"""What each method computes from fixed weights and inputs. numbers.yaml has the answers."""

from dataclasses import dataclass, field, replace

import torch
from torch.nn.functional import normalize

from fscil_ray.methods.registry import METHODS
from tests.helpers import batch_of, circumstances
from tests.official.fixtures import (
    CLASSES,
    LABELS,
    WIDTH,
    backbone_for,
    noise,
    pictures,
    scale_of,
    sessions,
    task,
    with_fixed_weights,
)


@dataclass
class Case:
    """One step of an objective, and what came of it."""

    objective: object = None
    views: dict = field(default_factory=dict)
    initial: dict = field(default_factory=dict)  # the scales of its weights before training
    found: dict = field(default_factory=dict)

    def step(self, batch, **watched):
        """Records the loss, and the gradients of the first convolution and of `watched`."""
        loss = self.objective.losses(self.views, batch)["loss"]
        watched["stem"] = next(self.objective.backbone.network.parameters())
        gradients = torch.autograd.grad(loss, list(watched.values()))
        self.found |= {f"gradient of {n}": g for n, g in zip(watched, gradients, strict=True)}
        self.found["loss"] = loss
        return self

    def score(self, head, *shape):
        """Records the head's scores after a base and a later session."""
        base, later, queries = sessions(*shape or (1, WIDTH))
        head.add_classes(*base)
        head.add_classes(*later)
        self.found["scores"] = head(queries)
        return self


def method_of(name, **settings):
    return METHODS[name](**settings).adapted(circumstances(base_classes=CLASSES, new_classes=40))


def objective_of(method, stage=-1, **network):
    return method.stages(task().recipe)[stage].objective(backbone_for(method, **network), task())


def plain_case(objective, **initial_weights):
    initial = {name: scale_of(weight) for name, weight in initial_weights.items()}
    return Case(with_fixed_weights(objective), {"plain": pictures("plain", 8)}, initial)


def plain_batch(labels=LABELS):
    return batch_of(pictures("plain", len(labels)), labels)


def head_of(case, method):
    return method.make_head(case.objective.backbone.extra.state_dict())


def network_scales(network, name):
    weights = list(network.parameters())
    kernels = [weight for weight in weights if weight.ndim == 4]
    return {
        f"{name}'s first kernel": scale_of(kernels[0]),
        f"{name}'s last kernel": scale_of(kernels[-1]),
        f"{name}'s gains and biases": scale_of(*(w for w in weights if w.ndim == 1)),
    }


def cosine():
    objective = objective_of(method := method_of("cosine"))
    initial = network_scales(objective.backbone, "ResNet-20")
    initial |= network_scales(backbone_for(method, "resnet18", 512), "ResNet-18")
    case = plain_case(objective, rows=objective.classifier.weight)
    case.initial |= initial
    return case.step(plain_batch(), rows=objective.classifier.weight).score(method.make_head({}))


def teen():
    objective = objective_of(method := method_of("teen"))
    case = plain_case(objective, rows=objective.classifier.weight)
    return case.step(plain_batch(), rows=objective.classifier.weight).score(method.make_head({}))


def savc():
    """With one local crop, as the official code gives further ones another transform's label."""
    method = method_of("savc", local_crops=1, projection_width=32, queue_size=32, key_momentum=0.9)
    objective = objective_of(method)
    rows, projector = objective.classifier.weight, objective.moco.query_encoder.projector
    case = plain_case(objective, rows=rows, projector=projector[-1].weight)
    case.views |= {name: pictures(name, 8, 1) for name in ("query", "key")}
    case.views["local"] = pictures("local", 8, 1, side=10)
    objective.moco.queue.copy_(normalize(noise("queue", 32, 32)))
    objective.moco.queue_labels.copy_(torch.arange(32) % (2 * CLASSES))
    case.step(plain_batch(), rows=rows, projector=projector[-1].weight)
    return case.score(method.make_head({}), 2, WIDTH)


def fact():
    """Every virtual class is allowed, as the official mask gives the others a logit of 0."""
    objective = objective_of(method_of("fact", virtual_weight=0.5))
    case = plain_case(objective, rows=objective.backbone.extra.reserved)
    objective.first_virtual.copy_(noise("first virtual", 40, WIDTH))
    objective.allowed.fill_(True)
    objective.shares.fill_(0.3)
    return case.step(plain_batch(), rows=objective.backbone.extra.reserved)


def adapter_case(objective):
    adapter = objective.backbone.extra.adapter
    case = plain_case(objective, **{name: adapter[name] for name in ("query", "out", "bias")})
    objective.eval()
    return case, {name: adapter[name] for name in ("key", "gain")}


def cec():
    method = method_of("cec", episode_classes=4, episode_images=2)
    case, watched = adapter_case(objective_of(method))
    case.views["turned"] = case.views["plain"].rot90(2, (-2, -1))
    return case.step(plain_batch(), **watched).score(head_of(case, method))


def limit(**settings):
    method = method_of("limit", fake_classes=2, fake_tasks=3, **settings)
    case, watched = adapter_case(objective_of(method))
    case.views["shots"] = pictures("shots", 2)
    batch = replace(plain_batch(), companion=batch_of(case.views["shots"], torch.tensor([4, 1])))
    case.step(batch, rows=case.objective.classifier.weight, **watched)
    return case if settings else case.score(head_of(case, method))


CASES = {
    "cosine": cosine,
    "teen": teen,
    "savc": savc,
    "fact": fact,
    "cec": cec,
    "limit": limit,
    "limit with products": lambda: limit(product_scale=2),
}
