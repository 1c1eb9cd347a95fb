import numpy as np
import pytest
import torch
from scipy.fft import dctn, idctn

from fscil_ray.training.views.bands import BandSplit, dct_matrix
from tests.helpers import random_images


@pytest.mark.parametrize("size", [8, 31, 224])
def test_dct_agrees_with_scipy_and_keeps_energy(size):
    image, basis = random_images(1, size)[0, 0], dct_matrix(size)
    coefficients = basis @ image @ basis.T
    np.testing.assert_allclose(coefficients, dctn(image.numpy(), norm="ortho"), atol=1e-4)
    torch.testing.assert_close(basis.T @ coefficients @ basis, image)
    assert coefficients.norm().item() == pytest.approx(image.norm().item(), rel=1e-5)


@pytest.mark.parametrize(
    ("size", "tau", "cutoff"),
    [(224, 0.25, 56), (100, 0.29, 29), (32, 0.06, 1), (33, 0.5, 16), (16, 0, 0), (16, 1.5, 24)],
)
def test_bands_agree_with_scipy(size, tau, cutoff):
    images = random_images(2, size)
    mask = np.add.outer(np.arange(size), np.arange(size)) <= cutoff
    spectrum = dctn(images.numpy(), axes=(2, 3), norm="ortho")
    for band, kept in zip(BandSplit(size, tau)(images), (mask, ~mask), strict=True):
        expected = idctn(spectrum * kept, axes=(2, 3), norm="ortho")
        np.testing.assert_allclose(band, expected, atol=1e-5)


def test_default_cutoff_keeps_1653_coefficients():
    assert BandSplit(224, 0.25).mask.sum() == 1653


def test_constant_image_and_full_cutoff_leave_no_high_band():
    assert BandSplit(16, 0.1)(torch.full((1, 3, 16, 16), 0.7))[1].abs().max() < 1e-6
    assert BandSplit(16, 2)(random_images(1, 16))[1].abs().max() < 1e-5


@pytest.mark.parametrize(("u", "v", "band"), [(4, 4, 0), (8, 0, 0), (4, 5, 1), (0, 9, 1)])
def test_a_cosine_lands_wholly_in_one_band(u, v, band):
    image = torch.outer(dct_matrix(32)[u], dct_matrix(32)[v])
    torch.testing.assert_close(BandSplit(32, 0.25)(image)[band], image)
