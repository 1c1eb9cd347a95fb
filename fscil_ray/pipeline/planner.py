"""Turns a config into jobs. It checks the settings against the data before Ray starts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import torch

from fscil_ray.common.progress import SILENT, ProgressBoard
from fscil_ray.config.schema import Config, ProtocolSettings, Resize
from fscil_ray.config.sources import Settings, override
from fscil_ray.data.catalog import Catalog, as_listed
from fscil_ray.data.copies.originals import COPIES, cached_originals
from fscil_ray.data.holdout import Holdout
from fscil_ray.data.images.squares import CUTTING, DEPTH_VERSION
from fscil_ray.data.pack import Pack, Watch, build_pack
from fscil_ray.data.protocol import Protocol, has_published_split, resolve_protocol
from fscil_ray.data.split import Split
from fscil_ray.errors import UserError
from fscil_ray.methods.first_session import recipe_of
from fscil_ray.methods.method import Circumstances, Method
from fscil_ray.methods.registry import (
    BUILT_IN,
    METHODS,
    build_method,
    build_methods,
    keys_checked_against,
)
from fscil_ray.pipeline import difficulty
from fscil_ray.pipeline.choosing import Choosing
from fscil_ray.pipeline.defaults import defaults_of, for_method
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.recipes import planned_recipe
from fscil_ray.plugins.own_parts import versions_of
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.backbones.backbone import BackboneSpec
from fscil_ray.training.backbones.resolve import check_crop_size, resolve_backbone
from fscil_ray.training.hardware import Node, local_node

GREY_SPREAD = 2  # levels between channels; JPEG leaves about that much in a grey picture
GREY_SAMPLE = 200
WHOLE_MARGIN = 96  # pixels more for whole pictures than for the input, as crops enlarge them


def first_image_size(config: Config) -> int | None:
    """Returns the image size of the config's first method."""
    return for_method(config, build_methods(config.method)[0]).image_size


def _this_machine() -> list[Node]:
    return [local_node()]


