import itertools
import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import transforms
from torchvision.transforms import functional as reference

from fscil_ray.training.objective import Batch
from fscil_ray.training.views.autoaugment import GREY, AutoAugment
from fscil_ray.training.views.cutout import cutout
from fscil_ray.training.views.operations import BLENDS, LOOKUPS, WARPS, apply_operations
from tests.helpers import batch_of, random_images

POLICIES = ["cifar10", "imagenet"]
HEIGHT, WIDTH = 30, 37  # unequal, so that a swap of the axes shows


def eight_bit_images():
    """Noise over all levels, noise with another range in each channel, two levels, and one."""
    noise = torch.rand(3, HEIGHT, WIDTH, generator=torch.Generator().manual_seed(0))
    narrow = 30 + noise.square() * torch.tensor([200, 120, 60])[:, None, None]
    return torch.stack([256 * noise, narrow, 50 + 100 * (noise > 0.1), 77 + 0 * noise]).byte()


def affine(image, translate=(0, 0), slopes=(0, 0), **options):
    shear = [math.degrees(math.atan(slope)) for slope in slopes]
    return reference.affine(image, 0, list(translate), 1, shear, center=[0, 0], **options)


def both_signs(*magnitudes):
    return [sign * magnitude for magnitude in magnitudes for sign in (-1, 1)]


SLOPES, SHARES = both_signs(0.07, 0.16, 0.29), both_signs(0.05, 0.15, 0.45)
WARP_CASES = {
    "ShearX": (SLOPES, lambda image, m, **options: affine(image, slopes=(m, 0), **options)),
    "ShearY": (SLOPES, lambda image, m, **options: affine(image, slopes=(0, m), **options)),
    "TranslateX": (
        SHARES,
        lambda image, m, **options: affine(image, (int(m * WIDTH), 0), **options),
    ),
    "TranslateY": (
        SHARES,
        lambda image, m, **options: affine(image, (0, int(m * HEIGHT)), **options),
    ),
    "Rotate": (both_signs(6.7, 10, 29), reference.rotate),
}
# The magnitudes, torchvision's function, and the tolerance in levels of 255. Where it is 1,
# torchvision rounds a step on the way differently.
STRENGTHS = both_signs(0.1, 0.5, 0.9)
COLOUR_CASES = {
    "Color": (STRENGTHS, lambda image, m: reference.adjust_saturation(image, 1 + m), 1),
    "Sharpness": (STRENGTHS, lambda image, m: reference.adjust_sharpness(image, 1 + m), 1),
    "Brightness": (STRENGTHS, lambda image, m: reference.adjust_brightness(image, 1 + m), 1),
    "Contrast": (STRENGTHS, lambda image, m: reference.adjust_contrast(image, 1 + m), 1),
    "Posterize": ([4, 5, 6, 7, 8], reference.posterize, 0),
    "Solarize": ([0, 28.3, 170, 255], reference.solarize, 0),
    "AutoContrast": ([0], lambda image, _: reference.autocontrast(image), 1),
    "Equalize": ([0], lambda image, _: reference.equalize(image), 0),
    "Invert": ([0], lambda image, _: reference.invert(image), 0),
}


def largest_error(name, magnitudes, expected, fill=GREY, interpolation="nearest"):
    """Over one batch of every image at every magnitude, with all other operations switched off."""
    cases = list(itertools.product(eight_bit_images(), magnitudes))
    pixels = torch.stack([image for image, _ in cases]).float()
    names = WARPS + BLENDS + LOOKUPS
    chosen = {other: torch.full((len(cases),), other == name) for other in names}
    magnitudes = torch.tensor([float(magnitude) for _, magnitude in cases])
    result = apply_operations(pixels, chosen, magnitudes, fill, interpolation)
    return (result - torch.stack([expected(*case) for case in cases])).abs().max()


@pytest.mark.parametrize("name", WARPS)
def test_a_warp_equals_torchvisions(name):
    magnitudes, warp = WARP_CASES[name]
    assert largest_error(name, magnitudes, lambda *case: warp(*case, fill=[GREY] * 3)) == 0


@pytest.mark.parametrize("name", WARPS)
def test_a_bilinear_warp_on_black_is_within_a_level_of_torchvisions(name):
    magnitudes, warp = WARP_CASES[name]

    def expected(image, magnitude):
        return warp(image, magnitude, interpolation=transforms.InterpolationMode.BILINEAR)

    assert largest_error(name, magnitudes, expected, 0, "bilinear") <= 1


@pytest.mark.parametrize("name", BLENDS + LOOKUPS)
def test_a_change_of_colour_agrees_with_torchvision(name):
    magnitudes, expected, tolerance = COLOUR_CASES[name]
    assert largest_error(name, magnitudes, expected) <= tolerance


