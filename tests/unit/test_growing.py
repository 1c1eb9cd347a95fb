"""Runs and sweeps that grow, class orders, and any model as a classifier. All without Ray."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import fscil_ray
from fscil_ray.api.sweep import _manifest
from fscil_ray.cli import app
from fscil_ray.common.files import read_json, write_json
from fscil_ray.data.catalog import read_catalog
from fscil_ray.errors import Failure, JobError, UserError
from fscil_ray.pipeline import debugging, results
from fscil_ray.reporting.comparison import comparisons
from fscil_ray.reporting.statistics.metric_values import scores
from fscil_ray.storage.out_folder import OutFolder
from fscil_ray.storage.run_folder import SCHEMAS
from tests.helpers import TINY, plan, space, trial_planner

RELEASED = Path(__file__).parents[1] / "released/0.2.0"
QUICK = TINY | {"backbone": "test_resnet", "image_size": 32, "train.epochs": 1}
QUICK |= {"method.name": "cosine", "method.local_crops": None, "data.find_copies": False}
MORE = {"method.name": ["frozen", "cosine"], "seeds": 2, "draws": 3}


@pytest.fixture
def run(images, tmp_path):
    def running(changes=None, out="out", **options):
        settings = {k: v for k, v in (QUICK | (changes or {})).items() if v is not None}
        return fscil_ray.run(
            images, tmp_path / out, settings=settings, debug=True, quiet=True, **options
        )

    return running


@pytest.fixture
def computed(monkeypatch):
    """The labels of the jobs that are run."""
    labels, score = [], debugging.run_sessions
    monkeypatch.setattr(
        debugging, "run_sessions", lambda *a: labels.append(a[0].label) or score(*a)
    )
    return labels


def rows_of(run):
    """Every table, without the times."""
    tables = {name: run.table(name).to_pylist() for name in SCHEMAS}
    return {
        name: [row | {"seconds": None} for row in rows if row.get("term") != "seconds"]
        for name, rows in tables.items()
    }


def test_a_run_grows_into_what_one_command_gives_and_computes_only_what_is_new(
    run, computed, cache
):
    run()
    run({"draws": 3})
    shutil.rmtree(cache.root)
    computed.clear()
    grown = run(MORE)
    assert computed == ["frozen, seed 0", "frozen, seed 1", "cosine, seed 1"]
    assert [(each.seeds, each.draws) for each in grown.manifest.earlier] == [(1, 2), (1, 3)]

    whole = run(MORE, out="whole")
    assert rows_of(grown) == rows_of(whole) and grown.manifest.finished
    assert grown.manifest.identity == whole.manifest.identity
    assert len({(each.folder / "config.yaml").read_text() for each in (grown, whole)}) == 1

    for change, cause in [
        ({"seeds": 1}, "seeds was 2"),
        ({"draws": 2}, "draws was 3"),
        ({"method.name": ["cosine", "savc"]}, "method.name was"),
        ({"seeds": 3, "train.lr": 0.02}, "train.lr was"),
        ({"method.name": ["frozen", "cosine", "savc"], "method.scale": 4}, "method.scale was"),
    ]:
        with pytest.raises(UserError, match=cause):
            run(MORE | change)
    with pytest.raises(UserError, match="replaces no results"):
        run(MORE | {"seeds": 3}, cache=False)
    assert rows_of(fscil_ray.open_run(grown.folder)) == rows_of(whole)


def test_a_new_method_may_bring_its_own_settings_and_defaults(run):
    untrained = {key: None for key in QUICK if key.startswith("train.")} | {"draws": None}
    assert run(untrained | {"method.name": "frozen"}).manifest.identity["draws"] == 5
    grown = run({"method.name": ["frozen", "finetune"], "method.session_epochs": 1, "draws": None})
    assert grown.summary["method"].to_pylist() == ["frozen"] * 5 + ["finetune"]


@pytest.mark.parametrize("stop", [(debugging, "run_sessions"), (results, "_predictions")])
def test_an_interrupted_extension_loses_nothing_and_goes_on(run, monkeypatch, stop):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    first = run({"method.name": "frozen"})
    before = rows_of(first)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*stop, interrupt)
        run({"method.name": "frozen", "seeds": 2})
    assert rows_of(fscil_ray.open_run(first.folder)) == before
    assert fscil_ray.open_run(first.folder).manifest.finished == (stop[0] is debugging)
    after = rows_of(run({"method.name": "frozen", "seeds": 2}))
    assert after["summary"][:2] == before["summary"] and len(after["summary"]) == 4


def test_a_failed_extension_keeps_the_folder_and_the_results_of_its_other_models(run, monkeypatch):
    def score(job, *others, real=debugging.run_sessions):
        return Failure("diverged") if job.method.name == "cosine" else real(job, *others)

    first = run({"method.name": "frozen"})
    monkeypatch.setattr(debugging, "run_sessions", score)
    with pytest.raises(JobError, match="1 of 1 models failed"):
        run({"method.name": ["frozen", "cosine"]})
    assert fscil_ray.open_run(first.folder) == first
    with pytest.raises(JobError, match="2 of 3 models failed"):
        run({"method.name": ["frozen", "cosine"], "seeds": 2})
    assert first.summary["seed"].to_pylist() == [0, 0, 1, 1]
    with pytest.raises(JobError, match="2 of 2 models failed"):  # and is not refused
        run({"method.name": ["frozen", "cosine"], "seeds": 2, "train.lr": 0.001})


def test_a_run_of_release_0_2_grows_unless_its_method_has_changed(images, tmp_path, computed):
    out = shutil.copytree(RELEASED / "run", tmp_path / "out")
    manifest = read_json(out / "manifest.json")  # the pictures' bytes depend on Pillow's version
    manifest["identity"]["data_fingerprint"] = read_catalog(images).fingerprint
    settings = TINY | {"method.name": ["frozen", "cosine"], "seeds": 2}

    manifest["methods"]["cosine"]["settings"]["scale"] *= 2
    write_json(out / "manifest.json", manifest)
    with pytest.raises(UserError, match="defaults of cosine have changed"):
        fscil_ray.run(images, out, settings=settings, debug=True, quiet=True)

    manifest["methods"]["cosine"]["settings"]["scale"] /= 2
    write_json(out / "manifest.json", manifest)
    grown = fscil_ray.run(images, out, settings=settings, debug=True, quiet=True)
    assert computed == ["frozen, seed 1", "cosine, seed 1"]
    for name in SCHEMAS:
        kept = [row for row in grown.table(name).to_pylist() if row["seed"] == 0]
        assert kept == fscil_ray.open_run(RELEASED / "run").table(name).to_pylist()
    assert grown.manifest.earlier[0].versions["fscil-ray"] == "0.2.0"


def test_a_sweep_takes_more_values_only_where_its_trials_stay_comparable(images, tmp_path):
    rates = {"low": 0.01, "high": 0.1}
    search = {"protocol.base_classes": [4, 5], "train.lr": rates, "method.name": ["cosine"]}
    options = {"plain": {"method.scale": 16}}

    def content(changes=None, tied=options):
        config = {key: QUICK[key] for key in ("backbone", "image_size", "data.find_copies")}
        return space(search | (changes or {}), tied={"kind": tied}, config=config)

    def planned(*changes):
        return fscil_ray.plan_sweep(content(*changes), images, tmp_path / "out", trials=1)

    with OutFolder(tmp_path / "out", _manifest(trial_planner(images, content()))).claimed():
        pass
    more = {"protocol.base_classes": [3, 4, 5], "train.lr": rates | {"high": 0.2}}
    assert planned(
        more | {"method.name": ["savc", "cosine"]}, {"sharp": {"method.scale": 32}} | options
    ).trials
    for changes, cause in [
        ({"protocol.base_classes": [3, 5]}, "base_classes was"),
        ({"train.lr": rates | {"low": 0.02, "high": 0.2}}, "train.lr was"),
        ({"protocol.base_classes": [4, 5, 6]}, "could not be ranked"),
    ]:
        with pytest.raises(UserError, match=cause):
            planned(changes)
    with pytest.raises(UserError, match="kind was"):
        planned({}, {"plain": {"method.scale": 8}})


def test_each_seed_has_its_own_class_order_and_the_report_pools_them(run, images):
    shuffled = run(MORE | {"protocol.shuffle_classes": True, "seeds": 3, "method.name": "frozen"})
    split = shuffled.table("split").to_pylist()
    base = [{r["label"] for r in split if (r["seed"], r["session"]) == (n, 0)} for n in range(3)]
    assert base[0] == set(plan(images, QUICK)[0].split.protocol.classes[:4])
    assert len(set(map(frozenset, base))) == 3
    tests = [{r["path"] for r in split if (r["seed"], r["role"]) == (n, "test")} for n in range(3)]
    assert tests[0] == tests[1] == tests[2]

    answers = shuffled.table("predictions").to_pylist()
    new = [r["label"] == r["predicted"] for r in answers if r["label"] not in base[r["seed"]]]
    summary = fscil_ray.Report(shuffled.folder).table("summary")
    assert summary.rows[0][summary.headers.index("new")].value == pytest.approx(100 * np.mean(new))
    assert "3 seeds x 3 draws, in 3 class orders" in summary.note
    [entry] = comparisons([shuffled])[0].entries
    for metric in ("base_accuracy", "novel_accuracy"):
        found = scores(entry, metric)
        np.testing.assert_allclose((found.correct * found.weights[:, None]).sum(-1), found.values)
    with pytest.raises(UserError, match="share one class order"):
        trial_planner(images, space({"draws": [1, 2]}, config={"protocol.shuffle_classes": True}))


def test_a_class_with_few_images_is_never_shuffled_into_the_base_session(images, tmp_path):
    data = shutil.copytree(images, tmp_path / "data")
    small = min(data.glob("*/"))
    for file in sorted(small.iterdir())[6:]:
        file.unlink()
    jobs = plan(data, QUICK | {"protocol.shuffle_classes": True, "seeds": 10})
    assert all(small.name in job.split.protocol.classes[4:] for job in jobs)


def test_any_model_of_a_run_is_saved_with_its_own_answers(run, images, tmp_path, cache):
    methods = ["cosine", "finetune"]
    changes = {"method.name": methods, "method.session_epochs": 1, "seeds": 2}
    finished = run(changes | {"protocol.shuffle_classes": True, "protocol.ways": 4})
    for method in methods:
        arguments = ["save", finished.folder, "--method", method, "--seed", 1, "--draw", 1]
        result = CliRunner().invoke(app, [*map(str, arguments), "--out", str(tmp_path / method)])
        assert result.exit_code == 0, result.exception
        wanted = {"method": method, "seed": 1, "draw": 1}.items()
        rows = [r for r in finished.table("predictions").to_pylist() if wanted <= r.items()]
        model = fscil_ray.Classifier(tmp_path / method)
        found = model.predict([images / row["path"] for row in rows], closed=True)
        assert [each.label for each in found] == [row["predicted"] for row in rows]
        shutil.rmtree(cache.root)  # so the second is trained again

    for out, options, cause in [
        ("cosine", {"method": "cosine"}, "already holds files"),
        ("new", {}, "Give --method"),
        ("new", {"method": "cosine", "seed": 2}, r"has the seeds \[0, 1\]"),
    ]:
        with pytest.raises(UserError, match=cause):
            fscil_ray.save_classifier(finished.folder, tmp_path / out, **options)
