"""Intervals and marks, on simulated methods whose true accuracy is known."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special, stats

from fscil_ray.reporting.answers import Answers
from fscil_ray.reporting.comparison import Entry
from fscil_ray.reporting.statistics.intervals import accuracy_interval, difference
from fscil_ray.reporting.statistics.metric_values import scores
from fscil_ray.reporting.statistics.ranking import holm, lags, standings
from fscil_ray.reporting.tables.table import Standing
from fscil_ray.storage.manifests import MethodFacts, RunManifest
from fscil_ray.storage.run_folder import Run

CLASSES_SEEN = [3, 5, 6]
CLASS_SHARES = np.array([3, 2, 1, 1, 2, 1]) / 10
CLASS_EASE = np.array([0.9, 0.6, 0.3, 0, -0.2, -0.4])
SESSION_EASE = np.array([0.4, 0.15, 0])
HAS_SHOTS = np.array([0, 1, 1])
SHARED_DIFFICULTY = 0.8  # the deviation of what makes an image hard for every method
METRICS = [0, 1, "accuracy", "class_mean_accuracy", "base_accuracy", "novel_accuracy"]
METRICS += ["hm_base_novel", "average_accuracy", "performance_drop", "hm_sessions"]
METRICS += ["average_hm", "average_gacc"]
WITH_BARS = [0, 1, 2, "base_accuracy", "novel_accuracy"]


class Mix(NamedTuple):
    """A method is right where its skill and these normal terms, by deviation, sum to above 0."""

    seed: float
    draw: float
    image: float  # how well an image suits this method, in every seed and draw
    luck: float  # anew for each image and draw
    images: int
    draws: int = 5


MIXES = {
    "seeds": Mix(0.3, 0.02, 0.1, 0.2, 300),
    "draws": Mix(0, 0.3, 0.1, 0.2, 300),
    "images": Mix(0, 0, 0.6, 0.05, 60),
    "luck": Mix(0, 0, 0, 0.8, 60),
    "all": Mix(0.05, 0.08, 0.4, 0.4, 300),
    "one draw": Mix(0.05, 0.08, 0.4, 0.4, 300, draws=1),
}


def metrics_of(recalls, sizes):
    """From each class's recall in percent, (..., sessions, classes)."""

    def accuracy(session, classes):
        return recalls[..., session, classes] @ sizes[classes] / sizes[classes].sum()

    each = np.array([accuracy(n, slice(seen)) for n, seen in enumerate(CLASSES_SEEN)])
    base = np.array([accuracy(n, slice(3)) for n in range(3)])
    new = np.array([accuracy(n, slice(3, CLASSES_SEEN[n])) for n in (1, 2)])
    harmonic = 2 * base[1:] * new / (base[1:] + new)
    # With 3 base classes and 2 ways, gAcc counts the base session not at all and once.
    later = accuracy(2, slice(3, 5)) + accuracy(2, slice(5, 6))
    gacc = base[0] + new[0] + (base[1] + new[0]) / 2 + later / 2 + (base[2] + later) / 3
    return dict(enumerate(each)) | {
        "accuracy": each[-1],
        "class_mean_accuracy": recalls[..., -1, :].mean(-1),
        "base_accuracy": base[-1],
        "novel_accuracy": new[-1],
        "hm_base_novel": harmonic[-1],
        "average_hm": harmonic.mean(0),
        "average_gacc": gacc / 6,
        "by session": {
            "base_accuracy": np.stack(base, -1),
            "novel_accuracy": np.stack([np.nan * new[0], *new], -1),
        },
        "average_accuracy": each.mean(0),
        "performance_drop": each[0] - each[-1],
        "hm_sessions": len(each) / (1 / each).sum(0),
    }


def entry_of(correct, labels, trained=True):
    """`correct` is (seeds, draws, sessions, images)."""
    sizes = np.bincount(labels)
    found = metrics_of(100 * np.add.reduceat(correct, sizes.cumsum() - sizes, -1) / sizes, sizes)
    accuracies = np.stack([found[n] for n in range(len(CLASSES_SEEN))], -1)
    by_session = found.pop("by session")
    facts = MethodFacts(train={"epochs": 1} if trained else None, pretrained=True)
    run = Run(Path(), RunManifest(identity={}, methods={"m": facts}))
    answers = Answers(labels, correct[:, :, -1], confusion=None)
    return Entry(run, "m", "net", accuracies, found, {}, answers, CLASSES_SEEN, None, by_session)


