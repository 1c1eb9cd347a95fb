"""Tables as people and their tools save them: the clean table's result, or the cause."""

import csv
import json
import random
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import fscil_ray
from fscil_ray.config.sources import data_settings, parse_assignments
from fscil_ray.data.catalog import read_catalog
from fscil_ray.errors import UserError

TAXA = [
    ("Trebouxiophyceae", "Chlorella", "vulgaris"),
    ("Trebouxiophyceae", "Oocystis", "sp."),
    ("Tubulinea", "Arcella", "vulgaris"),
    ("Tubulinea", "Arcella", "müllerae"),
]
ROWS = [
    {"n": n, "path": f"img/{n}.png", "rank": rank, "genus": genus, "epithet": epithet}
    | {"name": f"{genus} {epithet}"}
    for n, (rank, genus, epithet) in enumerate(TAXA * 2, 10)
]
EXPECTED = {row["path"]: row["name"] for row in ROWS}
NAMES = sorted(set(EXPECTED.values()))


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "lab/img").mkdir(parents=True)
    for row in [*ROWS, {"n": 99, "path": "img/99.png"}]:
        Image.new("L", (8, 8), row["n"]).save(tmp_path / "lab" / row["path"])
    return tmp_path / "lab"


def written(file, header, line, end="", encoding="utf-8"):
    file.write_text("\n".join([header, *(line.format(**row) for row in ROWS), end]), encoding)
    return file


def catalog(data, *typed):
    return read_catalog(data, settings=data_settings(parse_assignments(typed)))


def labels(data, *typed):
    return {sample.path: sample.label for sample in catalog(data, *typed).samples}


def advice(data):
    """The settings that a refusal offers, as a shell would pass them on."""
    with pytest.raises(UserError) as caught:
        catalog(data)
    flags = re.findall(r"--set ('[^']*'|[\w.=,]*\w)", str(caught.value))
    return [shlex.split(flag)[0] for flag in flags]


@pytest.mark.parametrize(
    ("header", "line", "end"),
    [
        ("Photo,Scientific name", "{path},{name}", ""),
        ("Datei;Art", "{path};{name}", ""),
        ("filename,Genus,Species", "{path},{genus},{epithet}", ""),
        ("filename,family,genus,species", "{path},x,{genus},{name}", ""),
        ("path,label,class,species", "{path},{name},{rank},{epithet}", ""),
        ("id,breed", "{n},{name}", ""),
        (",image_id,img_path,taxon_level1", "1,{n},{path},{name}", ""),
        (
            "img_file_name\tobject_id\tobject_annotation_status\tobject_annotation_category\n"
            "[t]\t[t]\t[t]\t[t]",
            "{path}\t{n}\tvalidated\t{name}",
            "img/99.png\t99\tpredicted\tOther",
        ),
        (
            "annotation_id,annotator,choice,id,image",
            "1,1,{name},{n},/data/upload/3/0a1b2c3d-{n}.png",
            "2,1,,99,/data/upload/3/0a1b2c3d-99.png",
        ),
        ("choice,image", "{name},/data/local-files/?d=my%20lab/img%2F{n}.png", ""),
        (
            "#filename,file_size,file_attributes,region_count,region_attributes",
            '{n}.png,1,"{{""kind"":{{""{name}"":true}}}}",0,"{{}}"',
            '99.png,1,"{}",0,"{}"',
        ),
        (
            "id,quality_grade,image_url,species_guess,scientific_name,common_name",
            "{n},research,https://example.org/photos/7{n}/medium.jpg,alga,{name},alga",
            "",
        ),
        ("gbifID\tremarks\tgenus\tspecies", '{n}\t"big" one\t{genus}\t{name}', ""),
    ],
)
def test_a_layout_gives_the_species_and_says_how(lab, header, line, end):
    found = catalog(written(lab / "table.csv", header, line, end))
    assert {sample.path: sample.label for sample in found.samples} == EXPECTED
    assert found.notes[0].startswith("The columns used of table.csv are path: '")
    assert found.unused == ["img/99.png"]


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("filename,class,genus,species", "{path},{rank},{genus},{epithet}"),
        ("filename,class,Species name", "{path},{rank},{name}"),
        ("filename,species,group", "{path},{name},{rank}"),
        ("image,file,species", "{path},img/99.png,{name}"),
    ],
)
def test_where_two_columns_could_be_meant_the_refusal_offers_the_right_one(lab, header, line):
    def outcome(flag):
        try:
            return labels(lab / "table.csv", flag)
        except UserError:
            return None

    flags = advice(written(lab / "table.csv", header, line))
    assert len(flags) > 1 and EXPECTED in map(outcome, flags)


