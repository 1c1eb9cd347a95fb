"""Reading search spaces, and the points that they span."""

import random
from pathlib import Path

import pytest

from fscil_ray.errors import UserError
from fscil_ray.search.space import read_space

SPACES = Path(__file__).parents[2] / "search_spaces"
TAUS = {"method.tau": [0.1, 0.2]}
TIED = [
    {"protocol.base_classes": 12, "protocol.ways": 4},
    {"protocol": {"base_classes": 16, "ways": 3}},
]


def points(content, overrides=None):
    dimensions = read_space(content, overrides or {}).dimensions
    listed = [dimensions.point(values) for values in dimensions.grid()]
    assert len(listed) == dimensions.size
    return [tuple(point.values()) for point in listed]


def test_a_range_takes_its_type_from_the_setting():
    ranges = {"method.tau": {"low": 0, "high": 1}, "method.crop_size": {"low": 16.0, "high": 32.0}}
    assert [d.domain.whole for d in read_space({"search": ranges}, {}).dimensions] == [False, True]


def test_steps_turn_a_range_into_choices():
    rates = {"train.lr": {"low": 1e-4, "high": 0.1, "log": True, "steps": 4}}
    assert points({"search": rates}) == [(1e-4,), (1e-3,), (1e-2,), (0.1,)]
    assert points({"search": {"image_size": {"low": 32, "high": 96, "steps": 3}}})[1] == (64,)


def test_tied_settings_move_together():
    expected = [(12, 4, 0.1), (12, 4, 0.2), (16, 3, 0.1), (16, 3, 0.2)]
    assert points({"tied": {"base": TIED}, "search": TAUS}) == expected


def test_a_condition_may_name_a_setting_a_group_or_a_tied_key_in_any_order():
    search = {
        "method.tau": {"choices": [0.1, 0.2], "when": {"base": "few"}},
        "train.lr": {"choices": [1, 2], "when": {"protocol.ways": 3, "backbone": ["resnet20"]}},
        "backbone": ["resnet18", "resnet20"],
    }
    tied = {"base": dict(zip(("few", "many"), TIED, strict=True))}
    assert points({"search": search, "tied": tied}) == [
        (12, 4, "resnet18", 0.1),
        (12, 4, "resnet18", 0.2),
        (12, 4, "resnet20", 0.1),
        (12, 4, "resnet20", 0.2),
        (16, 3, "resnet18"),
        (16, 3, "resnet20", 1),
        (16, 3, "resnet20", 2),
    ]


def test_a_setting_is_searched_only_for_the_methods_that_have_it():
    search = TAUS | {"method.name": ["frozen", "savc", "fgde"], "train.epochs": [5]}
    expected = [("frozen",), ("savc", 5), ("fgde", 0.1, 5), ("fgde", 0.2, 5)]
    assert points({"search": search}) == expected


@pytest.mark.parametrize(
    ("key", "written", "kept"),
    [
        ("method.tau", ["0.125", 0.125, "1.25e-1", 0.25], [0.125, 0.25]),
        ("train.epochs", ["5", 5.0, 5], [5]),
        ("pretrained", ["yes", True, "off", 0], [True, False]),
        ("pretrained", ["/weights/a.pt", "/weights/old/../a.pt"], ["/weights/a.pt"]),
        ("backbone", ["resnet18", "resnet18.tv_in1k"], ["resnet18"]),
        ("backbone", ["resnet18", "resnet18.a1_in1k"], ["resnet18", "resnet18.a1_in1k"]),
        ("backbone", ["resnet50", "resnet50.a1_in1k"], ["resnet50"]),
    ],
)
@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_choices_that_validate_alike_are_one(key, written, kept, sampler):
    content = {"search": {key: written}, "sampler": sampler}
    assert repr(points(content)) == repr([(value,) for value in kept])
    assert read_space(content, {}).trials == len(kept)


@pytest.mark.parametrize(
    ("first", "second", "config", "count"),
    [
        ({"method.tau": "0.5", "draws": 2}, {"draws": "2", "method.tau": 0.5}, {}, 1),
        ({"method.transforms": "rotate2"}, {"method.transforms": ["identity", "rot180"]}, {}, 1),
        ({"method": "savc"}, {"method": ["savc"]}, {}, 1),
        ({"method.scale": "16"}, {}, {}, 1),  # its default
        ({"compile": "auto"}, {"compile": None}, {}, 1),
        ({"train.lr": 0.1}, {}, {"train.lr": 0.1}, 1),
        ({"train.lr": 0.1}, {}, {"train.lr": 0.2}, 2),
        ({"method.transforms": "rotate2"}, {}, {"method": "savc"}, 1),  # its default
        ({"method.transforms": "rotate2"}, {}, {"method": "fgde"}, 2),
    ],
)
def test_tied_options_that_validate_alike_are_one(first, second, config, count):
    assert len(points({"tied": {"group": [first, second]}, "config": config})) == count


