"""The docs' commands and Python examples, as they are written, on tiny images and networks."""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from fscil_ray.cli import app
from fscil_ray.config.sources import merged_settings, parse_assignments
from fscil_ray.methods.presets import preset_settings
from fscil_ray.methods.registry import checked_config
from fscil_ray.search.space import find_space, read_space
from tests.ray.pages import ROOT, examples, shrink_the_verbs

# In this order, as later pages use what earlier ones have made.
PAGES = ["README.md", *(f"docs/{n}.md" for n in ("guide", "classifier", "sweeps", "python"))]
PAGES += ["docs/extending.md", "docs/reports.md"]
ONLY_CHECKED = {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*.md")} - set(PAGES)
ONLY_CHECKED -= {"docs/tutorial.md"}  # which has a test of its own
NEEDS_MORE = {"--address", "fetch", "demo"}  # a cluster or a network; each has a test of its own


@pytest.fixture(scope="module")
def desk(images, tmp_path_factory, ray_started):
    """A folder with what the docs expect, in which the verbs shrink whatever they are given."""
    folder = tmp_path_factory.mktemp("desk")
    for name in ("images", "DATA", "docs", "search_spaces"):
        (folder / name).symlink_to(images if name in ("images", "DATA") else ROOT / name)
    classes = sorted(images.glob("*/"))
    for name, source in zip(
        ["photos/Cyclops", "photos/Daphnia magna", "more-bosmina"], classes, strict=False
    ):
        shutil.copytree(source, folder / name)
    shutil.copytree(classes[3], folder / "new-photos")
    shutil.copytree(classes[1], folder / "other-photos/Daphnia magna")
    for file in sorted((folder / "photos/Daphnia magna").iterdir())[:4]:
        file.unlink()  # so that other-photos has some that the model has not learned
    (folder / "review.csv").write_text("path,label,confirmed\nnew-photos/000.png,Cyclops,yes")
    for number in (1, 2, 3):
        shutil.copy(classes[2] / f"00{number}.png", folder / f"b{number}.jpg")

    with pytest.MonkeyPatch.context() as patch:
        shrink_the_verbs(patch)
        yield folder


def test_the_examples_run(desk, cache):
    ran = set()
    for page in PAGES:
        shutil.rmtree(desk / "my-model", ignore_errors=True)
        with chdir(desk):
            for example in examples(page):
                if isinstance(example, str):
                    exec(example, {})
                elif NEEDS_MORE.isdisjoint(example):
                    result = CliRunner().invoke(app, example, catch_exceptions=False)
                    assert result.exit_code == 0 and result.stdout, (example, result.output)
                    ran.add(example[0])
    assert ran >= {"check", "run", "sweep", "best", "report", "fit", "add", "predict"}
    assert len(cache.names("probes")) == 4  # two methods' maps and embedding plots


def checked(words):
    """Its options exist, and so do its settings, files and search space."""
    command = typer.main.get_command(app).commands[words[0]]
    given = command.make_context(words[0], list(words[1:])).params
    settings = parse_assignments(given.get("assignments") or [])
    if words[0] == "sweep":
        read_space(find_space(Path(given["space"])), settings)
    elif words[0] in ("run", "fit"):
        named = {"method.name": list(given.get("method") or []) or None}
        preset = preset_settings(given["preset"])
        checked_config(merged_settings(given["config"], preset, settings, named))
    return True


@pytest.mark.parametrize("page", ["README.md", *sorted(ONLY_CHECKED)])
def test_commands_that_need_real_data_or_a_cluster_are_valid(page):
    with chdir(ROOT):
        commands = [e for e in examples(page) if isinstance(e, list) and "best.yaml" not in str(e)]
        assert all(map(checked, commands))


def test_every_commands_help_has_a_valid_example():
    for name in typer.main.get_command(app).commands:
        text = " ".join(CliRunner().invoke(app, [name, "--help"]).stdout.split())
        words = shlex.split(text.partition("Example: fscil ")[2])
        assert words[0] == name and checked(words)


def test_the_docs_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, (page, target, anchor)