def truth(mix, skill):
    in_every_session = [SHARED_DIFFICULTY, mix.seed, mix.luck, mix.image, mix.image / 2]
    deviation = np.hypot(np.linalg.norm(in_every_session), mix.draw * HAS_SHOTS[:, None])
    margins = skill + CLASS_EASE + SESSION_EASE[:, None]
    return metrics_of(100 * special.ndtr(margins / deviation), CLASS_SHARES)


def experiment(chance, mix, seeds, skills):
    """Methods on one new test set. With one seed they train nothing."""
    labels = np.repeat(range(6), (CLASS_SHARES * mix.images).round().astype(int))
    ease = CLASS_EASE[labels] + chance.normal(0, SHARED_DIFFICULTY, mix.images)
    entries = []
    for skill in skills:
        by_draw = chance.normal(0, mix.draw, (seeds, mix.draws, 1, 1)) * HAS_SHOTS[:, None]
        by_draw = by_draw + chance.normal(0, mix.luck, (seeds, mix.draws, 1, mix.images))
        by_image = chance.normal(0, mix.image, mix.images)
        by_image = by_image + chance.normal(0, mix.image / 2, (len(CLASSES_SEEN), mix.images))
        by_seed = chance.normal(0, mix.seed, (seeds, 1, 1, 1))
        correct = skill + ease + SESSION_EASE[:, None] + by_image + by_seed + by_draw > 0
        correct[:, :, 0] = correct[:, :1, 0]  # a seed's draws share session 0
        entries.append(entry_of(correct, labels, trained=seeds > 1))
    return entries


def measured(mix, seeds, repeats, differences, bars=()):
    """By kind and metric: the coverage, the power, and the mean width over the ideal one."""
    chance, skills = np.random.default_rng([seeds, mix.images]), (0.6, 0.3)
    found = defaultdict(list)
    for _ in range(repeats):
        first, second = experiment(chance, mix, seeds, skills)
        for metric in differences:
            gap = difference(scores(first, metric), scores(second, metric))
            found["difference", metric].append((gap.mean, *gap.interval))
        for metric in bars:
            own = scores(first, metric)
            found["bar", metric].append((own.values.mean(), *accuracy_interval(own)))
    better, worse = (truth(mix, skill) for skill in skills)
    results = {}
    for (kind, metric), rows in found.items():
        true = better[metric] if kind == "bar" else better[metric] - worse[metric]
        means, lows, highs = np.transpose(rows)
        covered, ideal = (lows <= true) & (true <= highs), 2 * 1.96 * means.std()
        results[kind, metric] = covered.mean(), (lows > 0).mean(), (highs - lows).mean() / ideal
    return results


def mixes_for(seeds):
    """One seed's interval is for that seed, and needs draws."""
    if seeds > 1:
        return MIXES
    return {name: MIXES[name]._replace(seed=0) for name in ("draws", "images", "luck", "all")}


def least_coverage(repeats):
    """What a true 95% stays above, in 999 simulations of 1,000."""
    return stats.binom.ppf(0.001, repeats, 0.95) / repeats


@pytest.mark.parametrize("seeds", [1, 2, 3, 5])
def test_a_difference_is_covered_and_its_interval_is_not_needlessly_wide(seeds):
    results = [measured(mix, seeds, 200, ["accuracy"]) for mix in mixes_for(seeds).values()]
    coverages, _, widths = np.transpose([result["difference", "accuracy"] for result in results])
    assert coverages.min() >= least_coverage(200) and coverages.mean() >= 0.95
    # The yardstick is a t-interval over the seeds, or over one seed's five draws.
    repeats = seeds if seeds > 1 else 5
    assert np.median(widths) < stats.t.ppf(0.975, repeats - 1) / 1.96


@pytest.mark.parametrize(("mix", "seeds"), [("images", 2), ("seeds", 3), ("all", 5)])
def test_every_metrics_difference_and_error_bar_is_covered(mix, seeds):
    results = measured(MIXES[mix], seeds, 100, METRICS, WITH_BARS)
    coverages, _, widths = np.transpose(list(results.values()))
    assert coverages.min() >= least_coverage(100) and np.median(widths) < 2


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 2, 3, 5])
def test_coverage_in_full(seeds):
    """With -s, it prints the figures of docs/reports.md."""
    coverages = []
    for name, mix in mixes_for(seeds).items():
        results = measured(mix, seeds, 2000, METRICS, WITH_BARS)
        coverage, power, width = results["difference", "accuracy"]
        lowest = min(results, key=results.get)
        coverages.append(results[lowest][0])
        lead = truth(mix, 0.6)["accuracy"] - truth(mix, 0.3)["accuracy"]
        print(
            f"{seeds} seeds, {name}: covers {coverage:.1%}, finds {lead:.1f} points in {power:.0%},"
            f" {width:.2f} x ideal. Lowest: {coverages[-1]:.1%} for {lowest}"
        )
    assert min(coverages) >= least_coverage(2000)


