"""Figures made of the data set's own images."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from PIL import Image
from pyarrow import compute

from fscil_ray.config.schema import Resize
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.images.squares import read_square
from fscil_ray.reporting.comparison import Comparison, Entry
from fscil_ray.reporting.figures import style
from fscil_ray.reporting.figures.class_figures import row_shares
from fscil_ray.reporting.figures.style import ReportFigure
from fscil_ray.reporting.run_images import RunImages
from fscil_ray.storage.parquet import read_table

PAIRS, EXAMPLES = 6, 4
SHEET_CLASSES, SHEET_IMAGES = 200, 6
CUTOFFS = (0.05, 0.125, 0.25, 0.5)
TILE_PIXELS, GAP_PIXELS, TILE_INCHES = 144, 4, 0.95


def confused_pairs(entry: Entry) -> list[tuple[int, int]]:
    """Returns the most confused pairs of classes, as (true, predicted) in their usual direction."""
    shares = row_shares(entry)
    both = np.triu(shares + shares.T, 1)
    order = np.argsort(-both, axis=None, kind="stable")[:PAIRS]
    pairs = zip(*(part.tolist() for part in np.unravel_index(order, both.shape)), strict=True)
    return [(a, b) if shares[a, b] >= shares[b, a] else (b, a) for a, b in pairs if both[a, b]]


def gallery(comparison: Comparison, entry: Entry, images: RunImages) -> ReportFigure:
    """Draws images of the most confused pairs."""
    pairs, names, shares = confused_pairs(entry), comparison.classes, row_shares(entry)
    said = compute.field("predicted").isin([names[predicted] for _, predicted in pairs])
    answers = read_table(
        entry.run.folder / "predictions.parquet",
        columns=["path", "label", "predicted"],
        filters=(compute.field("method") == entry.method) & said,
    )
    counts = answers.group_by(answers.column_names).aggregate([([], "count_all")])
    counts = counts.sort_by([("count_all", "descending"), ("path", "ascending")])

    def most_often(true: str, predicted: str) -> list[str]:
        cell = (compute.field("label") == true) & (compute.field("predicted") == predicted)
        return counts.filter(cell)["path"][:EXAMPLES].to_pylist()

    figure, panels = style.panels(2 * len(pairs), EXAMPLES * TILE_INCHES, TILE_INCHES + 0.42, 2, 0)
    for (a, b), left, right in zip(pairs, panels[::2], panels[1::2], strict=True):
        mistaken = most_often(names[a], names[b])
        typical = most_often(names[b], names[b]) or comparison.paths["train", names[b]][:EXAMPLES]
        first, second = (_class_title(comparison, number) for number in (a, b))
        titles = (
            f"{first}\n{shares[a, b]:.0f}% are taken for the class on the right",
            f"{second}\n{shares[b, a]:.0f}% are taken for the class on the left",
        )
        for axes, paths, title in zip((left, right), (mistaken, typical), titles, strict=True):
            tiles = [images.read(path, TILE_PIXELS) for path in paths]
            _strip(axes, _filled(tiles, EXAMPLES), title)
    return figure


def frequency_bands(comparison: Comparison, images: RunImages) -> ReportFigure:
    """Draws a training image with its low and high bands."""
    import torch

    from fscil_ray.methods.registry import METHODS
    from fscil_ray.training.views.bands import BandSplit

    size = comparison.identity.get("image_size", 224)
    picture = images.read(comparison.paths["train", comparison.classes[0]][0], size)
    keys = {f"method.{method.band_cutoff}" for method in METHODS.values() if method.band_cutoff}
    used = sorted({e.settings[key] for e in comparison.entries for key in keys & e.settings.keys()})
    cutoffs = sorted({*CUTOFFS, *used[:4]})
    pixels = torch.tensor(picture).permute(2, 0, 1).float()
    bands = [
        [band.permute(1, 2, 0).numpy() for band in BandSplit(size, t)(pixels)] for t in cutoffs
    ]
    figure, [top, bottom] = style.panels(
        2, 1.4 * (len(cutoffs) + 1), 1.75, columns=1, extra_height=0
    )
    captions = ["image", *(f"τ = {cutoff:.3g}" for cutoff in cutoffs)]
    _strip(top, [picture, *(low for low, _ in bands)], "Low band", captions)
    _strip(bottom, [picture, *(128 + high for _, high in bands)], "High band, on grey", captions)
    return figure


def activation_maps(
    comparison: Comparison,
    examples: Sequence[tuple[int, str]],
    maps: Mapping[Entry, np.ndarray],
    images: RunImages,
) -> ReportFigure:
    """Draws each example under its maps, which are (examples, pixels, pixels) from 0 to 1."""
    captions = ["image", *(textwrap.fill(entry.label, 14) for entry in maps)]
    lines = max(caption.count("\n") for caption in captions) + 1
    width, columns = max(3.2, len(captions) * TILE_INCHES), 3 if len(maps) < 3 else 2
    height = width / len(captions) + 0.26 + 0.12 * lines
    figure, panels = style.panels(len(examples), width, height, columns, 0)
    for place, (axes, (number, path)) in enumerate(zip(panels, examples, strict=True)):
        picture = images.read(path, TILE_PIXELS)
        grey = picture.mean(-1, keepdims=True)
        heats = (255 * colormaps["inferno"](each[place])[..., :3] for each in maps.values())
        tiles = [picture, *(0.55 * heat + 0.45 * grey for heat in heats)]
        _strip(axes, tiles, _class_title(comparison, number), captions)
    return figure


def contact_sheet(catalog: Catalog, size: int, resize: Resize) -> ReportFigure:
    """Draws a few images of each class, as a model sees them."""
    members = defaultdict(list)
    for sample in catalog.samples:
        members[sample.label].append(sample)
    shown = catalog.labels[:SHEET_CLASSES]
    figure, panels = style.panels(len(shown), SHEET_IMAGES * 0.8, 1.08, min(3, len(shown) // 8 + 1))
    for axes, label in zip(panels, shown, strict=True):
        spaced = members[label][:: max(1, len(members[label]) // SHEET_IMAGES)][:SHEET_IMAGES]
        squares = (read_square(catalog.content(s), size, resize, catalog.settings) for s in spaced)
        seen = map(Image.fromarray, squares)
        tiles = [np.asarray(picture.resize([min(size, TILE_PIXELS)] * 2)) for picture in seen]
        title = f"{style.shortened(label)} ({len(members[label])})"
        _strip(axes, _filled(tiles, SHEET_IMAGES), title)
    some = f"the first {len(shown)} of " if len(shown) < len(members) else ""
    figure.suptitle(f"{some}{len(members)} classes: {resize} to {size} pixels")
    return figure


def _filled(tiles: list[np.ndarray], count: int) -> list[np.ndarray]:
    return tiles + [np.full_like(tiles[0], 255)] * (count - len(tiles))


def _class_title(comparison: Comparison, number: int) -> str:
    kind = comparison.kind_of(number)
    return f"{number} {style.shortened(comparison.classes[number], 44)} ({kind})"


def _strip(axes: Axes, tiles: list[np.ndarray], title: str, captions: Sequence[str] = ()) -> None:
    """As one image, since an Axes for each tile would take far longer to lay out."""
    gap = max(1, GAP_PIXELS * len(tiles[0]) // TILE_PIXELS)
    framed = [np.pad(tile, [(1, 1), (1, 1), (0, 0)], constant_values=190) for tile in tiles]
    spaced = [np.pad(tile, [(0, 0), (0, gap), (0, 0)], constant_values=255) for tile in framed]
    axes.imshow(np.hstack(spaced).clip(0, 255).astype(np.uint8))
    step = spaced[0].shape[1]
    axes.set_xticks([(n + 0.5) * step for n in range(len(captions))], captions, size=7)
    axes.set_yticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(title, loc="left")