def test_settings_name_any_columns_in_check_too(lab):
    file = written(lab / "t.csv", "a,007,1.10,b,c", "{path},{genus},{epithet},{rank},{rank}")
    assert advice(file) == ["data.label=COLUMN"]
    for typed in ("data.label=[007,1.10]", "data.label=007,1.10"):
        assert labels(file, typed, "data.path=A") == EXPECTED
    settings = {"data.label": ["007", "1.10"], "data.group": "b"}
    found = fscil_ray.check(file, settings=settings, quiet=True)
    assert list(found.classes) == NAMES and "label: '007' + '1.10'; group: 'b'" in found.notes[0]
    with pytest.raises(UserError, match="has no column 'z'"):
        labels(file, "data.label=z")


def test_a_specimen_column_is_a_group_and_a_column_of_sides_a_split(lab):
    lines = [
        f"{r['path']},{r['name']},s{r['n'] // 2},{'Train' if r['n'] < 14 else 'Test'}" for r in ROWS
    ]
    (lab / "t.csv").write_text("\n".join(["file,taxon,Specimen ID,set", *lines]))
    found = [(s.group, s.side) for s in catalog(lab / "t.csv").samples]
    assert found[3:5] == [("s6", "train"), ("s7", "test")]
    plain = catalog(lab / "t.csv", "data.group=false", "data.split=false").samples
    assert {(sample.group, sample.side) for sample in plain} == {(None, None)}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-8-sig", "cp1252"])
def test_encodings(lab, encoding):
    file = written(lab / "t.txt", "path\tlabel", "{path}\t{name}", encoding=encoding)
    assert labels(file, *(advice(file) if encoding == "cp1252" else ())) == EXPECTED


@pytest.mark.parametrize("seed", range(20))
def test_any_spelling_of_a_path_finds_its_one_file(lab, seed):
    chance = random.Random(seed)

    def spelled(path):
        start = chance.choice(["", "./", "lab/", "C:/Users/Zoë/lab/", "//nas/lab/", "file:///D:/"])
        path = chance.choice([start + path, path.removeprefix("img/"), f"E:/old name/{path[4:]}"])
        path = path.removesuffix(chance.choice(["", ".png"])).replace("/", chance.choice("/\\"))
        return chance.choice([str.upper, str])(path)

    lines = [f"{spelled(path)},{name}" for path, name in EXPECTED.items()]
    (lab / "t.csv").write_text("\n".join(["path,label", *lines]))
    assert labels(lab / "t.csv") == EXPECTED


def test_a_namesake_never_stands_in(lab):
    shutil.copytree(lab / "img", lab / "test")
    file = written(lab / "t.csv", "path,label", "{n},{name}")
    with pytest.raises(
        UserError, match=r"(?s)10 fits several files: img/10.png, test/.*data.images"
    ):
        labels(file)
    assert labels(file, "data.images=img") == EXPECTED
    (lab / "img/10.png").unlink()
    for path in ("img/10.png", "C:\\img\\10.png", "gone/10.png", "test/10.jpg"):
        file.write_text(f"path,label\n{path},a")
        with pytest.raises(UserError, match="line 2: no file"):
            labels(file)


def test_a_workbook_with_a_title_numbers_merged_cells_and_other_sheets(lab):
    book = openpyxl.Workbook()
    book.active.append(["Sampled in May", "by Zoë"])
    sheet = book.create_sheet("2024")
    for row in (["Pond survey"], [], [None, "Image", "Species"]):
        sheet.append(row)
    for row in sorted(ROWS, key=lambda row: row["name"]):
        sheet.append([None, float(row["n"]), row["name"]])
    sheet.merge_cells("C4:C5")
    book.save(file := lab / "t.xlsx")
    assert labels(file) == EXPECTED
    book.copy_worksheet(sheet)
    book.save(file)
    assert labels(file, *advice(file)) == EXPECTED
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(UserError, match=r"Cannot read .* as a table"):
        labels(file)


