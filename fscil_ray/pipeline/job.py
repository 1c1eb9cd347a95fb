"""A job: one method and seed, with everything needed to train, embed and score it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from fscil_ray.config.schema import Device, Precision
from fscil_ray.config.sources import Settings
from fscil_ray.data.pack import Pack
from fscil_ray.data.split import LabelledImages, Role, Split
from fscil_ray.methods.first_session import first_stage_of, stages_of
from fscil_ray.methods.method import Method
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.backbones.backbone import BackboneSpec
from fscil_ray.training.hardware import Node, NumberFormat, number_format, wants_gpu
from fscil_ray.training.objective import Stage
from fscil_ray.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    method: Method
    backbone: BackboneSpec
    recipe: Recipe | None
    split: Split
    draws: int
    workers: int
    device: Device
    shares_gpu: bool
    precision: Precision
    compile: bool | None
    cuda_graphs: bool | None
    pack: Pack
    whole_pack: Pack | None  # to train on, where `pack` has only the middle of each picture
    cache: Cache
    validates_epochs: bool = False  # whether each epoch's terms include a held-out accuracy
    chosen: Settings = field(default_factory=dict)  # by training images, as they were left open
    earlier_defaults: bool = False  # as its folder has them
    halves_views: bool = False  # whether its embeddings are of the first half of the views
    on_gpu: bool = False  # what `device` comes to on the nodes at hand
    number_format: NumberFormat = "fp32"  # and `precision`
    debugging: bool = False  # its code meets only real tensors, so its memory is not estimated
    cautious: bool = False  # after a failure: it shares no GPU, compiles nothing, records no graph

    def suited_to(self, nodes: Sequence[Node]) -> "Job":
        """Returns this job with `auto` decided for these nodes."""
        on_gpu = self.precision != "int8" and wants_gpu(self.device, nodes)
        chosen = number_format(self.precision, self.device, nodes)
        if self.takes_shortcuts and not on_gpu:
            chosen = "int8"
        if (on_gpu, chosen) == (self.on_gpu, self.number_format):
            return self  # which remembers its key
        return replace(self, on_gpu=on_gpu, number_format=chosen)

    @property
    def takes_shortcuts(self) -> bool:
        """Whether a CPU embeds in 8 bits, and its saved model spares clear images further views."""
        is_allowed = self.precision in ("auto", "int8") and bool(self.backbone.weights)
        return is_allowed and self.method.takes_shortcuts(self.backbone.name)

    @property
    def seed(self) -> int:
        return self.split.seed

    @property
    def label(self) -> str:
        return f"{self.method.name}, seed {self.seed}"

    @property
    def base_images(self) -> LabelledImages:
        return self.split.support(0)

    @property
    def stages(self) -> list[Stage]:
        return stages_of(self.method, self.recipe) if self.recipe else []

    @property
    def steps(self) -> int:
        """Returns the number of steps in the first stage."""
        recipe, images = self.recipe, len(self.base_images.labels)
        return recipe.epochs * recipe.steps_per_epoch(images) if recipe else 0

    @property
    def session_batch_size(self) -> int:
        """The most images in a step of a session, where that has a batch size of its own."""
        images = self.split.protocol.ways * self.split.protocol.shots
        if self.method.replays:
            images = sum(len(support.labels) for support in self.supports(0))
        return self.method.session_step_images(images)

    @property
    def scores_on_gpu(self) -> bool:
        """Whether the head's sessions are worth holding a GPU for."""
        has_stored_answers = self.method.learns_in_sessions
        is_heavy = not has_stored_answers and self.method.make_head({}).heavy
        return is_heavy and self.on_gpu and not self.cautious

    def supports(self, draw: int) -> list[LabelledImages]:
        split, later = self.split, range(1, len(self.split.protocol.sessions))
        if self.method.takes_all_images:
            return [self.base_images, *map(split.all_images, later)]
        return [self.base_images, *(split.support(session, draw) for session in later)]

    def digests(self, role: Role) -> list[str]:
        """Lists each image that the sessions need, in an order that ignores the queries' labels."""
        shots = (images for draw in range(self.draws) for images in self.supports(draw)[1:])
        needed = {digest for images in shots for digest in images.digests}
        return sorted(needed.union(self.base_images.digests, self.split.queries(role).digests))

    @cached_property
    def model_key(self) -> str:
        """Covers all that the base model depends on, and nothing else."""
        method = self.method
        inputs: list[object] = [
            method.name,
            method.version,
            method.model_settings,
            self.backbone.identity,
        ]
        inputs += [self.pack.recipe, self.number_format]
        if self.recipe or not self.backbone.weights:
            inputs.append(self.seed)
        if self.recipe:
            # Batch norm sees one worker's share, so the count of workers changes the weights.
            images = self.base_images
            inputs += [asdict(self.recipe), self.workers, images.digests, images.labels]
            if self.validates_epochs:  # those accuracies are stored with the model
                inputs += [self.split.queries("validation").digests, method.model_dump()]
        return key_of(*inputs)

    @property
    def first_stage(self) -> "Job | None":
        """The job whose base model, if it is in the cache, spares this one its first stage."""
        method = first_stage_of(self.method)
        return replace(self, method=method) if method and self.recipe else None

    @property
    def embedding_key(self) -> str:
        part = ["first half"] if self.halves_views else []
        return key_of(self.model_key, self.method.view_set, self.method.head, *part)

    @property
    def model_name(self) -> str:
        return f"models/{self.model_key}.safetensors"

    @property
    def needs_training(self) -> bool:
        return self.recipe is not None and not self.cache.has(self.model_name)
