"""What annotation tools and data hubs export, as plain tables."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fscil_ray.data.layouts.text_table import Table
from fscil_ray.data.layouts.walking import MOST_FILES, too_many_files

# Columns that mark the exports of our `predict`, EcoTaxa, Label Studio, iNaturalist and GBIF.
PREDICT, ECOTAXA = "nearest1", "objectannotationstatus"
MARKS = {PREDICT, ECOTAXA, "annotationid", "qualitygrade", "speciesguess", "gbifid"}
MOST_COLUMNS = 1000  # of records, which may each bring names of their own
VIA_COLUMNS = ("file_attributes", "region_attributes")
ECOTAXA_TYPE = re.compile(r"\[[tf]\]|", re.IGNORECASE)
GUARDED_FORMULA = re.compile(r"^'(?=[=+\-@\t\r])")

Record = dict[str, Any]


def without_quirks(table: Table) -> Table:
    """The table as a person would have typed it."""
    if VIA_COLUMNS[0] in table.header:
        return replace(_from_records(table.file, _via_records(table)), lines=table.lines)
    if table.rows and all(ECOTAXA_TYPE.fullmatch(cell.strip()) for cell in table.rows[0]):
        table = replace(table, rows=table.rows[1:], lines=table.lines[1:])
    if PREDICT in table.names:
        rows = [[GUARDED_FORMULA.sub("", cell) for cell in row] for row in table.rows]
        table = replace(table, rows=rows)
    return replace(table, may_lack_labels=True) if MARKS.intersection(table.names) else table


def from_json(file: Path, text: str) -> Table:
    """JSON lines, a list of records, or the JSON of COCO or Label Studio."""
    if file.suffix.lower() == ".jsonl":
        return _from_records(file, (json.loads(line) for line in text.split("\n") if line.strip()))
    content = json.loads(text)
    if isinstance(content, dict) and content.keys() >= {"images", "annotations", "categories"}:
        return _from_records(file, _coco_records(content))
    if not (isinstance(content, list) and all(isinstance(each, dict) for each in content)):
        raise ValueError("it is neither a list of records nor in the COCO format")
    is_label_studio = all(each.keys() >= {"data", "annotations"} for each in content)
    return _from_records(file, _label_studio_records(content) if is_label_studio else content)


def from_cvat(file: Path) -> Table:
    """'CVAT for images', where each tag or shape of an image has a label."""
    if not (images := ElementTree.parse(file).findall("image")):
        raise ValueError("it is not in the format 'CVAT for images'")
    records = (
        {"path": image.get("name"), "label": label}
        for image in images
        for label in [part.get("label") for part in image] or [None]
    )
    return _from_records(file, records)


def from_parquet(file: Path) -> Table:
    """Hugging Face keeps the images in the rows, and the classes' names in the metadata."""
    from pyarrow import parquet

    with parquet.ParquetFile(file) as stored:
        if stored.metadata.num_rows > MOST_FILES:
            raise too_many_files(file)
        facts = json.loads((stored.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        records = stored.read().to_pylist()
    features, contents = facts.get("info", {}).get("features", {}), {}
    for number, record in enumerate(records, 1):
        for name, value in record.items():
            if isinstance(value, dict) and value.get("bytes"):
                record[name] = f"{file.name}/{name}/{number}"
                contents[record[name]] = value["bytes"]
            elif isinstance(value, dict) and "path" in value:
                record[name] = value["path"]
            elif isinstance(value, int) and "names" in features.get(name, {}):
                record[name] = features[name]["names"][value] if value >= 0 else None
    return replace(_from_records(file, records), contents=contents)


def as_text(value: Any) -> str:
    """A cell as a person would read it. Several values become JSON."""
    if isinstance(value, list) and len(value) < 2:
        return as_text(value[0]) if value else ""
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _from_records(file: Path, records: Iterable[Record]) -> Table:
    places: dict[str, int] = {}
    rows: list[list[str]] = []
    for record in records:
        if len(rows) == MOST_FILES:
            raise too_many_files(file)
        for name in record:
            places.setdefault(name, len(places))
        if len(places) > MOST_COLUMNS:
            raise ValueError(f"it has more than the limit of {MOST_COLUMNS:,} columns")
        rows.append([as_text(record.get(name)) for name in places])
    return Table(file, list(places), rows, list(range(1, len(rows) + 1)), may_lack_labels=True)


def _via_records(table: Table) -> Iterator[Record]:
    """VIA keeps the user's columns as JSON, and a ticked box as a key."""
    columns = [
        table.cells(table.header.index(name)) for name in VIA_COLUMNS if name in table.header
    ]
    for path, *cells in zip(table.cells(0), *columns, strict=True):
        values = {name: value for cell in cells for name, value in json.loads(cell or "{}").items()}
        yield {"path": path} | {
            name: list(value) if isinstance(value, dict) else value
            for name, value in values.items()
        }


def _coco_records(content: Record) -> Iterator[Record]:
    names = {category["id"]: category["name"] for category in content["categories"]}
    labels: dict[Any, set[str]] = {image["id"]: set() for image in content["images"]}
    for annotation in content["annotations"]:
        labels[annotation["image_id"]].add(names[annotation["category_id"]])
    for image in content["images"]:
        record = {"path": image["file_name"], "label": sorted(labels[image["id"]])}
        yield record | ({"seq_id": image["seq_id"]} if "seq_id" in image else {})


def _label_studio_records(tasks: list[Record]) -> Iterator[Record]:
    """A column for each question that was answered with a choice or a labelled region."""
    for task in tasks:
        answers: dict[str, set[str]] = {}
        for result in (result for each in task["annotations"] for result in each["result"]):
            chosen = result.get("value", {}).get(result["type"])
            if result["type"] == "choices" or result["type"].endswith("labels"):
                answers.setdefault(result["from_name"], set()).update(chosen or ())
        yield task["data"] | {name: sorted(values) for name, values in answers.items()}
