"""The backbone as methods see it: images in, feature maps and pooled features out."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from fscil_ray.errors import UserError
from fscil_ray.plugins.own_parts import BACKBONES, versions_of
from fscil_ray.training.backbones.single_pixels import guard_single_pixels
from fscil_ray.training.backbones.stem import use_block_stem
from fscil_ray.training.compiling import compilable, not_compiling
from fscil_ray.training.hardware import NumberFormat
from fscil_ray.training.tensors import prefixed, under

EXTRA = "extra."
HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class BackboneSpec:
    """Enough to rebuild a checked backbone in any process, without the network."""

    name: str
    image_size: int
    options: dict[str, Any]  # for timm.create_model
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    weights: str | None = None  # their name in the cache; None for random initialisation
    weights_digest: str | None = None  # of the file that the user or the hub supplied
    has_own_colours: bool = True  # whether `mean` and `std` are the architecture's
    second: "BackboneSpec | None" = None  # a further network, which never trains

    @property
    def names(self) -> list[str]:
        return [self.name, self.second.name] if self.second else [self.name]

    @property
    def identity(self) -> tuple:
        colours = () if self.has_own_colours else (self.mean, self.std)
        own_code = versions_of([self.name]).values()
        second = self.second.identity if self.second else ()
        return self.name, self.image_size, self.weights_digest, *colours, *own_code, *second

    def normalising_by(self, mean: tuple | None, std: tuple | None) -> "BackboneSpec":
        if not (mean or std):
            return self
        return replace(self, mean=mean or self.mean, std=std or self.std, has_own_colours=False)

    @property
    def takes_one_size(self) -> bool:
        return "img_size" in self.options and "dynamic_img_size" not in self.options

    @property
    def is_vit(self) -> bool:
        return "dynamic_img_size" in self.options

    def build(
        self, weights: Path | None, device: torch.device, number_format: NumberFormat = "fp32"
    ) -> "Backbone":
        """`weights` are the first network's. A second one starts from random weights."""
        network = create_network(self.name, **self.options)
        if weights:
            network.load_state_dict(load_file(weights))
        if device.type == "cuda":
            use_block_stem(network)
        if number_format in HALF_TYPES:
            guard_single_pixels(network)
        backbone = Backbone(network, self, number_format).to(device)
        for parameter in backbone.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        if self.second:
            backbone.extra.second = self.second.build(None, device, number_format).frozen_copy()
        return backbone


def create_network(name: str, **options: Any) -> Any:
    """Builds a user's registered backbone, or else one of timm's, without a classifier."""
    if name in BACKBONES:
        return BACKBONES[name].function()
    # timm takes two seconds to import, which a store actor should not pay.
    import timm

    from fscil_ray.training.backbones import (
        resnet12,  # noqa: F401
        resnet20,  # noqa: F401
    )

    if name.partition(".")[0] == "resnet18":  # as in the papers, whose residuals do not start at 0
        options = options | {"zero_init_last": False}
    return timm.create_model(name, num_classes=0, **options)


def batch_norms(model: nn.Module) -> list[Any]:
    """Returns the layers that keep running statistics."""
    return [module for module in model.modules() if getattr(module, "track_running_stats", False)]


def to_unit_range(pixels: Tensor) -> Tensor:
    """A pack's (images, H, W, 3) uint8 -> (images, 3, H, W) float."""
    return pixels.permute(0, 3, 1, 2) / 255


