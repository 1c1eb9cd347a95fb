"""What a paper takes from a report, the list of past runs, and what a notebook shows."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text
from typer.testing import CliRunner

import fscil_ray
from benchmarks.reports import made_up_run
from fscil_ray.cli import app
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import METHODS
from fscil_ray.plugins import own_parts
from fscil_ray.plugins.loading import load_plugin
from fscil_ray.reporting.tables.formats import as_latex, as_markdown
from tests.helpers import TINY

RELEASED = Path(__file__).parents[1] / "released/0.2.0"
NAMES = """
methods:
  cosine: {name: Cosine & co, cite: zhang2021few}
  frozen: <Frozen>
data:
  leaves: {name: Leaves, cite: doe_2020}
backbones: {test_resnet: Tiny}
"""
PLUGIN = """
from fscil_ray.extending import *

@register_augmentation
def dim(images, uniform):
    return images * 0.9

@register
class Mine(Cosine):
    name = "mine"
    strength: float = 1

    def objective(self, backbone, task):
        return MineObjective(backbone, self, task.classes)

class MineObjective(CosineObjective):
    def classify(self, features, labels):
        terms = super().classify(features, labels)
        return {"feature_length": features.norm().detach()} | terms
"""


@pytest.fixture(scope="module")
def runs(images, tmp_path_factory):
    root = tmp_path_factory.mktemp("paper")
    leaves = shutil.copytree(images, root / "leaves")
    shutil.rmtree(min(leaves.glob("*/")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSCIL_CACHE", str(root / "cache"))
        return [
            made_up_run(images, root / "runs/a", ["frozen", "ranpac", "cosine"], 2, 5, epochs=2),
            made_up_run(leaves, root / "runs/b", ["frozen", "cosine"], 2, 5, epochs=2),
        ]


def accuracies(run, method):
    rows = [row["accuracy"] for row in run.summary.to_pylist() if row["method"] == method]
    return np.reshape(rows, (2, 5))


def test_several_data_sets_open_with_one_table_in_the_names_files_words_and_order(runs, tmp_path):
    (tmp_path / "names.yaml").write_text(NAMES)
    report = fscil_ray.Report(*(run.folder for run in runs), names=tmp_path / "names.yaml")
    overview = report.table(report.tables[0])
    assert overview.headers == ["method", "Leaves", "images"]
    assert [row[0] for row in overview.rows] == ["Cosine & co", "<Frozen>", "ranpac"]
    expected = [accuracies(run, "cosine").mean() for run in reversed(runs)]
    assert [cell.value for cell in overview.rows[0][1:]] == pytest.approx(expected)
    first, second, absent = (row[1] for row in overview.rows)
    assert first.bold == (first.value > second.value) != second.bold and absent.value is None
    assert "over 2 seeds x 5 draws." in overview.note and "Backbone: Tiny." in overview.note

    latex = as_latex(overview, "overview")
    for part in (r"Cosine \& co~\cite{zhang2021few}", r"\cite{doe_2020}", r"\label{tab:overview}"):
        assert part in latex
    assert "[@zhang2021few]" in as_markdown(overview)
    summary = report.table("split-1-summary")
    assert summary.title.startswith("Leaves: ") and summary.rows[0][:2] == ["Cosine & co", "Tiny"]
    assert "HM base/new: the harmonic mean" in summary.note
    legend = report.figure("split-2-accuracy").axes[0].get_legend()
    assert [text.get_text() for text in legend.texts] == [row[0] for row in overview.rows]
    assert "<td>&lt;Frozen&gt;</td>" in report._repr_html_()
    assert "overview" not in fscil_ray.Report(runs[0].folder).tables


def test_the_deviation_can_be_over_the_seeds_means(runs):
    summary = fscil_ray.Report(runs[0].folder, spread="seeds").table("summary")
    means = accuracies(runs[0], summary.rows[0][0]).mean(1)
    cell = summary.rows[0][3]
    assert (cell.value, cell.deviation) == pytest.approx((means.mean(), means.std(ddof=1)))
    assert "deviation of the seeds' means" in summary.note


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"method": {"savc": "SAVC"}}, "Did you mean 'methods'"),
        ({"methods": {"savc": {"cite": r"a}\b"}}}, "methods"),
        ("nowhere.yaml", "Cannot read"),
    ],
)
def test_a_wrong_names_file_is_refused(runs, names, cause):
    with pytest.raises(UserError, match=cause):
        fscil_ray.Report(runs[0].folder, names=names)


def test_a_sweeps_tables_and_figures_show_no_raw_key():
    report = fscil_ray.Report(RELEASED / "sweep", names={"settings": {"method.tau": "cutoff"}})
    shown = [as_markdown(report.table(name)) for name in report.tables]
    shown += [text.get_text() for text in report.figure("importance").findobj(Text)]
    text = " ".join([*shown, report.parts(str)["set-up"]])
    assert "cutoff" in text and "learning rate" in text
    assert not re.search(r"_|train\.|method\.", text)


def test_past_runs_are_listed_with_their_state_and_result(runs, tmp_path):
    for name in ("run", "sweep"):
        shutil.copytree(RELEASED / name, tmp_path / "old" / name)
    shutil.copytree(runs[1].folder, tmp_path / "damaged")
    (tmp_path / "damaged/summary.parquet").write_text("")
    (tmp_path / "begun").mkdir()
    manifest = runs[0].manifest.model_copy(update={"finished": False})
    (tmp_path / "begun/manifest.json").write_text(manifest.model_dump_json())
    (tmp_path / "manifest.json").write_text('{"name": "a web page"}')

    found = json.loads(CliRunner().invoke(app, ["runs", str(tmp_path), "--json"]).stdout)
    assert [past["state"] for past in found] == ["unfinished", "unreadable", *["finished"] * 2]
    best = fscil_ray.open_sweep(RELEASED / "sweep").ranked[0]
    assert (found[3]["methods"], found[3]["validation"]) == (["fgde"], best.objective)

    first, _ = fscil_ray.list_runs(runs[0].folder.parent)
    assert first.accuracy["ranpac"] == pytest.approx(accuracies(runs[0], "ranpac").mean())
    shown = CliRunner().invoke(app, ["runs", str(runs[0].folder.parent)]).stdout
    assert f"{max(first.accuracy.values()):.1f} (" in shown and "leaves" in shown


def test_a_notebook_shows_a_run_and_a_sweep_as_tables(runs):
    assert f"<td>{accuracies(runs[0], 'ranpac').mean():.1f} ± " in runs[0]._repr_html_()
    sweep = fscil_ray.open_sweep(RELEASED / "sweep")
    assert f"<td>{sweep.ranked[0].objective:.1f} ± " in sweep._repr_html_()


def test_a_plugins_run_has_its_curves_and_without_the_plugin_loses_only_its_maps(images, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    load_plugin(tmp_path / "mine.py")
    settings = TINY | {"method.name": ["frozen", "cosine", "mine"], "validation_curve": True}
    settings |= {"method.strength": 2, "method.augmentations": ["dim"], "protocol.classes": 6}
    try:
        run = fscil_ray.run(images, tmp_path / "out", settings=settings, debug=True, quiet=True)
        del METHODS["mine"]
        report = fscil_ray.Report(run.folder)
        report.figure("activation-maps")
        assert [line.partition(" in the")[0] for line in report.missing] == ["mine"]
    finally:
        METHODS.pop("mine", None)
        own_parts.AUGMENTATIONS.clear()
        own_parts.MODULES.clear()
    report = fscil_ray.Report(run.folder, names={"methods": {"cosine": None, "mine": None}})
    assert [axes.get_title() for axes in report.figure("embedding").axes] == ["frozen"]

    legends = [axes.get_legend() for axes in report.figure("losses").axes]
    plain, mine = (
        {
            text.get_text(): line.get_color()
            for text, line in zip(e.texts, e.get_lines(), strict=True)
        }
        for e in legends
    )
    assert plain.items() < mine.items() and mine.keys() - plain.keys() == {"feature length"}
    assert len(set(mine.values())) == len(mine) == 3
    wanted = {"method": "cosine", "term": "validation_accuracy"}.items()
    held_out = [row["value"] for row in run.table("training").to_pylist() if wanted <= row.items()]
    [curve, _] = report.figure("validation-accuracy").axes[0].containers
    assert curve.lines[0].get_ydata().tolist() == held_out and len(held_out) == 2
