"""Reports on runs with made-up predictions, against SciPy, scikit-learn and real programs."""

import csv
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from matplotlib.text import Text
from pyarrow import compute, parquet
from scipy import stats
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from typer.testing import CliRunner

import fscil_ray
from benchmarks.reports import made_up_run
from fscil_ray.cli import app
from fscil_ray.common.locations import locate
from fscil_ray.common.progress import SILENT
from fscil_ray.pipeline.base_model import load_base_model
from fscil_ray.reporting.comparison import comparisons
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.figures.fonts import fonts_for
from fscil_ray.reporting.figures.pictures import confused_pairs
from fscil_ray.reporting.model_probes import Probe
from fscil_ray.reporting.statistics.intervals import accuracy_interval
from fscil_ray.reporting.statistics.metric_values import scores
from fscil_ray.reporting.tables.formats import as_csv, as_latex, as_markdown
from fscil_ray.reporting.tables.table import Measure, Standing, table
from fscil_ray.reporting.writing import latex_document
from fscil_ray.training.backbones.attribution import contributions
from tests.helpers import CPU, plan, random_images

RELEASED = Path(__file__).parents[1] / "released/0.2.0"
NAMES = [
    "Café à l'œuf",
    "硅藻",
    "$x^2$ & 50%",
    "_a_b",
    "<b>x<img src=x>",
    "[red]y",
    "=1+1",
    "a|b\\--#{~",
]
METHODS = ["frozen", "ranpac", "cosine"]


@pytest.fixture(scope="module")
def data(images, tmp_path_factory):
    root = tmp_path_factory.mktemp("report") / "images"
    for folder, name in zip(sorted(images.glob("*/")), NAMES, strict=True):
        shutil.copytree(folder, root / name)
    return root


