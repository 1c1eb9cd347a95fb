"""What each method computes from fixed weights and inputs. numbers.yaml has the answers."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.nn.functional import normalize

from fscil_ray.methods.bidist import BidistHead, BidistSessionObjective
from fscil_ray.methods.exemplars import herd
from fscil_ray.methods.first_session import adapter_objective
from fscil_ray.methods.heads.prototypes import class_means
from fscil_ray.methods.icarl import IcarlObjective
from fscil_ray.methods.lucir import LucirObjective
from fscil_ray.methods.orco import OrcoObjective, assign
from fscil_ray.methods.registry import METHODS
from tests.helpers import batch_of, circumstances
from tests.official.fixtures import (
    CLASSES,
    LABELS,
    SHOTS,
    WIDTH,
    backbone_for,
    noise,
    pictures,
    scale_of,
    sessions,
    task,
    vit_for,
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
        """Records the loss, and the gradients of `watched` and of the first layer that trains."""
        loss = self.objective.losses(self.views, batch)["loss"]
        if "last stage" not in watched:
            weights = self.objective.backbone.parameters()
            watched["stem"] = next(weight for weight in weights if weight.requires_grad)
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
    kernels = [weight for weight in weights if weight.ndim == 4 and weight.shape[-1] > 1]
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


def closer():
    """Our loss is the official one plus `closeness_weight`, as it counts 1 less the cosine."""
    objective = objective_of(method := method_of("closer"))
    case = plain_case(objective, rows=objective.classifier.weight)
    case.views = {"crops": pictures("crops", 8, 3)}
    case.step(plain_batch(), rows=objective.classifier.weight)
    case.found["loss"] -= method.closeness_weight
    return case


def comp(**settings):
    method = method_of("comp", primitives_weight=0.5, reuse_weight=1, reuse_sharpness=4, **settings)
    extra = (objective := objective_of(method)).backbone.extra
    case = plain_case(objective, rows=extra.rows.weight, primitives=extra.primitives)
    case.step(plain_batch(), rows=extra.rows.weight, primitives=extra.primitives)
    # Rows and primitives near the base classes' means, as the head would replace poorer ones.
    means = class_means(*sessions(*extra.primitives.shape[1:])[0])
    learned = {"rows.weight": 2 * means.mean(1), "primitives": means.square()}
    return case.score(method.make_head(extra.state_dict() | learned), *means.shape[1:])


def adbs():
    method = method_of("adbs", boundary_weight=1, factor_steps=6, factor_lr=0.1)
    objective = objective_of(method)
    watched = {"rows": objective.classifier.weight, "factors": objective.backbone.extra.factors}
    case = plain_case(objective, **watched)
    return case.step(plain_batch(), **watched).score(head_of(case, method))


def pfr(band_share):
    """With one class in a set, as the official code gives a larger set the wrong classes' mean."""
    objective = objective_of(method_of("pfr", sets=3, set_classes=1, band_share=band_share))
    case = plain_case(objective, rows=objective.classifier.weight)
    whole = pictures("a", 15)
    low = whole @ objective.low_pass
    case.views |= {"whole": whole, "low": low, "high": whole - low}
    return case.step(replace(plain_batch(), companion=batch_of(whole)))


def wang2024():
    objective = objective_of(method := method_of("wang2024"))
    case = plain_case(objective, rows=objective.classifier.weight)
    watched = {"rows": objective.classifier.weight, "gain": objective.backbone.extra.norm.weight}
    return case.step(plain_batch(), **watched).score(method.make_head({}))


def cfscil():
    """An episode of 2 classes with 2 shots and 2 queries, and two sessions in mode 3."""
    method = method_of("cfscil", episode_classes=2, episode_images=4)
    objective = objective_of(method, name="resnet12", width=640)
    projection = objective.backbone.extra.projection
    initial = network_scales(objective.backbone.network, "ResNet-12")
    case = plain_case(objective, projection=projection.weight)
    case.initial |= initial
    case.step(plain_batch(), projection=projection.weight)
    return case.score(head_of(case, method), 1, 640)


def lucir():
    backbone = backbone_for(method := method_of("lucir"))
    old, new = noise("old rows", 4, WIDTH), torch.empty(2, WIDTH)
    case = plain_case(LucirObjective(backbone, method, old, new))
    return case.step(plain_batch(), rows=case.objective.classifier.weight)


def icarl():
    backbone = backbone_for(method := method_of("icarl"))
    case = plain_case(IcarlObjective(backbone, method, noise("old rows", 4, WIDTH) / 8, CLASSES))
    case.found["herding"] = herd(noise("herded", 30, WIDTH).abs(), 10)
    return case.step(plain_batch(), rows=case.objective.classifier.weight)


def bidist():
    """A step of session 2: 3 base classes, 1 of session 1, and 6 images of 2 new ones."""
    backbone = backbone_for(method := method_of("bidist"))
    rows = normalize(noise("rows", CLASSES, 2, WIDTH), dim=-1)
    state = {"prototypes": rows, "base": 3, "exemplars": None}
    session = SimpleNamespace(
        number=2, backbone=backbone, head=BidistHead(state), classes=CLASSES, pixels=lambda _: None
    )
    objective = BidistSessionObjective(session, method).eval()
    base_rows = method.objective(backbone, task()).classifier.weight
    watched = {"gate": objective.gate["gate_in"], "trust": objective.trust[0].weight}
    case = plain_case(objective, rows=base_rows, **watched)
    labels = torch.tensor([2, 0, 3, 3, 4, 5, 4, 5, 5, 4])
    case.views = {"plain": pictures("replayed and new", 10), "labels": labels}
    watched["last stage"] = backbone.last_stage_weights()[0]
    return case.step(plain_batch(labels[4:]), rows=objective.classifier.weight, **watched)


