import math
from dataclasses import replace

import pytest

from fscil_ray.outputs.trial import Trial
from fscil_ray.search.sampler import Sampler
from fscil_ray.search.space import read_space

TAU = {"method.tau": {"low": 0.001, "high": 1, "log": True}}


def searched(content, count, score=lambda point: 0.0, earlier=()):
    space = read_space(content, {})
    sampler, trials = Sampler(space, earlier), list(earlier)
    for number in range(len(trials), count):
        if (values := sampler.propose(number)) is None:
            break
        point = space.dimensions.point(values)
        trials.append(Trial(number, point, score(point), seconds=point.get("train.epochs")))
        sampler.learn(trials[-1])
    return trials


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_a_small_space_is_covered_without_a_repeat(sampler):
    search = {
        "method.name": ["savc", "fgde"],
        "method.tau": [0.1, 0.2],
        "draws": {"low": 1, "high": 3},
    }
    content = {"search": search, "sampler": sampler}
    trials = searched(content, 50)
    assert len(trials) == len({tuple(trial.point.items()) for trial in trials}) == 9
    assert searched(content, 50, earlier=trials[:4]) == trials


def test_the_search_starts_balanced_closes_in_and_resumes_as_if_unbroken():
    content = {"search": TAU | {"method.fusion": ["product", "sum"]}}

    def score(point):
        return -abs(math.log10(point["method.tau"] / 0.1)) - (point["method.fusion"] == "sum")

    trials = searched(content, 40, score)
    assert sum(trial.point["method.fusion"] == "sum" for trial in trials[:6]) == 3
    assert sum(trial.objective for trial in trials[20:]) / 20 > -0.7  # at random, -1.33
    assert searched(content, 40, score, trials[:13]) == trials


def test_with_two_objectives_the_search_seeks_accuracy_at_every_cost():
    """More epochs are better and dearer. The right tau is better for free."""
    search = TAU | {"train.epochs": {"low": 1, "high": 100}}

    def score(point):
        return point["train.epochs"] / 50 - abs(math.log10(point["method.tau"] / 0.1))

    late = searched({"search": search, "objective": ["seconds", "accuracy"]}, 80, score)[40:]
    misses = [abs(math.log10(trial.point["method.tau"] / 0.1)) for trial in late]
    assert sum(misses) / 40 < 0.6  # at random, 0.83
    assert min(trial.seconds for trial in late) < 25 and max(trial.seconds for trial in late) > 75


def test_pruned_points_are_not_proposed_again():
    content = {"search": {"draws": [1, 2, 3]}}
    pruned = [replace(t, objective=None, pruned=True) for t in searched(content, 2)]
    assert sorted(t.point["draws"] for t in searched(content, 9, earlier=pruned)) == [1, 2, 3]
