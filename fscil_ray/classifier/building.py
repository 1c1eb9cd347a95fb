"""Turns a trained job into a model's folder, for `fit` and for `run`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace

import torch

from fscil_ray.classifier.assessment import Evaluation, Labelled, assess
from fscil_ray.classifier.calibration import FITTED, Calibration
from fscil_ray.classifier.evidence import Evidence, Pool
from fscil_ray.classifier.first_look import FirstLook
from fscil_ray.classifier.folds import Fold, folds, folds_for_a_head, unit_numbers
from fscil_ray.classifier.model_facts import Facts, Images, KnownClass, Network, SecondNetwork
from fscil_ray.classifier.model_folder import Knowledge, write_model
from fscil_ray.classifier.prediction import Prediction
from fscil_ray.classifier.probability import nearest_probability
from fscil_ray.classifier.thumbnails import EXAMPLES_PER_CLASS, Thumbnails, as_jpeg
from fscil_ray.common.locations import Location
from fscil_ray.common.progress import ProgressBoard
from fscil_ray.config.schema import Reading
from fscil_ray.data.catalog import Sample
from fscil_ray.data.holdout import Holdout, shuffle_key
from fscil_ray.data.images.squares import READER_VERSION
from fscil_ray.data.protocol import Protocol
from fscil_ray.data.split import LabelledImages
from fscil_ray.methods.heads.prototypes import PrototypeHead, State
from fscil_ray.pipeline.base_model import (
    base_weights,
    load_base_model,
    train_base_model,
    trained_extra,
)
from fscil_ray.pipeline.embeddings import compute_embeddings, embed, graph_of, load_embeddings
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.learning import recall
from fscil_ray.pipeline.sessions import Outcome
from fscil_ray.training.hardware import CPU
from fscil_ray.training.worker import Worker

SPARE_CLASSES, SPARE_IMAGES = 20, 8
FIRST_LOOKS, LEAST_FIRST_LOOKS = 64, 40  # images; with fewer, a model looks at all views

Plan = Callable[[Protocol, Holdout], Job]


@dataclass(frozen=True)
class Fitted:
    """A finished head, with what held-out images have shown of it."""

    state: State
    calibration: Calibration
    held_out: Evaluation | None = None
    typicality: dict[str, float] = field(default_factory=dict)  # by digest; the best are examples


def fit_model(job: Job, plan: Plan, device: torch.device, board: ProgressBoard) -> Fitted:
    """Fits and tests the head of a job whose base session has all the classes."""
    images = job.base_images
    embeddings = _embedded(job, images.digests, device, board)
    head = job.method.make_head(trained_extra(job))
    head.add_classes(embeddings, torch.tensor(images.labels))
    if job.recipe is None:
        evidence = cross_validated(job, embeddings)
    else:
        # A network is too sure of the images that it was trained on, so a second one stands in.
        fold, evidence = folds(images)[0], Evidence()
        trial = plan(*_without_held_out(job, fold))
        embeddings = _embedded(trial, images.digests, device, board.within("For the estimate"))
        fold.gather_evidence(job.method.make_head(trained_extra(trial)), embeddings, evidence)
    calibration = evidence.calibration()
    if FITTED not in calibration.scales:
        return Fitted(head.state, calibration)
    held = held_out_images(images, job.split.protocol.classes, evidence, calibration)
    typicality = {
        prediction.digest or "": own_score or 0
        for label, prediction, own_score in held
        if prediction.label == label
    }
    return Fitted(head.state, calibration, assess(held, calibration.scales[FITTED]), typicality)


def held_out_images(
    images: LabelledImages, names: Sequence[str], evidence: Evidence, calibration: Calibration
) -> list[Labelled]:
    """Gives each held-out image with what the model without it predicted."""
    trials, samples = evidence.trials[FITTED], images.samples
    probabilities = nearest_probability(torch.cat(trials.best_scores), calibration.scales[FITTED])
    own_scores, held = torch.cat(trials.own_scores).tolist(), []
    for place, row in enumerate(evidence.rows):
        nearest = names[evidence.predicted[place]]
        score = evidence.scores[FITTED][place]
        prediction = Prediction(
            path=samples[row].path,
            label=nearest if score >= calibration.thresholds[FITTED] else None,
            score=score,
            nearest=[(nearest, score)],
            probability=probabilities[place].item(),
            digest=samples[row].digest,
        )
        held.append(Labelled(samples[row].label, prediction, own_scores[place]))
    return held


def save_runs_model(folder: Location, job: Job, outcome: Outcome) -> None:
    """Saves the model of a run's first draw."""
    state = {name: torch.tensor(array) for name, array in outcome.first_head.items()}
    weights = recall(job, "test", 0)[1] if job.method.learns_in_sessions else {}
    save_draws_model(folder, job, 0, state, weights)


def save_draws_model(folder: Location, job: Job, draw: int, state: State, weights: State) -> None:
    """Saves a draw's last head and any weights of its sessions, calibrated on training images."""
    if job.recipe is None:
        digests = job.base_images.digests
        calibration = cross_validated(job, load_embeddings(job, digests).of(digests)).calibration()
    else:
        head = replace(job.method.make_head({}), state=state)
        calibration = _on_new_classes(job, draw, weights, head)
    # The run's own tables are the measure of its accuracy.
    no_accuracy = {"images": 0, "accuracy": None, "class_mean_accuracy": None}
    fitted = Fitted(state, calibration.model_copy(update=no_accuracy))
    save_model(folder, job, fitted, draw=draw, weights=weights)