@pytest.fixture(scope="module")
def run(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSCIL_CACHE", str(data.parent / "cache"))
        return made_up_run(data, data.parent / "run", METHODS, seeds=4, draws=3, epochs=5)


@pytest.fixture(scope="module")
def written(run):
    result = CliRunner().invoke(
        app, ["report", str(run.folder), "--no-models", "--method", "frozen"]
    )
    assert result.exit_code == 0 and "after the last session" in result.stdout
    return run.folder / "report"


@pytest.fixture
def entries(run):
    return {entry.method: entry for entry in comparisons([run])[0].entries}


def needs(*programs):
    return next(filter(shutil.which, programs), None) or pytest.skip(f"needs {programs[0]}")


def test_the_tables_hold_the_runs_means_and_scikit_learns_scores(run, entries):
    report, results = fscil_ray.Report(run.folder), run.results.to_pylist()
    [row] = [row for row in report.table("sessions").rows if row[0] == "cosine"]
    for session, count in ((0, 4), (1, 12)):
        own = [r for r in results if (r["method"], r["session"]) == ("cosine", session)]
        values = [r["accuracy"] for r in own if session or not r["draw"]]
        assert (row[2], len(values)) == (12, count)
        cell = row[3 + session]
        assert (cell.value, cell.deviation) == pytest.approx((np.mean(values), stats.tstd(values)))

    answers = [r for r in run.table("predictions").to_pylist() if r["method"] == "cosine"]
    true, said = [r["label"] for r in answers], [r["predicted"] for r in answers]
    classes = run.manifest.identity["protocol.classes"]
    matrix = confusion_matrix(true, said, labels=classes)
    np.testing.assert_array_equal(entries["cosine"].confusion, matrix)
    shares = [[cell.value for cell in row[4:]] for row in report.table("classes-cosine").rows]
    expected = precision_recall_fscore_support(true, said, labels=classes)[:3]
    np.testing.assert_allclose(shares, 100 * np.transpose(expected))
    a, b = confused_pairs(entries["cosine"])[0]
    assert matrix[a, b] + matrix[b, a] == np.triu(matrix + matrix.T, 1).max()


@pytest.mark.parametrize(
    "metric", ["accuracy", "class_mean_accuracy", "base_accuracy", "novel_accuracy"]
)
def test_the_test_images_points_add_up_to_the_stored_metric(entries, metric):
    found = scores(entries["ranpac"], metric)
    np.testing.assert_allclose(found.correct @ found.weights, found.values)


def test_only_the_best_mean_is_bold_and_close_methods_are_marked(run, written):
    summary = fscil_ray.Report(run.folder).table("summary")
    for cells in list(zip(*summary.rows, strict=True))[3:]:
        highest = max(cell.value for cell in cells)
        assert [cell.bold for cell in cells] == [cell.value == highest for cell in cells]
    assert summary.rows[1][3].mark == "≈" and "≈: not separated" in summary.note
    page = (written.parent / "report.html").read_text()
    assert f'<td>{summary.rows[1][3]}<span class="mark">≈</span></td>' in page


def test_each_format_tells_the_best_from_those_not_separated_from_it(capsys):
    ranking = table(
        "Ranking", ["last"], ([Measure(9 - n, standing=s)] for n, s in enumerate(Standing))
    )
    assert "| **9.0** |\n| 8.0≈ |\n| 7.0 |\n| 6.0? |" in as_markdown(ranking)
    latex = as_latex(ranking)
    assert latex.count("textbf") == 1 and r"8.0\rlap{\textsuperscript{$\approx$}}" in latex
    expected = ["last,last standing", "9,best", "8,not separated", "7,behind", "6,not tested"]
    assert as_csv(ranking).splitlines() == expected
    show([ranking])
    assert capsys.readouterr().out.split()[-4:] == ["9.0", "8.0≈", "7.0", "6.0?"]


def test_with_one_trained_seed_the_best_is_bold_and_nothing_is_tested(data, tmp_path):
    report = fscil_ray.Report(
        made_up_run(data, tmp_path / "run", ["savc", "cosine"], 1, 3, 1).folder
    )
    summary = report.table("summary")
    assert [row[3].standing for row in summary.rows] == [Standing.BEST, None]
    assert "No lead is tested" in summary.note
    assert [cell.value for cell in report.table("differences").rows[0][-3:]] == [None] * 3


def test_error_bars_are_the_intervals(run, entries):
    report = fscil_ray.Report(run.folder)

    def bars(figure, container):
        return report.figure(figure).axes[0].containers[container].lines[2][0].get_segments()

    expected = [accuracy_interval(scores(entry, "novel_accuracy")) for entry in entries.values()]
    np.testing.assert_allclose([bar[:, 0] for bar in bars("base-new", 1)], expected)
    best = next(iter(entries.values()))
    expected = [accuracy_interval(scores(best, session)) for session in (0, 1)]
    np.testing.assert_allclose([bar[:, 1] for bar in bars("accuracy", 0)], expected)
    expected = [[cell.value for cell in row[5:7]] for row in report.table("differences").rows]
    np.testing.assert_allclose([bar[:, 0] for bar in bars("difference-plot", 0)], expected)


def test_runs_are_ranked_together_only_on_one_split(run, data, tmp_path):
    again = made_up_run(data, tmp_path / "again", ["cosine"], seeds=2, draws=1, epochs=3)
    other = made_up_run(data, tmp_path / "other", ["frozen"], seeds=1, draws=1, base_samples=5)
    report = fscil_ray.Report(run.folder, other.folder, again.folder, run.folder)
    names = [{row[0] for row in report.table(f"split-{n}-summary").rows} for n in (1, 2)]
    assert names == [{"frozen", "ranpac", "cosine (epochs=5)", "cosine (epochs=3)"}, {"frozen"}]
    assert "summary" not in report.tables and "not ranked" in report.table("costs").note


def test_each_figure_and_table_is_written_in_each_format(written, run):
    report = fscil_ray.Report(run.folder, methods="frozen", models=False)
    assert {"confused-pairs", "bands", "losses", "true-predicted"} < set(report.figures)
    for name in report.figures:
        assert (written / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (written / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    for name in report.tables:
        assert all((written / f"{name}.{kind}").exists() for kind in ("tex", "md", "csv"))
    assert r"\label{tab:summary}" in (written / "summary.tex").read_text()
    assert r"\label{fig:accuracy}" in (written / "accuracy.tex").read_text()
    paragraph = (written / "set-up.txt").read_text()
    facts = (
        "5 classes with 12 training",
        "1 session of 3-way 2-shot",
        "4 seeds x 3 draws",
        torch.__version__[:4],
    )
    assert all(fact in paragraph for fact in facts)


def test_names_stay_text_in_plots_spreadsheets_markdown_and_the_terminal(written, run, capsys):
    report = fscil_ray.Report(run.folder)
    texts = report.figure("confusion-frozen").findobj(Text)
    for name in NAMES:
        assert {t.get_parse_math() for t in texts if t.get_text().startswith(name)} == {False}
    assert bool(report.missing) == bool(fonts_for(set("硅藻"))[1])
    with (written / "classes-frozen.csv").open(encoding="utf-8-sig") as file:
        names = {row["class"] for row in csv.DictReader(file)}
    assert names == {*NAMES, "'=1+1"} - {"=1+1"}

    tokens = MarkdownIt().enable("table").parse(as_markdown(report.table("classes-frozen")))
    assert set(NAMES) < {token.children[0].content for token in tokens if token.children}
    show([report.table("classes-frozen")])
    shown = capsys.readouterr().out
    assert all(name in shown for name in NAMES)


def test_the_page_opens_alone_in_chromium(written, tmp_path):
    page = (written.parent / "report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    # The page forbids scripts, so a frame around it does the looking.
    (tmp_path / "report.html").write_text(page)
    (tmp_path / "frame.html").write_text("""<iframe src="report.html" onload="
        const all = name => [...this.contentDocument.querySelectorAll(name)];
        const found = [all('img').map(i => i.naturalWidth), all('td').map(c => c.textContent)];
        document.body.textContent = encodeURIComponent(JSON.stringify(found))"></iframe>""")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [needs("chromium", "google-chrome"), *(f"--{flag}" for flag in flags.split())]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    command += [(tmp_path / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    widths, cells = json.loads(unquote(re.search("<body>(.*)</body>", dom)[1]))
    assert len(widths) == len(list(written.glob("*.png"))) and min(widths) > 300
    assert set(NAMES) < set(cells)


@pytest.mark.parametrize("engine", ["xelatex", "pdflatex"])
def test_the_latex_compiles_and_shows_the_names(engine, written, run, tmp_path):
    names = [name for name in NAMES if name != "硅藻"]
    if engine == "pdflatex":
        report = fscil_ray.Report(run.folder)
        classes = report.table("classes-frozen")
        rows = [[name, *classes.rows[0][2:]] for name in names]
        tables = {"short": replace(classes, headers=classes.headers[1:], rows=rows)}
        tables |= {"long": replace(tables["short"], rows=10 * rows), "s": report.table("sessions")}
        latex = {name: as_latex(each) for name, each in tables.items()}
        for name, text in (latex | {"all-tables": latex_document(latex)}).items():
            (tmp_path / f"{name}.tex").write_text(text)
    else:
        shutil.copytree(written, tmp_path, dirs_exist_ok=True)
        names += ["硅藻"] * bool(fonts_for(set("硅藻"))[0])
    command = [needs(engine), "-halt-on-error", "-interaction=batchmode", "all-tables.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.check_output([needs("pdftotext"), "all-tables.pdf", "-"], cwd=tmp_path)
    shown = text.decode().translate(str.maketrans("’\u2011", "'-"))
    assert [name for name in names if name not in shown] == []


def test_moved_images_and_an_unfinished_sweep_give_the_rest_and_name_what_is_missing(tmp_path):
    run, sweep = (shutil.copytree(RELEASED / name, tmp_path / name) for name in ("run", "sweep"))
    manifest = json.loads((sweep / "manifest.json").read_text())
    (sweep / "manifest.json").write_text(json.dumps(manifest | {"finished": False}))
    (run / "report").mkdir()
    (run / "report/.files.json").write_text('["stale.png"]')
    for name in ("stale.png", "mine.png"):
        (run / "report" / name).touch()
    report = fscil_ray.report(run, sweep, quiet=True)
    page, drawn = (run / "report.html").read_text(), {f.stem for f in run.glob("report/*.png")}
    assert {"split-1-accuracy", "sweep-1-history", "sweep-1-pareto-plot", "mine"} < drawn
    assert not {"split-1-bands", "split-1-embedding", "stale"} & drawn
    assert len(report.missing) == 2 and "no longer at images" in page and "has not ended" in page
    column = report.table("sweep-1-trials").headers.index("test")
    assert {row[column].value for row in report.table("sweep-1-trials").rows} == {None}


def test_a_run_with_no_later_session_and_a_failed_seed_is_reported_to_a_bucket(
    data, tmp_path, bucket
):
    run = made_up_run(
        data, tmp_path / "run", METHODS[1:], 2, 1, epochs=1, base_classes=8, sessions=0
    )
    for name in ("results", "summary", "predictions", "training"):
        failed = (compute.field("method") == "cosine") & (compute.field("seed") == 0)
        parquet.write_table(run.table(name).filter(~failed), run.folder / f"{name}.parquet")
    report = fscil_ray.report(run.folder, out=bucket("paper"), models=False, quiet=True)
    assert "cosine seed 0 in run: Failed or not yet run." in report.missing
    rows = {row[0]: (row[2], row[-1].value) for row in report.table("summary").rows}
    assert rows == {"ranpac": (2, None), "cosine": (1, None)}
    assert b'id="base-new"' in (locate(bucket("paper")) / "report.html").read_bytes()


def test_bad_requests_are_refused(run, tmp_path):
    with pytest.raises(fscil_ray.UserError, match="not a run or sweep's folder"):
        fscil_ray.report(tmp_path / "nothing")
    with pytest.raises(fscil_ray.UserError, match="Did you mean 'frozen'"):
        fscil_ray.report(run.folder, methods="frozn")
    with pytest.raises(fscil_ray.UserError, match="The figures are: accuracy"):
        fscil_ray.Report(run.folder).figure("acuracy")


def test_an_activation_map_is_each_positions_product_with_the_centred_prototype(
    images, monkeypatch
):
    [job], side = plan(images, {"method.name": "frozen", "protocol.base_samples": 3}), 4
    tests, model = job.split.queries("test"), load_base_model(job, CPU)
    chosen = [tests.samples[0], tests.samples[-1]]

    def cells(digests):
        pixels = torch.from_numpy(job.pack.open(job.cache)(digests)).permute(0, 3, 1, 2) / 255
        maps = model.network.forward_features(model.normalise(pixels)).detach()
        return maps.flatten(2).mT.numpy()

    first, last = (
        cells(digests).mean((0, 1))
        for digests in (job.supports(0)[0].digests[:3], job.supports(0)[-1].digests[-3:])
    )
    towards = last / np.linalg.norm(last) - first / np.linalg.norm(first)
    expected = (cells([chosen[1].digest])[0] @ towards).clip(0).reshape(side, side)
    maps = Probe(job, SILENT, reusing=True).activation_maps(
        [sample.path for sample in chosen], side
    )
    np.testing.assert_allclose(maps[1] * expected.max(), expected, atol=1e-4)
    assert expected.max() > 0

    monkeypatch.setattr(Probe, "_backbone", lambda _: pytest.fail("not cached"))
    again = Probe(job, SILENT, reusing=True).activation_maps(
        [sample.path for sample in chosen], side
    )
    np.testing.assert_array_equal(again, maps)


def test_a_vits_map_is_what_each_patch_adds_through_the_last_attention(images):
    [job] = plan(images, {"method.name": "frozen", "backbone": "test_vit", "image_size": 32})
    model, image = load_base_model(job, CPU), random_images(1, 32)
    row, changes = torch.randn(1, job.backbone.width), []
    found = contributions(model, image, row)[0]
    for step in 0.05 * torch.eye(5)[1:, :, None]:
        scores = []
        for factor in (1 + step, 1 - step):
            with model.network.blocks[-1].norm1.register_forward_hook(
                lambda *a, f=factor: a[2] * f
            ):
                scores.append((model(image) * row).sum())
        changes.append((scores[0] - scores[1]).item() / 0.1)
    assert found.tolist() == pytest.approx(changes, rel=0.02, abs=1e-3) and found.abs().max() > 0.02