def test_an_option_is_kept_if_it_differs_for_any_searched_method():
    tied = {"group": [{"method.transforms": "rotate2"}, {}]}
    assert len(points({"tied": tied, "search": {"method.name": ["savc", "fgde"]}})) == 4


def test_a_condition_holds_however_its_value_is_spelled():
    search = {"seeds": ["1", 2], "draws": when(seeds=1, backbone="resnet18.tv_in1k")}
    assert points({"search": search, "config": {"backbone": "resnet18"}}) == [(1, 1), (1, 2), (2,)]
    tied = {"group": {"a": {"seeds": "1"}, "b": {"seeds": 1}, "c": {"seeds": 2}}}
    for condition in (when(group="b"), when(seeds=1)):
        assert len(points({"tied": tied, "search": {"draws": condition}})) == 3


@pytest.mark.parametrize("seed", range(10))
def test_the_size_is_the_number_of_distinct_points(seed):
    chance, search = random.Random(seed), {}
    for key in ("draws", "seeds", "train.epochs", "protocol.shots", "method.local_crops"):
        entry = {"choices": list(range(1, chance.randint(2, 4)))}
        if search and chance.random() < 0.6:
            entry["when"] = {chance.choice(list(search)): 1}
        search[key] = entry
    dimensions = read_space({"search": search}, {}).dimensions
    assert len({tuple(values.items()) for values in dimensions.grid()}) == dimensions.size


def test_set_fixes_a_searched_key_or_gives_it_other_choices():
    space = read_space(SPACES / "smoke.yaml", {"method.tau": 0.2}, trials=50)
    assert (space.fixed["method.tau"], space.trials) == (0.2, 8)
    assert points({"search": TAUS}, {"method.tau": [0.3, 0.4]}) == [(0.3,), (0.4,)]
    assert points({"tied": {"base": TIED}}, {"protocol.ways": 2}) == [(12,), (16,)]


@pytest.mark.parametrize(
    ("text", "seconds"), [(90, 90), ("90", 90), ("1h30m", 5400), ("1.5 d", 129_600)]
)
def test_time_budgets(text, seconds):
    assert read_space({"search": TAUS}, {}, time_budget=text).file.time_budget == seconds


def when(**condition):
    return {"choices": [1, 2], "when": condition}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"search": {"method.tua": [0.1]}}, "Did you mean 'method.tau'"),
        ({"search": {"method.tau": [0.1, 7]}}, "method.tau=7"),
        ({"search": {"method.tau": 0.1}}, "list of choices"),
        ({"search": {"method.tau": {"low": 0.5, "high": 0.1}}}, "low must be below high"),
        ({"search": {"method.tau": {"low": 0.1, "hihg": 1}}}, "search.method.tau.high"),
        ({"search": {"protocol.seed": [0, 1]}}, "would be another's validation images"),
        ({"search": TAUS, "config": {"method": "savc"}}, "savc has no such"),
        ({"search": TAUS, "config": {"method": {"tau": 1}}}, "both"),
        ({"serach": TAUS}, "Did you mean 'search'"),
        ({}, "searches nothing"),
        ({"search": {"base": TIED}}, "go under 'tied'"),
        ({"tied": {"base": TIED[0]}}, "list of options"),
        ({"tied": {"status": TIED}}, "Choose another"),
        ({"tied": {"base": [{"protocol.way": 4}]}}, "Did you mean 'protocol.ways'"),
        ({"tied": {"base": TIED}, "search": {"protocol.ways": [2]}}, "searched twice"),
        ({"search": {"draws": when(seed=1), "seeds": [1]}}, "Did you mean 'seeds'"),
        ({"search": {"draws": when(seeds=3), "seeds": [1, 2]}}, "seeds is never 3"),
        ({"search": {"draws": when(seeds=1), "seeds": when(draws=1)}}, "in a circle"),
        ({"search": {"draws": when(seeds=1), "seeds": {"low": 1, "high": 3}}}, "names the range"),
        ({"search": {"method.tau": {"low": 0, "high": 1}}, "sampler": "grid"}, "steps: 5"),
        ({"search": TAUS, "objective": "seconds"}, "name an accuracy"),
        ({"search": TAUS, "time_budget": "monday"}, "such as 90s"),
        (
            {"search": {"train.epochs": {"low": 1, "high": 1e9}}, "sampler": "grid"},
            "limit is 100,000",
        ),
    ],
)
def test_bad_spaces(content, message):
    with pytest.raises(UserError, match=message):
        read_space(content, {})