def ranpac(**settings):
    """At a ridge of 100. The official code chooses one in each session, and we in the first."""
    with patch("fscil_ray.methods.ranpac._best_ridge", return_value=torch.tensor(100.0)):
        return Case().score(method_of("ranpac", projections=40, **settings).make_head({}))


def adapters():
    """Without dropout."""
    objective = adapter_objective(vit_for(method_of("ranpac", adapter=8)), task()).eval()
    last, rows = objective.backbone.network.blocks[-1], objective.classifier.weight
    watched = {"rows": rows, "factor": objective.factor, "up": last.up.weight}
    return plain_case(objective, down=last.down.weight, **watched).step(plain_batch(), **watched)


def fecam():
    """The official code shrinks twice by 1, which is once by 3."""
    return Case().score(method_of("fecam", shrinkage=3).make_head({}))


def calibrated_fecam():
    return Case().score(method_of("fecam", calibration=True).make_head({}))


def ncfscil(**settings):
    """A session of 8 steps on its whole memory, after another."""
    method = method_of("ncfscil", neck_steps=8, **settings)
    objective = objective_of(method)
    neck, targets = objective.backbone.extra.neck, objective.backbone.extra.targets
    case = plain_case(objective, hidden=neck.second.weight, shortcut=neck.shortcut.weight)
    case.found["angles"] = targets @ targets.T
    targets.copy_(normalize(noise("targets", *targets.shape)))
    case.views |= {"partners": LABELS.roll(1), "share": torch.tensor(0.3)}
    case.step(plain_batch(), hidden=neck.second.weight)
    head, (base, (shots, labels), queries) = head_of(case, method), sessions(1, WIDTH)
    for session in (base, *zip(shots.split(SHOTS), labels.split(SHOTS), strict=True)):
        head.add_classes(*session)
    case.found["scores"] = head(queries)
    return case


def orco(stage=-1, base=CLASSES):
    """With `base` under CLASSES, it is a step of a later session."""
    method = method_of("orco", target_count=46, projection_width=32, pretraining=stage == 0)
    objective = objective_of(method, stage)
    if base < CLASSES:
        objective = OrcoObjective(objective.backbone, method, base, CLASSES)
    projector, targets = objective.backbone.extra.projector, objective.backbone.extra.targets
    case = plain_case(objective, projector=projector[-1].weight)
    targets.copy_(normalize(noise("targets", *targets.shape)))
    assign(targets, noise("means", CLASSES, 32))
    chosen = base + torch.arange(8) % 5
    perturbed = normalize(targets[chosen, None] + 0.1 * noise("shifts", 8, 2, 32), dim=-1)
    case.views = {"pairs": pictures("pairs", 8, 2), "perturbed": perturbed, "chosen": chosen}
    objective.eval()
    case.step(plain_batch(), projector=projector[-1].weight)
    if base < CLASSES:
        del case.found["gradient of stem"]  # which a session leaves alone
    return case


def asp():
    """An epoch's start, a step with one noise for an anchor's passes, and the features after a
    session. The mean prompt has settled beforehand, so that its order with the anchors is moot.
    """
    backbone = vit_for(method := method_of("asp", divergence_weight=0.01, prompt_momentum=0.5))
    images, labels = pictures("base", 4 * CLASSES), torch.arange(4 * CLASSES) // 4
    readers = {"over_images": lambda f: (f(images), labels), "pixels": images.__getitem__}
    objective, prompts = (
        method.objective(backbone, replace(task(), **readers)),
        backbone.extra.prompts,
    )
    watched = {"fixed": prompts.fixed, "rows": objective.classifier.weight}
    watched |= {"mean": prompts.mean[1].weight, "deviation": prompts.deviation[0].weight}
    case = plain_case(objective, factor=objective.factor, **watched)
    with torch.no_grad():
        objective.begin_epoch()
        objective.begin_epoch()
    own, of_anchors = (noise(n, size, *prompts.usual.shape) for n, size in (("own", 8), ("its", 6)))
    case.views["noise"] = 50 * torch.stack([own, of_anchors[LABELS]], 1)
    case.views["anchors"] = objective.anchors[LABELS]
    case.step(plain_batch(), **watched)
    del case.found["gradient of stem"]  # the same as that of the fixed prompts
    shots = {"own": torch.arange(3), "pixels": pictures("shots", 3).__getitem__}
    method.learn(SimpleNamespace(backbone=backbone, add_prototypes=lambda: None, **shots))
    case.found["features"] = method.features(backbone, pictures("queries", 5))
    return case


CASES = {
    "cosine": cosine,
    "teen": teen,
    "savc": savc,
    "fact": fact,
    "cec": cec,
    "limit": limit,
    "limit with products": lambda: limit(product_scale=2),
    "closer": closer,
    "comp": comp,
    "comp with distances": lambda: comp(row_logits="distance", scale=1, map_power=0.8),
    "adbs": adbs,
    "pfr": lambda: pfr(band_share=0.3),
    "pfr with bands alone": lambda: pfr(band_share=1),
    "wang2024": wang2024,
    "cfscil": cfscil,
    "lucir": lucir,
    "icarl": icarl,
    "bidist": bidist,
    "ranpac": ranpac,
    "ranpac with adapters": adapters,
    "ranpac with calibration": lambda: ranpac(calibration=True),
    "fecam": fecam,
    "fecam with calibration": calibrated_fecam,
    "ncfscil": ncfscil,
    "ncfscil as on CIFAR-100": lambda: ncfscil(mixing=True, balanced_memory=True),
    "orco": orco,
    "orco in pretraining": lambda: orco(stage=0),
    "orco in a session": lambda: orco(base=4),
    "asp": asp,
}
