import random
import re
from dataclasses import replace

import pytest

from fscil_ray.config.schema import ProtocolSettings
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.protocol import resolve_protocol
from fscil_ray.data.split import Split
from fscil_ray.errors import UserError
from fscil_ray.search.validation import with_validation
from tests.helpers import catalog_of

PLANKTON = catalog_of({f"c{n:02}": 270 if n % 3 else 50 for n in range(41)})


def split_of(catalog, training_seed=0, **settings):
    return Split(*resolve_protocol(ProtocolSettings(**settings), catalog), training_seed)


def test_emds7():
    split = split_of(PLANKTON, name="emds7")
    assert [numbers.stop for numbers in split.protocol.sessions] == [20, 23, 26, 29, 32, 35, 38, 41]
    assert [len(split.support(session).labels) for session in range(8)] == [500] + [9] * 7
    assert {len(images) for images in split.holdout.test.values()} == {108, 20}
    assert (split.protocol.resize, split.protocol.replay) == ("stretch", False)


def test_fgde_takes_base_classes_among_those_with_enough_images():
    split = split_of(PLANKTON, name="fgde")
    assert [len(split.support(session).labels) for session in range(5)] == [3200, 15, 15, 15, 15]
    assert len(split.protocol.sessions) == 5


def test_the_split_is_the_same_on_every_machine():
    # Pinned, because a change here would change the split of every published run.
    split = split_of(catalog_of(dict.fromkeys("abcde", 8)), base_samples=2, shots=1)
    assert "".join(split.protocol.classes) == "ecbad"
    assert [sample.path for sample in split.support(0).samples[:2]] == ["e/0.png", "e/6.png"]
    assert [sample.path for sample in split.queries("test").samples[:2]] == ["e/1.png", "e/4.png"]


def test_file_names_and_order_do_not_matter():
    renamed = [sample._replace(path=sample.digest) for sample in reversed(PLANKTON.samples)]
    ours, theirs = (split_of(c, name="emds7") for c in (PLANKTON, Catalog(None, renamed, [])))
    assert ours.support(0).digests == theirs.support(0).digests
    assert set(ours.queries("test").digests) == set(theirs.queries("test").digests)


def test_seeds_and_draws_change_the_shots_but_not_the_test_set():
    first, second = (split_of(PLANKTON, seed, name="emds7") for seed in (0, 1))
    assert first.queries("test") == second.queries("test")
    assert first.support(1, 0) != first.support(1, 1) != second.support(1, 1)
    assert first.support(0, 0) == first.support(0, 1) != second.support(0, 0)
    assert first.protocol.classes != split_of(PLANKTON, name="emds7", seed=1).protocol.classes


def test_base_counts_share_the_class_order_and_the_last_session_may_be_short():
    twelve, sixteen = (split_of(PLANKTON, name="fgde", base_classes=n).protocol for n in (12, 16))
    assert twelve.classes == sixteen.classes
    assert [len(numbers) for numbers in twelve.sessions] == [12, 3, 3, 3, 3, 3, 1]


@pytest.mark.parametrize("seed", range(30))
def test_copies_and_groups_never_cross_sides(seed):
    chance = random.Random(seed)
    samples = catalog_of({label: chance.randint(25, 50) for label in "abcdef"}).samples
    samples = [s._replace(group=f"{s.label}{chance.randrange(12)}") for s in samples]
    samples += [s._replace(path=f"copy {s.path}", group=None) for s in chance.sample(samples, 20)]
    samples += [s._replace(label="a", group=None) for s in chance.sample(samples, 2)]
    settings = ProtocolSettings(seed=seed, base_samples=8, shots=3)
    protocol, holdout = resolve_protocol(settings, Catalog(None, samples, []))
    holdout = with_validation(holdout, protocol, settings)
    sides = [
        {mark for images in side.values() for s in images for mark in (s.digest, s.group)} - {None}
        for side in (holdout.train, holdout.validation, holdout.test)
    ]
    assert all(sides) and sum(map(len, sides)) == len(set.union(*sides))
    shots = [(s.label, s.digest) for s in Split(protocol, holdout, 0).support(1).samples]
    assert len(set(shots)) == len(shots)


def test_a_given_test_side_is_kept_without_copies_of_training_images():
    samples = [
        sample._replace(side="test" if sample.path.endswith("0.png") else "train")
        for sample in catalog_of({"a": 5, "b": 5}).samples
    ]
    samples.append(samples[1]._replace(path="leak.png", side="test"))
    split = split_of(Catalog(None, samples, []))
    assert [sample.path for sample in split.queries("test").samples] in (
        ["a/0.png", "b/0.png"],
        ["b/0.png", "a/0.png"],
    )
    assert "leak.png" in split.holdout.notes[0]


@pytest.mark.parametrize("seed", range(100))
def test_following_the_errors_advice_gives_a_protocol_that_fits(seed):
    chance = random.Random(seed)
    sizes = [chance.choice([1, 3, 6, 20, 20, 60]) for _ in range(chance.randint(3, 45))] + [9, 9]
    catalog = catalog_of({f"c{n}": size for n, size in enumerate(sizes)})
    settings = {"name": chance.choice(["emds7", "fgde", None])}
    for key in chance.sample(["base_classes", "base_samples", "ways", "shots", "sessions"], 2):
        settings[key] = chance.randint(2, 12)
    try:
        split_of(catalog, **settings)
    except UserError as error:
        advice = re.findall(r"--set protocol\.(\w+)=(\d+)", str(error))
        settings |= {key: int(value) for key, value in advice}
    split = split_of(catalog, **settings)
    protocol = split.protocol
    assert len(split.support(0).labels) == protocol.base_classes * protocol.base_samples
    assert resolve_protocol(ProtocolSettings(**pinned(protocol)), catalog)[0] == protocol


def pinned(protocol):
    return {key.removeprefix("protocol."): value for key, value in protocol.as_settings().items()}


def test_a_small_class_is_named_with_what_it_has_and_needs():
    with pytest.raises(UserError, match=r"(?s)'rare' has 3 .* needs 5 .*protocol\.shots=3"):
        split_of(catalog_of({"a": 20, "b": 20, "rare": 4}), shots=5)


def test_validation_says_what_it_cost():
    settings = ProtocolSettings(
        classes=["a", "b", "c", "d"], base_classes=2, base_samples=15, shots=3
    )
    protocol, holdout = resolve_protocol(settings, catalog_of({"a": 20, "b": 40, "c": 20, "d": 4}))
    reserved = with_validation(holdout, protocol, settings)
    assert [len(reserved.validation[label]) for label in "abcd"] == [3, 6, 3, 0]
    assert reserved.test == holdout.test
    assert "a (12)" in reserved.notes[0] and reserved.notes[1].endswith(": d.")
    with pytest.raises(UserError, match="cannot be ranked"):
        with_validation(holdout, replace(protocol, shots=30), settings)
