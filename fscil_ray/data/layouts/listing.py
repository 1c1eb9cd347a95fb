"""Tells a data set's layout, and lists its labelled images."""

import posixpath
import re
from dataclasses import replace
from pathlib import Path

from fscil_ray.common.messages import first_few
from fscil_ray.config.schema import DATA_DEFAULTS, DataSettings
from fscil_ray.data.layouts.class_folders import list_class_folders
from fscil_ray.data.layouts.entries import Entry, Listing, Publication, side_of
from fscil_ray.data.layouts.label_table import list_table
from fscil_ray.data.layouts.levels import is_part
from fscil_ray.data.layouts.standard import list_emds7, list_standard_set
from fscil_ray.data.layouts.table_files import TABLE_SUFFIXES
from fscil_ray.data.layouts.walking import files_below
from fscil_ray.errors import UserError

MOST_CLASSES = 25_000
OF_TABLES = {"path", "label", "group", "split", "sheet", "encoding", "images"}  # data.* settings
ECOTAXA_TABLE = re.compile(r"(.*/)?ecotaxa[^/]*\.tsv", re.IGNORECASE)
HUB_TABLE = re.compile(  # of Hugging Face and Roboflow
    r"(.*/)?(metadata\.(csv|jsonl|parquet)|_classes\.csv|_annotations\.(csv|coco\.json)"
    r"|(train|test|validation)-[^/]*\.parquet)"
)
ADVICE = {
    (".zip", ".tar", ".gz", ".tgz", ".xz", ".7z", ".rar"): "Unpack it, and give the folder.",
    (".numbers",): "Export it as a workbook or as CSV, and give that.",
}


def list_images(data: Path, settings: DataSettings = DATA_DEFAULTS) -> Listing:
    """Lists the labelled images of a folder or a file, whatever its layout."""
    try:
        listing = _in_folder(data, settings) if data.is_dir() else _in_file(data, settings)
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename or data}: {error.strerror or error}."
        ) from error
    if (count := len(listing.labels)) > MOST_CLASSES:
        raise UserError(
            f"{data} has {count:,} classes, and the limit is {MOST_CLASSES:,}. Check that its "
            "labels are classes, and not the images' own names."
        )
    for path in (entry.path for entry in listing.entries):
        if path.encode(errors="replace").decode() != path:
            raise UserError(f"The name {path!a} is not valid Unicode. Rename the file.")
    if any(entry.side == "test" for entry in listing.entries):
        return listing
    # With no test side, the test images are drawn.
    entries = [e._replace(side=None) if e.side == "train" else e for e in listing.entries]
    return replace(listing, entries=entries)


def _in_file(file: Path, settings: DataSettings) -> Listing:
    usual = "Give a folder of class folders, or a table of path,label."
    if not file.exists():
        raise UserError(f"{file} does not exist. {usual}")
    if (suffix := file.suffix.lower()) not in TABLE_SUFFIXES:
        advice = next((text for suffixes, text in ADVICE.items() if suffix in suffixes), usual)
        raise UserError(f"{file} is neither a folder nor a table, such as a .csv file. {advice}")
    if settings.level:
        raise UserError(f"data.level is for folders, and {file} is a table. Use data.label.")
    return list_table(file, settings)


def _in_folder(root: Path, settings: DataSettings) -> Listing:
    if listing := list_standard_set(root):
        return _without_a_table(listing, settings)
    files = files_below(root)
    if settings.level:
        listing = list_class_folders(root, files, settings.level)
        if not listing.entries:
            raise UserError(f"{root} has no images in folders of data.level={max(settings.level)}.")
        return _without_a_table(listing, settings)
    # EcoTaxa's class folders also hold the objects that it has only predicted.
    if tables := [file for file in files if _is_ecotaxa_export(root, file)]:
        return _of_tables(root, tables, files, settings)
    listing = list_emds7(root, files) or list_class_folders(root, files, None)
    if len(listing.labels) < 2 or all(map(is_part, listing.labels)):
        if tables := list(filter(HUB_TABLE.fullmatch, files)):
            return _of_tables(root, tables, files, settings)
        _point_to_tables(root, files, listing)
    return _without_a_table(listing, settings)


def _is_ecotaxa_export(root: Path, file: str) -> bool:
    if not ECOTAXA_TABLE.fullmatch(file):
        return False
    with (root / file).open("rb") as content:
        return b"img_file_name" in content.readline(2**16)


def _point_to_tables(root: Path, files: list[str], listing: Listing) -> None:
    """Refuses a folder that has no classes of its own, but perhaps a table of them."""
    endings = tuple(set(TABLE_SUFFIXES) - {".txt", ".xml"})  # which are more often something else
    if tables := [file for file in files if "/" not in file and file.lower().endswith(endings)]:
        raise UserError(
            f"{root} seems to have no class folders. Give its table instead: {first_few(tables)}. "
            "If its folders are the classes, add --set data.level=1"
        )
    if not listing.entries:
        raise UserError(
            f"{root} has no class folders with images. Lay it out as {root.name}/CLASS/IMAGE.jpg, "
            "or give a table of path,label."
        )


def _without_a_table(listing: Listing, settings: DataSettings) -> Listing:
    if given := sorted(settings.model_dump(include=OF_TABLES, exclude_none=True)):
        raise UserError(
            f"data.{given[0]} is for tables, and {listing.root} is read by its folders."
        )
    return listing


def _of_tables(root: Path, tables: list[str], files: list[str], settings: DataSettings) -> Listing:
    """An export's tables as one. A table's folder, or the start of its name, may give its side."""
    parts = {table: list_table(root / table, settings) for table in tables}
    entries: dict[str, Entry] = {}
    contents, columns = dict[str, bytes](), dict[str, dict[str, set[str]]]()
    for table, part in parts.items():
        folder = table.removesuffix(Path(table).name)
        side = next(filter(None, map(side_of, re.split(r"[/-]", table))), None)
        for entry in part.entries:
            entry = entry._replace(path=_joined(folder, entry.path), side=entry.side or side)
            if entries.setdefault(entry.path, entry) != entry:
                raise UserError(f"Two tables in {root} disagree on {entry.path}. Give one of them.")
        contents |= {folder + path: image for path, image in part.publication.contents.items()}
        for name, by_class in part.columns.items():
            for label, values in by_class.items():
                columns.setdefault(name, {}).setdefault(label, set()).update(values)
    unused = sorted(set(files) - entries.keys() - set(tables))
    notes = list(dict.fromkeys(note for part in parts.values() for note in part.notes))
    listed = list(entries.values())
    if any(entry.side for entry in listed):
        listed = [entry._replace(side=entry.side or "train") for entry in listed]
    return Listing(root, listed, unused, columns, Publication(contents=contents), notes)


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