def test_an_open_document_sheet(lab):
    def row(cells):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        return f"<table:table-row>{''.join(map(cell.format, cells))}</table:table-row>"

    rows = "".join(map(row, [("path", "label"), *EXPECTED.items()]))
    with zipfile.ZipFile(lab / "t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    assert labels(lab / "t.ods") == EXPECTED


def test_a_workbooks_library_is_imported_only_for_a_workbook(lab):
    openpyxl.Workbook().save(lab / "t.xlsx")
    program = (
        "import sys; sys.modules['python_calamine'] = None; import fscil_ray.cli as c; c.main()"
    )
    command = [sys.executable, "-c", program, "check", lab / "t.xlsx"]
    assert (
        "pip install python-calamine"
        in subprocess.run(command, capture_output=True, text=True).stderr
    )


def choice(name):
    return {"result": [{"from_name": "kind", "type": "choices", "value": {"choices": [name]}}]}


EXPORTS = {
    "metadata.jsonl": "\n".join(
        json.dumps({"file_name": p, "label": n}) for p, n in EXPECTED.items()
    ),
    "records.json": json.dumps([{"image": p, "tags": [n]} for p, n in EXPECTED.items()]),
    "studio.json": json.dumps(
        [{"data": {"image": p}, "annotations": [choice(n)]} for p, n in EXPECTED.items()]
        + [{"data": {"image": "img/99.png"}, "annotations": []}]
    ),
    "coco.json": json.dumps(
        {
            "images": [{"id": row["n"], "file_name": f"{row['n']}.png"} for row in ROWS],
            "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)],
            "annotations": [
                {"image_id": r["n"], "category_id": NAMES.index(r["name"])} for r in ROWS
            ],
        }
    ),
    "cvat.xml": '<annotations><image name="99.png"/>'
    + "".join(f'<image name="{p}"><tag label="{n}"/></image>' for p, n in EXPECTED.items())
    + "</annotations>",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_that_are_not_rows_of_text(lab, name):
    (lab / name).write_text(EXPORTS[name])
    assert labels(lab / name) == EXPECTED


def test_an_image_with_several_labels_is_refused(lab):
    (lab / "t.json").write_text(json.dumps([{"image": "img/10.png", "label": ["a", "b"]}]))
    with pytest.raises(UserError, match="line 1: it has several labels"):
        labels(lab / "t.json")


def test_a_folder_with_a_table_of_ones_and_zeros_for_each_side(lab, tmp_path):
    for side, rows in (("train", ROWS[:4]), ("valid", ROWS[4:6]), ("test", ROWS[6:])):
        (folder := tmp_path / "export" / side).mkdir(parents=True)
        with (folder / "_classes.csv").open("w") as file:
            csv.writer(file).writerow(["filename", *(f" {name}" for name in NAMES)])
            for row in rows:
                shutil.copy(lab / row["path"], folder)
                ticks = (f" {int(name == row['name'])}" for name in NAMES)
                csv.writer(file).writerow([f"{row['n']}.png", *ticks])
    found = read_catalog(tmp_path / "export", with_validation=True).samples
    assert {f"img/{s.path.partition('/')[2]}": s.label for s in found} == EXPECTED
    assert [s.side for s in found] == ["test"] * 2 + ["train"] * 4 + ["validation"] * 2


def test_a_folder_of_parquet_files_with_the_images_inside(lab, tmp_path):
    facts = {"huggingface": json.dumps({"info": {"features": {"label": {"names": NAMES}}}})}
    (tmp_path / "hub/data").mkdir(parents=True)
    for side, rows in (("train", ROWS[:4]), ("test", ROWS[4:])):
        images = [{"bytes": (lab / row["path"]).read_bytes(), "path": None} for row in rows]
        table = pa.table({"image": images, "label": [NAMES.index(row["name"]) for row in rows]})
        file = tmp_path / f"hub/data/{side}-00000-of-00001.parquet"
        parquet.write_table(table.replace_schema_metadata(facts), file)
    found = catalog(tmp_path / "hub")
    shades = {
        Image.open(found.content(s)).getpixel((0, 0)): (s.label, s.side) for s in found.samples
    }
    assert shades == {r["n"]: (r["name"], "train" if r["n"] < 14 else "test") for r in ROWS}


def test_a_folder_without_classes_points_to_its_table(lab):
    written(lab / "labels.csv", "path,label", "{path},{name}")
    with pytest.raises(UserError, match=r"Give its table instead: labels\.csv"):
        labels(lab)