@dataclass
class Planner:
    """Remembers its checks, so that a sweep's further trials cost next to nothing to plan."""

    catalog: Catalog
    cache: Cache
    board: ProgressBoard = SILENT
    cores: int = 1
    nodes: Callable[[], Sequence[Node]] = field(default_factory=lambda: cache(_this_machine))
    earlier_defaults: bool = False  # for a folder whose stored results have them
    _backbones: dict[tuple, BackboneSpec] = field(default_factory=dict)
    _packs: dict[tuple, Pack] = field(default_factory=dict)
    _choices: dict[tuple, Settings] = field(default_factory=dict)
    _checked_crops: set[tuple] = field(default_factory=set)
    _grey: dict[str, bool] = field(default_factory=dict)
    _own_parts: dict[str, str] = field(default_factory=dict)  # the versions of those in use
    _originals: dict[str, str] | None = None

    def afresh(self) -> "Planner":
        """Returns a planner with this one's packs, which has met no weights or users' code yet."""
        return replace(self, _backbones={}, _own_parts={})

    def protocol(self, settings: ProtocolSettings) -> tuple[Protocol, Holdout]:
        """Returns the protocol, and each class's training and test images under it."""
        return resolve_protocol(settings, self.to_split(settings), self._difficulty)

    def to_split(self, settings: ProtocolSettings) -> Catalog:
        """The catalog with its altered copies marked, unless its split is a published one."""
        return self.catalog if has_published_split(settings, self.catalog) else self.with_copies()

    def with_copies(self, image_size: int | None = None, resize: Resize = "pad") -> Catalog:
        """The catalog with its mirrored, turned and re-saved copies marked.

        With an `image_size`, one decoding serves the search and a pack of all the images.
        """

        def pack_first(watch: Watch) -> None:
            if image_size:
                self.pack(image_size, resize, watch=watch)

        if self._originals is None:
            found = cached_originals(self.catalog, self.cache, self.board, self.cores, pack_first)
            self._originals = found
        return self.catalog.with_originals(self._originals)

    def jobs(
        self, config: Config, protocol: Protocol, holdout: Holdout, packs_all: bool = False
    ) -> list[Job]:
        """Plans each method and seed. With `packs_all`, other splits can use the same pack."""
        shuffles = config.protocol.shuffle_classes
        splits = [
            Split(protocol.shuffled(holdout, seed) if shuffles else protocol, holdout, seed)
            for seed in range(config.seeds)
        ]
        return [
            job
            for method in build_methods(config.method)
            for job in self._seeds(for_method(config, method), method, splits, packs_all)
        ]

    def _seeds(
        self, config: Config, method: Method, splits: list[Split], packs_all: bool
    ) -> Iterator[Job]:
        chosen = {} if config.image_size else self._choice(config, method, splits[0])
        config = override(config, chosen) if chosen else config
        assert config.backbone and config.image_size and config.draws
        protocol, size = splits[0].protocol, config.image_size
        backbone = self._backbone_of(config, size)
        if name := method.second_backbone:
            pretrained = False if config.pretrained is False else None  # a file is for the first
            backbone = replace(backbone, second=self.backbone(name, pretrained, size))
        grey_sample, used = _grey_sample(splits[0], method), None
        if not (packs_all or method.learns_in_sessions or method.takes_all_images):
            used = frozenset(grey_sample).union(*(split.usable(config.draws) for split in splits))
        pack = self.pack(size, protocol.resize, used)
        circumstances = Circumstances(
            size,
            self._mostly_grey(pack, grey_sample),
            protocol.replay,
            bool(backbone.weights),
            protocol.base_classes,
            protocol.base_samples,
            len(protocol.classes) - protocol.base_classes,
            protocol.ways,
            protocol.shots,
            self.earlier_defaults,
        )
        method = build_method(method.name, config.method).adapted(circumstances)
        self._own_parts |= versions_of([*backbone.names, *method.own_parts])
        self._check_crops(backbone, method)
        _check_precision(config, method, backbone)
        if not chosen:
            method.check_backbone(backbone)
        usual, whole_pack = defaults_of(config, method), None
        if protocol.resize in CUTTING and recipe_of(method):
            marked = frozenset(s.digest for s in self.catalog.samples if s.side != "test")
            whole_size = min(2 * size, size + WHOLE_MARGIN)
            whole_pack = self.pack(whole_size, "stretch", marked & used if used else marked)
        for split in splits:
            images = len(split.support(0).labels)
            yield Job(
                method,
                backbone,
                planned_recipe(method, config, backbone, images, usual, self.earlier_defaults),
                split,
                config.draws,
                config.workers,
                config.device,
                config.share_gpus is not False,
                config.precision,
                config.compile,
                config.cuda_graphs,
                pack,
                whole_pack,
                self.cache,
                bool(config.validation_curve),
                chosen,
                self.earlier_defaults,
            ).suited_to(self.nodes())

    @property
    def weights_digests(self) -> list[str]:
        """Returns the digest of every weights file that a planned job starts from."""
        return sorted({s.weights_digest for s in self._backbones.values() if s.weights_digest})

    def fingerprints(self, holdout: Holdout, methods: list[str]) -> dict[str, object]:
        """Returns digests of what results depend on: images, session lists and users' code."""
        train, test = (
            {label: as_listed(samples) for label, samples in side.items()}
            for side in (holdout.train, holdout.test)
        )
        sides = train, test, as_listed(sorted(holdout.listed))
        is_deep = any(pack.has_deep_images for pack in self._packs.values())
        own = {name: METHODS[name].version for name in methods if name not in BUILT_IN}
        return {
            "data_fingerprint": self.catalog.fingerprint,
            "session files": key_of(*sides) if holdout.listed else None,
            COPIES: key_of(self._originals) if self._originals else None,
            "data.find_copies": None,  # which matters only through what was found
            "the rule for deep images": DEPTH_VERSION if is_deep else None,
            **{f"the code of {name}": version for name, version in (own | self._own_parts).items()},
        }

    def backbone(self, name: str, pretrained: bool | str | None, size: int) -> BackboneSpec:
        key = (name, pretrained, size)
        if key not in self._backbones:
            self._backbones[key] = resolve_backbone(*key, self.cache)
        return self._backbones[key]

    def pack(
        self,
        size: int,
        resize: Resize,
        only: frozenset[str] | None = None,
        watch: Watch | None = None,
    ) -> Pack:
        """Returns a pack of this size and rule, of all images or at least of these digests."""
        if whole := self._packs.get((size, resize, None)):
            return whole
        if (key := (size, resize, only)) not in self._packs:
            samples = [s for s in self.catalog.samples if only is None or s.digest in only]
            catalog = replace(self.catalog, samples=samples)
            self._packs[key] = build_pack(
                catalog, size, resize, self.cache, self.board, self.cores, watch
            )
        return self._packs[key]

    def _backbone_of(self, config: Config, size: int) -> BackboneSpec:
        assert config.backbone
        backbone = self.backbone(config.backbone, config.pretrained, size)
        return backbone.normalising_by(config.mean, config.std)

    def _choice(self, config: Config, method: Method, split: Split) -> Settings:
        """The settings that the base session's images choose, once for all of a sweep's trials."""
        chooser = method.open_choice(config.backbone)
        assert chooser, "only such a method has no default size"
        spec = self._backbone_of(config, chooser.image_size)
        if (key := (spec.identity, split.protocol.resize)) not in self._choices:
            choosing = Choosing(self.catalog, spec, split, self.cache, self.board, self.cores)
            self._choices[key] = choosing.choice(chooser, config.device)
        return self._choices[key]

    def _difficulty(self, name: str, holdout: Holdout, classes: list[str]) -> dict[str, float]:
        spec = resolve_backbone(name, None, difficulty.IMAGE_SIZE, self.cache)
        read = self.pack(difficulty.IMAGE_SIZE, "pad").open(self.cache)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            weights = self.cache.fetch(spec.weights) if spec.weights else None
            backbone = spec.build(weights, torch.device("cpu")).eval()
        return difficulty.class_difficulty(backbone, read, holdout, classes)

    def _check_crops(self, backbone: BackboneSpec, method: Method) -> None:
        for size in method.crop_sizes():
            if (backbone.identity, size) not in self._checked_crops:
                check_crop_size(backbone, size, self.cache, keys_checked_against("image_size"))
                self._checked_crops.add((backbone.identity, size))

    def _mostly_grey(self, pack: Pack, digests: list[str]) -> bool:
        if (key := key_of(pack.key, digests)) not in self._grey:
            pixels = pack.open(self.cache)(digests)[:, ::4, ::4]
            # The most coloured hundredth decides, as a specimen may be small on a white ground.
            spreads = np.quantile(np.ptp(pixels, axis=-1), 0.99, axis=(1, 2))
            self._grey[key] = bool(np.median(spreads) <= GREY_SPREAD)
        return self._grey[key]


def _check_precision(config: Config, method: Method, backbone: BackboneSpec) -> None:
    suits_int8 = backbone.weights and method.takes_shortcuts(backbone.name)
    if config.precision == "int8" and not suits_int8:
        raise UserError(
            f"precision=int8 does not suit {method.full_name} on {backbone.name}. It is for the "
            "default method, untrained and on its own pretrained backbone."
        )


def _grey_sample(split: Split, method: Method) -> list[str]:
    """Some of the base classes' training images. Any seed's will do for a method that trains."""
    base = split.protocol.classes[: split.protocol.base_classes]
    of_any_seed = (sample.digest for label in base for sample in split.holdout.train[label])
    return sorted(of_any_seed if recipe_of(method) else split.support(0).digests)[:GREY_SAMPLE]
