"""The review page in Chromium, and the order in which it offers photos."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.nn.functional import normalize

import fscil_ray
from fscil_ray.classifier.review_order import most_instructive, strange_groups, strangeness
from fscil_ray.methods.heads.prototypes import class_sums
from tests.browser import CHROMIUM, SHIFT, chromium
from tests.saved_models import folder_of, rows_of

MARKUP = '=</script><img src=x onerror=alert(1)> "é", {{ 1 }}'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("needs chromium")
    with chromium(tmp_path_factory.mktemp("browser")) as opened:
        yield opened
        assert opened.errors == []


@pytest.fixture
def answers(model, images, browser, tmp_path, monkeypatch):
    """Opens the page for 6 cysts, 3 cocci and 8 photos of two classes that the model lacks."""
    monkeypatch.chdir(tmp_path)
    model.rename("cyst", MARKUP)
    folder = folder_of(images, Path("<b>new #1"), {"cyst": 6, "coccus": 3}, start=18)
    for name, colours in {"night": (0, 0, 0), "blood": (200, 0, 0)}.items():
        for number in range(4):
            colour = tuple(value + number for value in colours)
            Image.new("RGB", (40, 40), colour).save(folder / f"{name} {number}.png")
    found = fscil_ray.predict(model, folder, html=f"{tmp_path.name}.html")
    browser.open(tmp_path / f"{tmp_path.name}.html")
    return found


def show_view(browser, name):
    browser.click("nav button", browser.texts("nav button span").index(name))


def shown_files(browser):
    return [Path(path) for path in browser.value("tiles.map(tile => tile.title)")]


def test_the_page_shows_the_doubtful_first_and_names_as_text(answers, browser):
    show_view(browser, MARKUP)
    cysts = sorted((p for p in answers if p.label == MARKUP), key=lambda p: p.probability)
    assert shown_files(browser) == [Path(p.path).absolute() for p in cysts] and len(cysts) == 6
    assert browser.texts("h3") == [MARKUP] and not browser.texts("b, img[src=x]")
    widths = browser.value("""Promise.all([...document.querySelectorAll('main img')]
        .map(image => image.decode().then(() => image.naturalWidth)))""")
    assert widths == [32] * 4 + [128] * 6  # the examples, then the photos
    assert browser.value("performance.getEntriesByType('resource').length") == 0

    groups = []
    for name in ("Group 1", "Group 2"):
        show_view(browser, name)
        groups.append([file.stem[:5] for file in shown_files(browser)])
    assert sorted(groups) == [["blood"] * 4, ["night"] * 4]


def test_mouse_and_keyboard_decisions_survive_a_reload_and_teach_the_model(
    answers, model, browser, tmp_path
):
    show_view(browser, MARKUP)
    cysts = shown_files(browser)
    browser.click("figure", 0)
    browser.click("figure", 2, SHIFT)
    browser.click("#confirm")
    browser.press("n")
    browser.type("COCCUS")  # for the fourth, where the cursor now is
    browser.press("Enter", "Enter", "u")  # and the fifth is confirmed, but that is undone
    show_view(browser, "Group 1")
    strangers = shown_files(browser)
    browser.press(" ")
    browser.press("ArrowRight", "ArrowRight", modifiers=SHIFT)
    browser.press("n")
    browser.type("+Nova 星")
    browser.press("Enter", "ArrowLeft", "Delete")

    browser.reload()
    assert browser.texts("figcaption") == ["→ +Nova 星"] * 2 + ["unknown"] * 2
    browser.click("#save")
    saved = browser.downloaded(f"{tmp_path.name}.csv")
    expected = dict.fromkeys(cysts[:3], f"'{MARKUP}") | {cysts[3]: "coccus"}
    expected |= dict.fromkeys(strangers[:2], "'+Nova 星")
    assert {Path(row["path"]): row["label"] for row in rows_of(saved)} == expected
    learned = {added.name: added.learned for added in model.add_from(saved)}
    assert learned == {MARKUP: 3, "coccus": 1, "+Nova 星": 2}

    # The next page shows them as learned, and does not ask for them again.
    fscil_ray.predict(model, "<b>new #1", html=f"{tmp_path.name}.html")
    browser.reload()
    show_view(browser, "Check these first")
    assert len(shown_files(browser)) == 17 - 6 and browser.value("decisions.size") == 0
    show_view(browser, MARKUP)
    assert browser.texts("figcaption")[2:] == ["✓ learned"] * 3


def test_confirming_a_section_keeps_its_corrections_and_needs_no_photo_files(answers, browser):
    shutil.rmtree("<b>new #1")
    show_view(browser, "coccus")
    second_choice = browser.value("shown[0].nearest[1]")
    browser.press("2", "a", "Enter", "e")
    assert browser.texts("figcaption") == [f"→ {second_choice}", "✓ coccus", "✓ coccus"]
    assert (
        browser.value("""new Promise(resolve => {
        const image = document.querySelector('dialog[open] img');
        setInterval(() => image.naturalWidth && resolve(image.naturalWidth), 20) })""")
        == 128
    )


def clusters(classes, generator):
    centres = 0.5 * torch.randn(classes, 64, generator=generator)

    def draw(labels):
        return normalize(centres[labels] + torch.randn(len(labels), 64, generator=generator))

    return draw


@pytest.mark.parametrize("seed", range(3))
def test_the_first_photos_teach_more_than_random_ones(seed):
    generator = torch.Generator().manual_seed(seed)
    draw, counts = clusters(20, generator), torch.tensor([30] * 10 + [3] * 10)
    known, labels = torch.arange(20).repeat_interleave(counts), torch.arange(20).repeat(100)
    sums, pool, tests = class_sums(draw(known), known), draw(labels), draw(labels)

    def accuracy(chosen):
        means = normalize(sums.index_add(0, labels[chosen], pool[chosen]))
        return ((tests @ means.T).argmax(1) == labels).float().mean()

    first = most_instructive(pool, (pool @ normalize(sums).T).argmax(1), sums, counts, 60)
    at_random = [accuracy(torch.randperm(2000, generator=generator)[:60]) for _ in range(10)]
    assert len(set(first)) == 60 and accuracy(first) > max(at_random)


def test_a_new_species_stands_out_among_the_other_photos():
    generator = torch.Generator().manual_seed(0)
    draw, known = clusters(11, generator), torch.arange(10).repeat(30)
    labels = torch.arange(11).repeat(30)
    vectors, is_new = draw(labels), labels == 10
    scores = (vectors @ normalize(class_sums(draw(known), known)).T).amax(1)
    assert roc_auc_score(is_new, strangeness(vectors, scores)) > roc_auc_score(is_new, -scores)
    groups = strange_groups(vectors, scores, is_refused := scores < scores.quantile(0.05))
    assert is_new[groups[0]].float().mean() > 0.8
    assert {place for group in groups for place in group} >= set(
        is_refused.nonzero()[:, 0].tolist()
    )
