"""Turns a config into jobs. Every mistake in the input is found here, before Ray starts."""

from dataclasses import dataclass, field, replace

import numpy as np

from fscil_ray.backbones.backbone import BackboneSpec
from fscil_ray.backbones.resolve import check_crop_size, resolve_backbone
from fscil_ray.cache.folder import Cache
from fscil_ray.cache.keys import key_of
from fscil_ray.config.schema import Config
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.division import Division
from fscil_ray.data.pack import Pack, build_pack
from fscil_ray.data.protocol import Protocol
from fscil_ray.data.split import Split
from fscil_ray.errors import UserError
from fscil_ray.experiment.job import Job
from fscil_ray.methods import build_methods
from fscil_ray.methods.method import Circumstances, Method
from fscil_ray.progress import SILENT, ProgressBoard
from fscil_ray.training.objective import Recipe

FROM_SCRATCH_LR = 0.1
GREY_SPREAD = 2  # levels between channels; JPEG leaves about that much in a grey picture
GREY_SAMPLE = 200


@dataclass
class Planner:
    """Remembers its checks, so that a sweep's further trials cost next to nothing to plan."""

    catalog: Catalog
    cache: Cache
    board: ProgressBoard = SILENT
    cores: int = 1
    _backbones: dict[tuple, BackboneSpec] = field(default_factory=dict)
    _packs: dict[tuple, Pack] = field(default_factory=dict)
    _checked_crops: set[tuple] = field(default_factory=set)
    _grey: dict[str, bool] = field(default_factory=dict)

    def jobs(self, config: Config, protocol: Protocol, division: Division) -> list[Job]:
        methods = build_methods(config.method)
        backbone = self._backbone(config)
        pack = self._pack(config, protocol)
        grey = self._mostly_grey(pack, division, protocol)
        splits = [Split(protocol, division, seed) for seed in range(config.seeds)]
        jobs = []
        for method in methods:
            method = method.adapted(Circumstances(config.image_size, grey, protocol.replay))
            self._check_crops(backbone, method)
            for split in splits:
                recipe = _recipe(method, config, backbone, images=len(split.support(0).labels))
                jobs.append(
                    Job(
                        method,
                        backbone,
                        recipe,
                        split,
                        config.draws,
                        config.workers,
                        config.device,
                        config.share_gpus is not False,
                        config.precision,
                        config.compile,
                        config.cuda_graphs,
                        pack,
                        self.cache,
                    )
                )
        return jobs

    @property
    def weights_digests(self) -> list[str]:
        """Of every weights file that a job planned so far starts from."""
        return sorted({s.weights_digest for s in self._backbones.values() if s.weights_digest})

    def _backbone(self, config: Config) -> BackboneSpec:
        key = (config.backbone, config.pretrained, config.image_size)
        if key not in self._backbones:
            self._backbones[key] = resolve_backbone(*key, self.cache)
        return self._backbones[key]

    def _pack(self, config: Config, protocol: Protocol) -> Pack:
        key = (config.image_size, protocol.resize)
        if key not in self._packs:
            self._packs[key] = build_pack(self.catalog, *key, self.cache, self.board, self.cores)
        return self._packs[key]

    def _check_crops(self, backbone: BackboneSpec, method: Method) -> None:
        for size in method.crop_sizes():
            if (backbone.identity, size) not in self._checked_crops:
                check_crop_size(backbone, size)
                self._checked_crops.add((backbone.identity, size))

    def _mostly_grey(self, pack: Pack, division: Division, protocol: Protocol) -> bool:
        """Judged on the base classes' training images alone."""
        base = protocol.classes[: protocol.base_classes]
        digests = sorted(s.digest for label in base for s in division.train[label])[:GREY_SAMPLE]
        if (key := key_of(pack.key, digests)) not in self._grey:
            pixels = pack.open(self.cache)(digests)[:, ::4, ::4]
            # The most coloured hundredth decides, as a specimen may be small on a white ground.
            spreads = np.quantile(np.ptp(pixels, axis=-1), 0.99, axis=(1, 2))
            self._grey[key] = bool(np.median(spreads) <= GREY_SPREAD)
        return self._grey[key]


def _recipe(method: Method, config: Config, backbone: BackboneSpec, images: int) -> Recipe | None:
    if method.recipe is None:
        return None
    recipe = method.recipe if backbone.weights else replace(method.recipe, lr=FROM_SCRATCH_LR)
    recipe = replace(recipe, **config.train.model_dump(exclude_none=True))
    batch_size = min(recipe.batch_size, images)
    if batch_size < 2 * config.workers:
        raise UserError(
            f"A batch of {batch_size} images leaves fewer than 2 for each of {config.workers} "
            f"workers, too few for batch norm. This fits: --workers {batch_size // 2}"
        )
    return replace(recipe, batch_size=batch_size)
