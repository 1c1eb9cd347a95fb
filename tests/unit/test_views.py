import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as reference

from fscil_ray.views.colour import adjust_colours, random_colours
from fscil_ray.views.crops import global_boxes, local_boxes, random_views, resized_crops
from fscil_ray.views.transform_sets import (
    NAMED_SETS,
    apply_transforms,
    for_grey_images,
    virtual_labels,
)
from tests.helpers import batch_of, random_images


@pytest.mark.parametrize("size", [6, 24, 60])
def test_crops_agree_with_pillow(size):
    images = random_images(4, 40)
    boxes = global_boxes(batch_of(images).uniform, 0.1)
    mirrored = torch.tensor([[False], [True], [False], [True]])
    crops = resized_crops(images, boxes, size, mirrored)
    for image, box, flip, crop in zip(images, boxes[:, 0], mirrored, crops[:, 0], strict=True):
        left, top, width, height = (40 * box).tolist()
        region = (left, top, min(left + width, 40), min(top + height, 40))
        expected = Image.fromarray(image[1].numpy()).resize((size, size), Image.BILINEAR, region)
        np.testing.assert_allclose(crop[1].flip(-1) if flip else crop[1], expected, atol=1e-4)


def test_copies_of_an_image_get_their_own_draws():
    batch = batch_of(random_images(1, 16).expand(64, -1, -1, -1))
    views = random_views(batch.images, global_boxes(batch.uniform, 0.08), 16, batch.uniform)
    assert len(views.flatten(1).unique(dim=0)) > 55  # a box may be the whole image
    assert len(random_colours(batch.images[:, None], batch.uniform).flatten(1).unique(dim=0)) > 40


def test_local_boxes_are_small_inside_the_image_and_overlap_the_key():
    uniform = batch_of(torch.zeros(2000, 1)).uniform
    anchors = global_boxes(uniform, 0.2)
    boxes = local_boxes(uniform, 4, anchors)
    start, sides = boxes[..., :2], boxes[..., 2:]
    assert 0.22 <= sides.min() < 0.23 and 0.36 < sides.max() <= 0.37
    assert start.min() >= 0 and (start + sides).max() <= 1
    end = torch.minimum(start + sides, anchors[..., :2] + anchors[..., 2:])
    shared = (end - torch.maximum(start, anchors[..., :2])).clamp(min=0).prod(-1)
    assert (shared >= 0.1 * sides.prod(-1)).float().mean() > 0.995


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