def save_model(
    folder: Location,
    job: Job,
    fitted: Fitted,
    fitted_from: str | None = None,
    asked_precision: str | None = None,
    draw: int = 0,
    weights: State | None = None,
) -> None:
    """Writes a job's network and head as a model's folder. `weights` replace its base model's."""
    graph = graph_of(job) if job.number_format == "int8" else None
    first_look = _first_look(job)
    protocol, spec, method = job.split.protocol, job.backbone, job.method
    classes = [
        KnownClass(name=name, added=number >= protocol.base_classes)
        for number, name in enumerate(protocol.classes)
    ]
    for images in job.supports(draw):
        for digest, number in zip(images.digests, images.labels, strict=True):
            classes[number].images.append(digest)
    pack = job.pack
    preparation = Images(
        reader_version=READER_VERSION,
        size=pack.size,
        resize=pack.resize,
        mean=spec.mean,
        std=spec.std,
        reading=Reading(**{"range": "auto"} | pack.reading.changes),
    )
    facts = Facts(
        classes=list(protocol.classes),
        base_classes=protocol.base_classes,
        method={"name": method.name, "version": method.version} | method.model_dump(),
        backbone=Network(name=spec.name, options=spec.options, width=spec.width),
        second_backbone=SecondNetwork(**asdict(spec.second)) if spec.second else None,
        images=preparation,
        has_graph=graph is not None,
        spares_views=first_look is not None,
        earlier_defaults=job.earlier_defaults,
        calibration=fitted.calibration,
        held_out=fitted.held_out,
        fitted_from=fitted_from,
        precisions=sorted({asked_precision or job.precision, job.number_format}),
    )
    examples = _examples(job, classes, fitted.typicality)
    knowledge = Knowledge(classes, fitted.state)
    write_model(folder, facts, weights or base_weights(job), graph, first_look, knowledge, examples)


def _first_look(job: Job) -> FirstLook | None:
    """Fits the filter on a job's embedded base images, if its model is to spare views."""
    digests = sorted(set(job.base_images.digests), key=shuffle_key)
    if (
        not job.takes_shortcuts
        or job.method.view_set == "single"
        or len(digests) < LEAST_FIRST_LOOKS
    ):
        return None
    sample, halved = digests[:FIRST_LOOKS], replace(job, halves_views=True)
    with torch.random.fork_rng(devices=[]):
        embed(halved, sample, CPU)
    embeddings = load_embeddings(job, digests).of(digests)[:, 0]
    first_looks = load_embeddings(halved, sample).of(sample)[:, 0]
    return FirstLook.fitted(embeddings, first_looks - embeddings[:FIRST_LOOKS])


def _examples(job: Job, classes: list[KnownClass], typicality: dict[str, float]) -> Thumbnails:
    """Makes thumbnails of each class's most typical images, so that none is a mislabelled one."""
    read, examples = job.pack.open(job.cache), Thumbnails()
    for known in classes:
        ranked = sorted(known.images, key=lambda digest: -typicality.get(digest, -torch.inf))
        digests = ranked[:EXAMPLES_PER_CLASS]
        examples |= dict(zip(digests, map(as_jpeg, read(digests)), strict=True))
    return examples


def _embedded(
    job: Job, digests: list[str], device: torch.device, board: ProgressBoard
) -> torch.Tensor:
    train_base_model(job, Worker(device), board)
    embed(job, sorted(set(digests)), device, board)
    return load_embeddings(job, digests).of(digests)


def cross_validated(job: Job, embeddings: torch.Tensor) -> Evidence:
    """Tests the head on each fold of the base images, for a network that was not trained."""
    evidence = Evidence()
    for fold in folds_for_a_head(job.base_images):
        fold.gather_evidence(job.method.make_head({}), embeddings, evidence)
    return evidence


def _without_held_out(job: Job, fold: Fold) -> tuple[Protocol, Holdout]:
    protocol, train = job.split.protocol, defaultdict[str, list[Sample]](list)
    classes = tuple(protocol.classes[number] for number in fold.base)
    for sample, is_held in zip(job.base_images.samples, fold.held.tolist(), strict=True):
        train[sample.label] += [] if is_held else [sample]
    return replace(protocol, classes=classes, base_classes=len(classes)), Holdout(dict(train), {})


def _on_new_classes(job: Job, draw: int, weights: State, head: PrototypeHead) -> Calibration:
    """Calibrates with images of the new classes, on which the backbone was never trained."""
    split, pools = job.split, defaultdict(set)
    if job.method.learns_in_sessions:
        used = {sample.picture for images in job.supports(draw) for sample in images.samples}
        for label in split.protocol.classes[split.protocol.base_classes :][:SPARE_CLASSES]:
            spare = {s.digest for s in split.holdout.train[label] if s.picture not in used}
            pools[label].update(sorted(spare, key=shuffle_key)[:SPARE_IMAGES])
    else:
        for images in (images for each in range(job.draws) for images in job.supports(each)[1:]):
            for sample in images.samples:
                pools[sample.label].add(sample.digest)
    if not (digests := sorted(set().union(*pools.values()))):
        return Calibration()
    if job.method.learns_in_sessions:
        with torch.random.fork_rng(devices=[]):
            backbone = load_base_model(job, CPU)
        if weights:
            backbone.load_weights(weights)
        embeddings = compute_embeddings(job, backbone, digests)
    else:
        embeddings = load_embeddings(job, digests)
    head, evidence = head.copy(), Evidence()
    head.keep_classes(range(split.protocol.base_classes))
    new = [sample for label in pools for sample in split.holdout.train[label]]
    unit_of = dict(zip((s.digest for s in new), unit_numbers(new), strict=True))
    strangers = [
        Pool(embeddings.of(pool), torch.tensor([unit_of[digest] for digest in pool]))
        for pool in map(sorted, pools.values())
        if pool
    ]
    evidence.test_new(head, strangers)
    return evidence.calibration()
