"""Generated pictures that resemble microorganisms, for the demo and the tests. None is real."""

from pathlib import Path

import numpy as np
from PIL import Image

from fscil_ray.common.files import atomic

GENERATOR_VERSION = 1  # names the cached folder: raise it when the pictures change
SIDE = 64
# name: (lobes, lobe depth, elongation, inner stripes, hue)
BODY_PLANS = {
    "coccus": (0, 0.0, 1.0, 0, 0.00),
    "rod": (0, 0.0, 2.6, 0, 0.33),
    "star": (5, 0.4, 1.0, 0, 0.66),
    "diatom": (0, 0.0, 2.0, 16, 0.16),
    "amoeba": (3, 0.3, 1.2, 0, 0.50),
    "radiolarian": (11, 0.25, 1.0, 0, 0.83),
    "desmid": (2, 0.55, 1.0, 10, 0.33),
    "cyst": (0, 0.0, 1.0, 13, 0.66),
    "ciliate": (14, 0.12, 1.7, 0, 0.16),
    "cross": (4, 0.5, 1.0, 0, 0.00),
}


def generate_microorganisms(folder: Path, classes: int, images_per_class: int) -> Path:
    """Writes `folder/generated_<body plan>/<n>.png`, unless the folder exists."""
    if folder.exists():
        return folder
    with atomic(folder) as draft:
        for number, (name, plan) in enumerate(list(BODY_PLANS.items())[:classes]):
            class_folder = draft / f"generated_{name}"
            class_folder.mkdir(parents=True)
            random = np.random.default_rng(number)
            for index in range(images_per_class):
                Image.fromarray(_draw(random, *plan)).save(class_folder / f"{index:03}.png")
    return folder


def _draw(
    random: np.random.Generator, lobes: int, depth: float, length: float, stripes: int, hue: float
) -> np.ndarray:
    axis = np.linspace(-1, 1, SIDE)
    plane = axis[None, :] + 1j * axis[:, None] - complex(*random.uniform(-0.15, 0.15, 2))
    plane *= np.exp(1j * random.uniform(0, 2 * np.pi)) / random.uniform(0.42, 0.58)
    plane = plane.real / length**0.5 + 1j * plane.imag * length**0.5
    radius = np.abs(plane) / (1 + depth * np.cos(lobes * np.angle(plane)))  # 1 on the outline

    body = 1 / (1 + np.exp(np.minimum(12 * (radius - 1), 50)))
    membrane = np.exp(-(((radius - 1) / 0.12) ** 2))
    density = 0.75 + 0.25 * np.cos(stripes * plane.real)
    phases = hue + random.normal(0, 0.05) - np.arange(3) / 3
    absorbed = 0.45 - 0.25 * np.cos(2 * np.pi * phases)  # per colour channel
    light = random.uniform(0.8, 0.95) * (1 - (body * density)[..., None] * absorbed)
    light *= 1 - 0.35 * membrane[..., None]
    return (255 * (light + random.normal(0, 0.025, light.shape)).clip(0, 1)).astype(np.uint8)
