"""Effects and importance, on made-up objectives whose true ones are known."""

import math
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

from fscil_ray.api.demo import SPACE
from fscil_ray.reporting.console.sweep_json import sweep_json
from fscil_ray.reporting.figures import sweep_figures as figures
from fscil_ray.reporting.statistics.effects import effects
from fscil_ray.reporting.tables.display_names import NO_NAMES
from fscil_ray.reporting.tables.sweep_tables import result_tables
from fscil_ray.search.space import read_space
from fscil_ray.search.study import Study
from fscil_ray.storage.manifests import SweepManifest
from fscil_ray.storage.sweep_folder import Sweep
from fscil_ray.storage.trial import Trial

CROP, TAU = "method.crop_size", "method.tau"


def sweep_of(points, scores, **identity):
    trials = [Trial(n, *pair) for n, pair in enumerate(zip(points, scores, strict=True))]
    searched = list(dict.fromkeys(key for point in points for key in point))
    manifest = SweepManifest(identity=identity | {"objective": "accuracy"}, searched=searched)
    return Sweep(Path("nowhere"), manifest, trials)


def demo_sweep(score, trials=8, seed=0):
    space = read_space(SPACE, {}, seed=seed)
    study, points, scores = Study(space), [], []
    for number in range(trials):
        points.append(study.ask(number).point)
        scores.append(score(points[-1]))
        study.tell(Trial(number, points[-1], scores[-1]))
    [tau] = [dimension.domain for dimension in space.dimensions if dimension.name == TAU]
    return sweep_of(points, scores, **{TAU: asdict(tau)})


def named(keys, rows):
    return [dict(zip(keys, row, strict=True)) for row in rows]


@pytest.mark.parametrize(("trials", "seed"), [(8, 0), (8, 1), (8, 2), (20, 0)])
def test_the_one_setting_that_matters_gets_nearly_all_the_importance(trials, seed):
    crop, *others = effects(demo_sweep(lambda point: 20 + 2.5 * point[CROP], trials, seed))
    assert crop.setting == CROP and crop.importance > (99 if trials > 8 else 85)
    assert crop.levels[1].effect - crop.levels[0].effect == pytest.approx(10)
    assert all(other.importance < 10 for other in others)
    assert max(abs(level.effect) for other in others for level in other.levels) < 1e-6


def test_a_range_with_its_best_value_in_the_middle_is_found_through_noise():
    chance = np.random.default_rng(0)
    tau, *others = effects(
        demo_sweep(lambda p: 60 - 10 * math.log(p[TAU] / 0.17) ** 2 + chance.normal(0, 0.5), 20)
    )
    assert tau.setting == TAU and tau.importance > 90
    assert all(other.importance < 3 for other in others)


def test_noise_alone_seldom_makes_a_setting_important():
    chance, points = np.random.default_rng(0), [t.point for t in demo_sweep(lambda _: 0).trials]
    sweeps = (sweep_of(points, chance.normal(60, 3, 8), **{TAU: {"log": True}}) for _ in range(200))
    misled = [(effects(sweep)[0].importance or 0) > 25 for sweep in sweeps]
    assert np.mean(misled) < 0.08


def test_an_effect_allows_for_a_setting_that_mostly_went_with_it():
    rows = 4 * [(0, 0), (1, 1)] + [(0, 1), (1, 0)]
    a, b = effects(sweep_of(named("ab", rows), [50 + 10 * a + 2 * b for a, b in rows]))
    assert [level.effect for level in (*a.levels, *b.levels)] == pytest.approx([-5, 5, -1, 1])
    assert (a.importance, b.importance) == pytest.approx((2500 / 26, 100 / 26), abs=5)
    assert [level.mean for level in b.levels] == pytest.approx([52, 60])


def test_a_conditional_setting_is_measured_where_it_applies():
    points = [{"net": "small"}] * 3 + named(["net", "lr"], 2 * [("large", 1), ("large", 2)])
    net, lr = effects(sweep_of(points, [40] * 3 + [58, 62] * 2))
    assert net.importance > 85
    assert net.levels[1].effect - net.levels[0].effect == pytest.approx(20)
    assert [level.effect for level in lr.levels] == pytest.approx([-2, 2])


def test_settings_that_moved_together_get_words_in_the_table_the_json_and_the_figures():
    rows = 2 * [(a, a, c) for a, c in product((0, 1), (0, 1))]
    sweep = sweep_of(named("abc", rows), [50 + 6 * a + 8 * c for a, _, c in rows])
    c, a, b = sweep_json(sweep)["effects"]
    assert (c["importance"], c["reason"]) == (pytest.approx(64, abs=5), None)
    assert (a["reason"], b["reason"]) == ("not separated from b", "not separated from a")
    assert {a["importance"], *(level["effect"] for level in a["levels"])} == {None}
    row = result_tables(sweep)["effects"].rows[2]
    assert list(map(str, row)) == ["a", "not separated from b", "0", "4", "54.0", "-"]
    for figure in (figures.importance(sweep, NO_NAMES), figures.setting_effects(sweep, NO_NAMES)):
        assert "not separated from b" in {text.get_text() for text in figure.findobj(Text)}


def test_a_setting_that_two_others_determine_is_not_separated():
    rows = 3 * [(0, 0, 0), (0, 1, 1), (1, 0, 1)]
    found = effects(sweep_of(named("abc", rows), range(9)))
    assert {effect.reason for effect in found} == {"not separated from the other settings"}


def test_the_demos_few_trials_give_no_number():
    found = effects(demo_sweep(lambda point: 20 + 2.5 * point[CROP], SPACE["trials"]))
    assert {(effect.importance, effect.reason) for effect in found} == {(None, "too few trials")}
    assert {level.effect for effect in found for level in effect.levels} == {None}


def test_an_ablation_keeps_its_plain_differences():
    [crop] = effects(sweep_of(named([CROP], [[32], [64], [96]]), [50, 54, 61]))
    assert [level.effect for level in crop.levels] == pytest.approx([-5, -1, 6])
    assert crop.reason == "too few trials"


def test_a_setting_whose_other_value_never_finished_is_still_listed():
    points = named(["net", "lr"], product("ab", (1, 2)))
    lr, net = sorted(effects(sweep_of(points, [50, 54, None, None])), key=lambda e: e.setting)
    assert [level.effect for level in lr.levels] == pytest.approx([-2, 2])
    assert (net.reason, net.levels[0].effect) == ("too few trials", None)


def test_equal_scores_give_no_importance():
    assert {effect.reason for effect in effects(demo_sweep(lambda _: 62.1))} == {
        "all scores are equal"
    }