@pytest.mark.parametrize("policy", POLICIES)
def test_every_sub_policy_agrees_with_torchvision_on_the_same_draws(policy):
    """A level's difference can grow in the second step, so the mean is held to 2 levels."""
    theirs = transforms.AutoAugment(transforms.AutoAugmentPolicy(policy), fill=GREY)
    cases = list(itertools.product(range(25), *[(0.05, 0.95), (0, 1)] * 2))
    sub_policy, *of_steps = torch.tensor(cases).T
    draws = iter([(sub_policy + 0.5) / 25, torch.zeros(len(cases)), *of_steps])
    image = eight_bit_images()[1]
    images = (image / 255).expand(len(cases), -1, -1, -1)
    results = 255 * AutoAugment(policy)(images, lambda: next(draws))
    for case, result in zip(cases, results, strict=True):
        index, chances, signs = case[0], case[1::2], case[2::2]
        theirs.get_params = lambda _, drawn=(index, chances, signs): drawn
        assert (result - theirs(image)).abs().mean() <= 2, case


@pytest.mark.parametrize(("policy", "chance"), [("cifar10", 1), ("imagenet", 0.5)])
def test_pairs_of_operations_and_signs_are_as_frequent_as_the_policy_says(
    policy, chance, monkeypatch
):
    steps, count = [], 60_000  # few enough pixels to be taken as one part

    def record(pixels, chosen, magnitudes, *_):
        steps.append((chosen, magnitudes))
        return pixels

    monkeypatch.setattr("fscil_ray.training.views.autoaugment.apply_operations", record)
    batch = batch_of(torch.zeros(count, 3, 1, 1))
    AutoAugment(policy, chance)(batch.images, batch.uniform)
    (first, first_magnitudes), (second, second_magnitudes) = steps
    sub_policies = transforms.AutoAugment(transforms.AutoAugmentPolicy(policy)).policies
    for one, other in itertools.product(first, second):
        chances = [a[1] * b[1] for a, b in sub_policies if (a[0], b[0]) == (one, other)]
        expected = count * chance * sum(chances) / 25
        assert abs((first[one] & second[other]).sum() - expected) <= 4 * math.sqrt(expected)
    both_signed = first["Color"] & second["Contrast" if policy == "imagenet" else "Brightness"]
    signs = 2 * (first_magnitudes > 0) + (second_magnitudes > 0)
    shares = signs[both_signed].bincount() / both_signed.sum()
    assert shares.tolist() == pytest.approx([0.25] * 4, abs=0.05)


@pytest.mark.parametrize("policy", POLICIES)
def test_copies_of_an_image_come_out_different_and_a_seed_repeats_them(policy):
    images = (eight_bit_images()[1] / 255).repeat(128, 1, 1, 1)
    before, augment = images.clone(), AutoAugment(policy)
    views = augment(images, batch_of(images).uniform)
    assert len(views.flatten(1).unique(dim=0)) > 25  # a policy has only so many outcomes
    assert views.equal(augment(images, batch_of(images).uniform))
    assert views.min() >= 0 and views.max() <= 1 and images.equal(before)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_images_that_are_passed_over_stay_as_they_are(interpolation):
    images = (eight_bit_images() / 255).repeat(32, 1, 1, 1)
    augment = AutoAugment("cifar10", chance=0, interpolation=interpolation)
    assert augment(images, batch_of(images).uniform).equal(images)


def test_cutout_covers_one_square_around_any_pixel():
    batch = batch_of(torch.ones(2000, 3, 6, 9))
    views = cutout(batch.images, 4, batch.uniform, fill=0.25)
    expected = torch.ones(6, 9, 3, 6, 9)
    for row, column in itertools.product(range(6), range(9)):
        expected[row, column, :, max(row - 2, 0) : row + 2, max(column - 2, 0) : column + 2] = 0.25
    found, counts = views.unique(dim=0, return_counts=True)
    assert found.equal(expected.flatten(0, 1).unique(dim=0))
    assert counts.min() > 15 and counts.max() < 65  # 37 on average


class Operations(TorchDispatchMode):
    """Records each operation's name, and "mask" for any indexing by a mask."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self.names.add(name := operation.overloadpacket.__name__)
        if name.startswith("index") and any(i.dtype == torch.bool for i in arguments[1]):
            self.names.add("mask")
        return operation(*arguments, **keywords or {})


@pytest.mark.parametrize("device", ["cpu", "meta"])  # "meta" has no values that could be read
@pytest.mark.parametrize("policy", POLICIES)
def test_nothing_is_read_from_the_device_or_copied_to_it(policy, device):
    images, augment = random_images(8, 16).to(device), AutoAugment(policy).to(device)
    uniform = Batch(images, None, slice(None), 8, torch.Generator()).uniform
    with Operations() as seen:
        views = cutout(augment(images, uniform), 8, uniform)
    assert (views.shape, views.device) == (images.shape, images.device)
    waiting = ("_local_scalar", "nonzero", "masked_select", "unique", "bincount", "lift_fresh")
    assert [name for name in seen.names if any(part in name for part in waiting)] == []
    assert "gather" in seen.names and not seen.names & {"mask", "bmm"}
    assert augment.state_dict() == {}


@pytest.mark.parametrize("policy", POLICIES)
def test_both_are_traced_as_one_graph(policy):
    images, augment = random_images(32, 16), AutoAugment(policy)
    draws = torch.rand(8, 32, generator=torch.Generator().manual_seed(0))

    def views(images):
        rows = list(draws)

        def uniform(*shape):
            return rows.pop().view(-1, *shape)

        return cutout(augment(images, uniform), 8, uniform)

    assert torch.compile(views, backend="eager", fullgraph=True)(images).equal(views(images))
    torch.compiler.reset()