def right_on(counts, images=60, trained=True):
    """A method that gets its first so many images right, for each seed and draw."""
    correct = np.arange(images) < np.array(counts)[:, :, None, None]
    labels = np.repeat(range(6), images // 6)
    entry = entry_of(np.repeat(correct, len(CLASSES_SEEN), 2), labels, trained)
    return scores(entry, "accuracy")


@pytest.mark.parametrize(("seeds", "trained"), [(2, True), (5, True), (1, False)])
def test_a_lead_of_one_image_in_sixty_is_no_lead(seeds, trained):
    first, second = (right_on([[count] * 5] * seeds, trained=trained) for count in (45, 44))
    # That image and two imagined ones, on 60 images less 6 classes.
    margin = stats.t.ppf(0.975, 54) * np.sqrt(3) * 100 / 60
    assert difference(first, second).interval == pytest.approx(
        (100 / 60 - margin, 100 / 60 + margin)
    )
    assert standings([first, second]) == [Standing.BEST, Standing.NOT_SEPARATED]


def test_seeds_that_happen_to_agree_keep_the_doubt_of_their_draws():
    first = right_on([[400, 418, 436], [448, 418, 388]], images=600)
    gap = difference(first, right_on([[400] * 3] * 2, images=600))
    error_of_draws = np.sqrt((3**2 + 5**2) / 2 / 6)
    assert gap.mean == pytest.approx(3) and gap.margin > 1.96 * error_of_draws and gap.p > 0.05


def test_where_seeds_differ_widely_the_interval_is_a_t_interval_on_the_shared_seeds_and_draws():
    first = right_on([[3000, 3010, 3500], [4000] * 3, [5000, 5010, 3500], [3600, 3590, 4000]], 6000)
    second = right_on([[3500] * 2] * 4, 6000)
    second.values[1] = np.nan  # a seed that failed
    gap = difference(first, second)
    expected = stats.ttest_rel(*(each.values[[0, 2, 3], :2].mean(1) for each in (first, second)))
    assert (gap.seeds, gap.draws, gap.p) == (3, 2, pytest.approx(expected.pvalue, rel=0.01))
    assert gap.interval == pytest.approx(tuple(expected.confidence_interval()), rel=0.01)


def test_one_seed_tests_only_methods_that_train_nothing():
    best, poor = (right_on([[count] * 3], trained=False) for count in (55, 21))
    trained = right_on([[30, 31, 32]])
    assert difference(best, trained).interval == accuracy_interval(trained) == (None, None)
    assert standings([poor, best, trained]) == [Standing.BEHIND, Standing.BEST, Standing.UNTESTED]
    assert standings([poor, best, poor], lower_wins=True)[::2] == [Standing.BEST] * 2


def test_holms_correction_by_hand():
    assert holm([0.04, None, 0.01, 0.03, 0.6]) == pytest.approx([0.09, None, 0.04, 0.09, 0.6])


def among_equals(seeds, methods, repeats):
    """How often a method is marked as behind, and how often its lag's interval holds zero."""
    chance, behind, covered = np.random.default_rng(0), [], []
    for _ in range(repeats):
        entries = experiment(chance, MIXES["seeds"], seeds, [0.5] * methods)
        ranked = sorted((scores(e, "accuracy") for e in entries), key=lambda s: -s.values.mean())
        behind += [standing == Standing.BEHIND for standing in standings(ranked)]
        covered += [lag.interval[1] >= 0 for lag in lags(ranked[0], ranked[1:])]
    return np.mean(behind), np.mean(covered)


def test_the_luckiest_of_equal_methods_is_not_shown_to_lead():
    behind, covered = among_equals(seeds=5, methods=12, repeats=40)
    assert behind <= 0.05 and covered >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_coverage_in_full_among_25_equal_methods(seeds):
    behind, covered = among_equals(seeds, methods=25, repeats=400)
    print(f"{seeds} seeds, 25 equal methods: {behind:.1%} marked behind, {covered:.1%} covered")
    assert behind <= 0.05 and covered >= 0.94
