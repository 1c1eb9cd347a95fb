import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as reference

from fscil_ray.training.views.colour import adjust_colours, random_colours
from fscil_ray.training.views.crops import (
    Pictures,
    local_boxes,
    padded_crop,
    random_boxes,
    random_crop,
    resized_crops,
)
from fscil_ray.training.views.transform_sets import (
    NAMED_SETS,
    apply_transforms,
    for_grey_images,
    virtual_labels,
)
from tests.helpers import batch_of, random_images


@pytest.mark.parametrize("size", [6, 24, 60])
def test_crops_agree_with_pillow(size):
    images = random_images(4, 40)
    boxes = random_boxes(Pictures(images, 40), 1, (0.1, 1), batch_of(images).uniform)
    mirrored = torch.tensor([[False], [True], [False], [True]])
    crops = resized_crops(images, boxes, size, mirrored)
    for image, box, flip, crop in zip(images, boxes[:, 0], mirrored, crops[:, 0], strict=True):
        left, top, width, height = (40 * box).tolist()
        region = (left, top, min(left + width, 40), min(top + height, 40))
        expected = Image.fromarray(image[1].numpy()).resize((size, size), Image.BILINEAR, region)
        np.testing.assert_allclose(crop[1].flip(-1) if flip else crop[1], expected, atol=1e-4)


def test_copies_of_an_image_get_their_own_draws():
    batch = batch_of(random_images(1, 16).expand(64, -1, -1, -1))
    views = random_crop(batch.pictures, 0.08, batch.uniform)
    assert len(views.flatten(1).unique(dim=0)) > 55  # a box may be the whole image
    assert len(random_colours(batch.images[:, None], batch.uniform).flatten(1).unique(dim=0)) > 40


def test_local_boxes_are_small_inside_the_image_and_overlap_the_key():
    batch = batch_of(torch.zeros(2000, 1))
    anchors = random_boxes(batch.pictures, 1, (0.2, 1), batch.uniform)
    boxes = local_boxes(batch.pictures, 4, (0.05, 0.14), anchors, batch.uniform)
    start, sides = boxes[..., :2], boxes[..., 2:]
    assert 0.0499 < sides.prod(-1).min() < 0.051 and 0.139 < sides.prod(-1).max() < 0.1401
    assert start.min() >= 0 and (start + sides).max() <= 1
    end = torch.minimum(start + sides, anchors[..., :2] + anchors[..., 2:])
    shared = (end - torch.maximum(start, anchors[..., :2])).clamp(min=0).prod(-1)
    assert (shared >= 0.1 * sides.prod(-1)).float().mean() > 0.995


@pytest.mark.parametrize(
    ("width", "height", "areas"),
    [(500, 375, (0.08, 1)), (400, 400, (0.9, 1)), (200, 900, (0.2, 1))],
)
def test_boxes_in_a_whole_picture_are_distributed_as_torchvisions(width, height, areas):
    torch.manual_seed(0)
    batch, picture = batch_of(torch.zeros(2000, 1)), torch.zeros(1, height, width)
    pictures = Pictures(batch.images, 1, torch.full((2000,), width / height))
    ours = random_boxes(pictures, 1, areas, batch.uniform)[:, 0]
    theirs = [RandomResizedCrop.get_params(picture, areas, (3 / 4, 4 / 3)) for _ in range(2000)]
    theirs = torch.tensor(theirs)[:, [3, 2]] / torch.tensor([width, height])
    shares = torch.tensor([0.1, 0.3, 0.5, 0.7, 0.9])
    torch.testing.assert_close(
        ours[:, 2:].quantile(shares, 0), theirs.quantile(shares, 0), atol=0.025, rtol=0
    )


def test_a_padded_crop_is_one_of_torchvisions_and_each_of_them_occurs():
    image = random_images(1, 16)
    padded = reference.pad(image[0], [2])
    crops = [reference.crop(padded, top, left, 16, 16) for top in range(5) for left in range(5)]
    expected = torch.stack([*crops, *(crop.flip(-1) for crop in crops)])
    batch = batch_of(image.expand(600, -1, -1, -1))
    assert padded_crop(batch.images, batch.uniform).unique(dim=0).equal(expected.unique(dim=0))


def test_colour_factors_agree_with_torchvision():
    image = random_images(1, 8)
    expected = reference.adjust_brightness(image, 1.3)
    expected = reference.adjust_saturation(reference.adjust_contrast(expected, 0.7), 1.2)
    factors = (torch.tensor([value]) for value in (1.3, 0.7, 1.2, 0.0))
    torch.testing.assert_close(adjust_colours(image, *factors), expected, atol=1e-3, rtol=0)


def test_a_third_of_a_turn_of_hue_agrees_with_torchvision():
    image, one = random_images(1, 8), torch.ones(1)
    turned = adjust_colours(image, one, one, one, one / 3)
    torch.testing.assert_close(turned, reference.adjust_hue(image, 1 / 3), atol=1e-4, rtol=0)


def test_fgde_transforms_and_their_labels():
    images = random_images(2, 4)
    identity, turned, shifted = apply_transforms(images, NAMED_SETS["fgde"]).unbind(1)
    assert identity.equal(images)
    assert turned.equal(images.rot90(2, (2, 3)))
    assert shifted.equal(images[:, [1, 2, 0]])
    assert virtual_labels(torch.tensor([0, 5]), 3).tolist() == [[0, 1, 2], [15, 16, 17]]


@pytest.mark.parametrize("name", NAMED_SETS)
def test_every_transform_of_a_grey_image_differs(name):
    grey = random_images(1, 4)[:, :1].expand(-1, 3, -1, -1)
    views = apply_transforms(grey, for_grey_images(NAMED_SETS[name]))[0]
    assert len(views.flatten(1).unique(dim=0)) == len(NAMED_SETS[name])
