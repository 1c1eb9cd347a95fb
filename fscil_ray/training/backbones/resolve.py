"""Turns a backbone's name into a checked spec, with its weights in the cache."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fscil_ray.common.messages import did_you_mean
from fscil_ray.errors import Failure, UserError, describe, users_frames
from fscil_ray.plugins.own_parts import BACKBONES, versions_of
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.findings import remembered
from fscil_ray.storage.cache.keys import file_digest, key_of
from fscil_ray.training.backbones.backbone import Backbone, BackboneSpec, create_network
from fscil_ray.training.backbones.downloads import published_weights
from fscil_ray.training.tensors import blank_weights, tensor_bytes

# timm's own default for this name is a later recipe; the FSCIL papers use torchvision's weights.
ALIASES = {"resnet18": "resnet18.tv_in1k"}
UNTRAINED = ("resnet12", "resnet20")
WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")

log = logging.getLogger(__name__)


def resolve_backbone(
    name: str, pretrained: bool | str | None, image_size: int, cache: Cache
) -> BackboneSpec:
    """Checks that a backbone works at this size, and puts its weights in the cache."""
    name = ALIASES.get(name, name)
    spec, repository = _known_spec(name, image_size, cache)
    if pretrained is None and (name in UNTRAINED or name in BACKBONES):
        log.info(f"{name} has no pretrained weights, and starts from random ones.")
        pretrained = False

    if pretrained is False:
        return spec

    with torch.random.fork_rng(devices=[]):
        given = Path(pretrained) if isinstance(pretrained, str) else None
        source = given or published_weights(name, repository, cache)
        if not source.is_file():
            raise UserError(f"pretrained={source}: no such file. Give true, false or a file.")
        digest = file_digest(source)
        key = key_of(name, spec.options, digest, *versions_of([name]).values())
        cache.keep(key, [key])
        if not cache.has(weights := f"weights/{key}.safetensors"):
            content = tensor_bytes(_load_published(spec, source).state_dict())
            if file_digest(source) != digest:
                raise UserError(f"{source} changed while it was being read. Run the command again.")
            cache.write(weights, content)
    return replace(spec, weights=weights, weights_digest=digest)


def _known_spec(name: str, size: int, cache: Cache) -> tuple[BackboneSpec, str | None]:
    """The spec without weights, and their repository. Only the first check has to import timm."""

    def check() -> tuple[dict[str, Any], str | None]:
        published = published_config(name)
        with torch.random.fork_rng(devices=[]):
            return asdict(_checked_spec(name, size, published)), published.hf_hub_id

    fields, repository = remembered(cache, ["backbone", name, size, versions_of([name])], check)
    colours = {key: tuple(fields[key]) for key in ("mean", "std")}
    return BackboneSpec(**fields | colours), repository


def _checked_spec(name: str, size: int, published: Any) -> BackboneSpec:
    """Blames the size for a failure only if the network works at its usual size."""
    try:
        return _try_size(name, size, published)
    except Exception as error:  # each architecture objects in its own way
        usual = published.input_size[-1]
        try:
            _try_size(name, usual, published)
        except Exception:
            raise UserError(
                f"The backbone {name} fails on a batch of one image: {describe(error)}"
                f"{users_frames(Failure.of(error).details)}"
            ) from error
        raise UserError(
            f"{name} cannot take images of {size} pixels ({describe(error)}). "
            f"This fits: --set image_size={usual}"
        ) from error


@torch.no_grad()
def _try_size(name: str, size: int, published: Any) -> BackboneSpec:
    options, network = _create_for_size(name, size, published.fixed_input_size)
    if not isinstance(network, nn.Module):
        raise UserError(f"its function must return an nn.Module, not {type(network).__name__}")
    spec = BackboneSpec(name, size, options, 0, published.mean, published.std)
    backbone = Backbone(network, spec, "fp32").eval()
    maps = backbone.feature_maps(torch.zeros(1, 3, size, size))
    if not (isinstance(maps, Tensor) and 2 <= maps.ndim <= 4):
        raise UserError("it must return one tensor, of maps, tokens or features")
    return replace(spec, width=backbone.pool(maps).shape[1])


def check_crop_size(spec: BackboneSpec, size: int, cache: Cache, keys: Sequence[str] = ()) -> None:
    """Refuses crops that the backbone cannot take. `keys` are the settings that choose them."""

    def check() -> None:
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                backbone = spec.build(None, torch.device("cpu")).eval()
                backbone(torch.zeros(1, 3, size, size))
        except Exception as error:
            flags = " ".join(f"--set {key}={spec.image_size}" for key in keys)
            advice = f"This fits: {flags}" if keys else "Try another backbone."
            raise UserError(
                f"{spec.name} cannot take crops of {size} pixels ({describe(error)}). {advice}"
            ) from error

    remembered(cache, ["crops", spec.identity, size], check)


def published_config(name: str) -> Any:
    """Returns timm's record of a backbone's input and weights. Refuses an unknown name."""
    import timm

    from fscil_ray.training.backbones import (
        resnet12,  # noqa: F401
        resnet20,  # noqa: F401
    )

    if name in BACKBONES:
        return timm.models.PretrainedCfg()  # 224 pixels, and ImageNet's colours
    if name.endswith(WEIGHTS_SUFFIXES):
        raise UserError(
            "backbone names an architecture. Give its weights separately, as in: "
            f"--backbone resnet18 --set pretrained={name}"
        )
    if not timm.is_model(name):
        hint = did_you_mean(name, [*BACKBONES, *timm.list_models()])
        raise UserError(
            f"Unknown backbone '{name}'.{hint} Use any timm name, resnet12 or resnet20, or load "
            "your own with --plugin FILE.py."
        )
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        known = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise UserError(f"Unknown weights '{name}'. timm has: {', '.join(known)}.") from error


def _create_for_size(name: str, size: int, fixed_size: bool) -> tuple[dict[str, Any], Any]:
    """ViTs can take crops as they are. Other fixed-size models get them enlarged."""
    options: dict[str, Any] = {"img_size": size} if fixed_size else {}
    if fixed_size:
        with suppress(TypeError):
            flexible = options | {"dynamic_img_size": True, "dynamic_img_pad": True}
            return flexible, create_network(name, **flexible)
    return options, create_network(name, **options)


def _load_published(spec: BackboneSpec, source: Path) -> Any:
    """timm adapts the weights to the image size, but is silent about those that the file lacks."""
    from timm.models import load_state_dict

    torch.manual_seed(0)
    untouched = create_network(spec.name, **spec.options).state_dict()
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        overlay = {"state_dict": load_state_dict(str(source), weights_only=True)}
        torch.manual_seed(0)
        network = create_network(
            spec.name, pretrained=True, pretrained_cfg_overlay=overlay, **spec.options
        )
        if spec.name in BACKBONES:
            network.load_state_dict(overlay["state_dict"], strict=False)
    except Exception as error:
        raise UserError(
            f"{source} does not hold weights for {spec.name} ({describe(error)}). "
            "Give a safetensors file or a torch state dict, and its architecture as --backbone."
        ) from error
    missing = [
        key
        for key, weight in network.named_parameters()
        if weight.ndim > 1 and weight.min() < weight.max() and weight.equal(untouched[key])
    ]
    if missing:
        raise UserError(
            f"{source} lacks {len(missing)} of the weights of {spec.name}, such as '{missing[0]}'. "
            "Give its own architecture as --backbone."
        )
    if blank := blank_weights(network.state_dict(), untouched):
        raise UserError(
            f"{source} is damaged: '{blank[0]}' holds only zeros, or no numbers. Download or copy "
            "that file again."
        )
    return network
