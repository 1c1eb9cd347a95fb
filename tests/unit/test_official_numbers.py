"""Each method against the numbers that its authors' code gave on the same weights and inputs."""

from pathlib import Path

import pytest
import yaml

from fscil_ray.methods.registry import BUILT_IN, METHODS
from tests.official import cases
from tests.official.fixtures import summary

OFFICIAL = yaml.safe_load(Path(cases.__file__).with_name("numbers.yaml").read_text())


@pytest.mark.parametrize("name", cases.CASES)
def test_losses_gradients_scores_and_initial_scales_are_the_official_codes(name):
    case, official = cases.CASES[name](), OFFICIAL[name]
    assert case.found.keys() == official["found"].keys()
    for key, expected in official["found"].items():
        # One ReLU that rounds to the other side of zero shifts a gradient, but hardly a loss.
        share = 1e-2 if key.startswith("gradient") else 1e-4
        tolerance = share * max(map(abs, expected))
        assert summary(case.found[key]) == pytest.approx(expected, abs=tolerance), key
    assert case.initial == pytest.approx(official["initial"], rel=0.3)


def test_just_the_methods_with_such_numbers_say_that_they_match_code():
    checked = {case.split()[0] for case in cases.CASES}
    assert {name for name in BUILT_IN if "code" in METHODS[name].status} == checked