class Backbone(nn.Module):
    """Only the network runs in 16 bits: augmentation, the DCT and the losses stay in float32."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, spec: BackboneSpec, number_format: NumberFormat) -> None:
        super().__init__()
        self.network, self.spec, self.number_format = network, spec, number_format
        self.last_block = sys.maxsize  # after which the network stops
        self.extra: Any = nn.Module()  # a method's own layers, which are saved with the network
        self.register_buffer("mean", torch.tensor(spec.mean)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(spec.std)[:, None, None], persistent=False)

    @compilable
    def forward(self, images: Tensor) -> Tensor:
        """(..., 3, H, W) in [0, 1] -> (..., width)."""
        features = self.pool(self.feature_maps(self.normalise(images.flatten(0, -4))))
        return features.unflatten(0, images.shape[:-3])

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    @compilable
    def feature_maps(self, normalised: Tensor) -> Tensor:
        """The last map or token sequence, in the network's own layout."""
        if self.spec.takes_one_size and normalised.shape[-1] != self.spec.image_size:
            normalised = functional.interpolate(normalised, self.spec.image_size, mode="bilinear")
        with self._autocast():
            channels_last = normalised.contiguous(memory_format=torch.channels_last)
            # A user's own network needs no more than its `forward`.
            return getattr(self.network, "forward_features", self.network)(channels_last)

    def pool(self, maps: Tensor) -> Tensor:
        if not hasattr(self.network, "forward_head"):
            return maps.float() if maps.ndim == 2 else self.positions(maps).mean(1)
        with self._autocast():
            return self.network.forward_head(maps, pre_logits=True).float()

    def pooled_and_maps(self, images: Tensor, depth: float) -> tuple[Tensor, Tensor]:
        """The features, and the (images, channels, H, W) map at this share of the stages.

        A network that cannot give an earlier map gives its last.
        """
        network, normalised = self.network, self.normalise(images)
        if not hasattr(network, "forward_intermediates"):
            maps = self.feature_maps(normalised)
            return self.pool(maps), maps.float()
        stage = min(round(depth * len(network.feature_info)), self.last_block) - 1
        with self._autocast():
            channels_last = normalised.contiguous(memory_format=torch.channels_last)
            last, [maps] = network.forward_intermediates(channels_last, indices=[stage], norm=True)
        return self.pool(last), maps.float()

    def stop_after(self, blocks: int) -> None:
        """Drops a ViT's later blocks."""
        had = len(self.network.blocks) if self.spec.is_vit else 0
        if blocks > had:
            problem = f"has {had} blocks" if had else "is not a ViT"
            raise UserError(f"{self.spec.name} {problem}, so it cannot stop after block {blocks}.")
        self.network.blocks, self.last_block = self.network.blocks[:blocks], blocks

    def positions(self, maps: Tensor) -> Tensor:
        """A last map or token sequence as (images, positions, channels)."""
        if maps.ndim == 2:
            raise UserError(
                f"{self.spec.name} lacks positions, which this method needs. Let it return its "
                "last maps or tokens, and not features that are already pooled."
            )
        if maps.ndim == 4 and getattr(self.network, "output_fmt", "NCHW") != "NHWC":
            maps = maps.permute(0, 2, 3, 1)
        return maps.flatten(1, -2)[:, getattr(self.network, "num_prefix_tokens", 0) :].float()

    def stages(self) -> list[tuple[nn.Module, int]]:
        """The network's last four stages or blocks, each with the channels that it gives."""
        if not hasattr(self.network, "feature_info"):
            raise UserError(
                f"{self.spec.name} lacks `feature_info`, which this method needs. List its stages "
                'there, as in [{"module": "layer1", "num_chs": 64}].'
            )
        listed = self.network.feature_info[-4:]
        return [(self.network.get_submodule(s["module"]), s["num_chs"]) for s in listed]

    def last_stage_weights(self) -> list[Tensor]:
        """Those of all of its blocks: a network may list a stage by its last block alone."""
        weights: list[Tensor] = list(self.network.parameters())
        places = {weight: place for place, weight in enumerate(weights)}
        ends = [max(map(places.__getitem__, stage.parameters())) + 1 for stage, _ in self.stages()]
        return weights[ends[-2] if len(ends) > 1 else 0 : ends[-1]]

    def edited(self, images: Tensor, edit: Callable[[int, Tensor], Tensor]) -> Tensor:
        """The features, with each stage's output passed through `edit(its number, it)`."""
        with ExitStack() as hooks, not_compiling():  # compiled code would not notice a hook
            for n, (stage, _) in enumerate(self.stages()):
                hooks.enter_context(stage.register_forward_hook(lambda *a, n=n: edit(n, a[2])))
            return self.pool(self.feature_maps(self.normalise(images)))

    def weights(self) -> dict[str, Tensor]:
        return self.network.state_dict() | prefixed(EXTRA, self.extra.state_dict())

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.network.load_state_dict({k: v for k, v in weights.items() if not k.startswith(EXTRA)})
        self.extra.load_state_dict(under(EXTRA, weights))

    def frozen_copy(self) -> "Backbone":
        """Returns a copy of the network alone, which never trains."""
        copy = _Frozen(deepcopy(self.network), self.spec, self.number_format)
        copy.last_block = self.last_block
        return copy.to(self.mean.device).requires_grad_(False).eval()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switches to evaluation within the block, for a few passes in mid-training."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Batch norm uses the batch's statistics and leaves its running ones alone.

        For crops and frequency bands, which look unlike the whole images seen at inference.
        """
        norms = batch_norms(self)
        for norm in norms:
            norm.track_running_stats = False
        try:
            yield
        finally:
            for norm in norms:
                norm.track_running_stats = True

    def _autocast(self) -> AbstractContextManager:
        if self.number_format not in HALF_TYPES:
            return nullcontext()
        return torch.autocast(self.mean.device.type, HALF_TYPES[self.number_format])


class _Frozen(Backbone):
    def train(self, mode: bool = True) -> Self:
        return super().train(False)
