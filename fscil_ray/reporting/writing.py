"""Writes a report: one page that stands alone, and each figure and table as files."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress

from jinja2 import Environment, PackageLoader, StrictUndefined

from fscil_ray.common.files import children, read_json, write_json
from fscil_ray.common.locations import Location
from fscil_ray.errors import UserError
from fscil_ray.reporting.contents import Chart
from fscil_ray.reporting.document import Report
from fscil_ray.reporting.figures.fonts import fonts_for
from fscil_ray.reporting.tables.formats import (
    CSV_ENCODING,
    as_csv,
    as_latex,
    as_markdown,
    latex_figure,
)
from fscil_ray.reporting.tables.table import Table, is_bold
from fscil_ray.storage.replacing import check_replaceable, is_a_users, write_output

PAGE, FOLDER, LISTING = "report.html", "report", ".files.json"


def write_report(report: Report, out: Location, force: bool = False) -> None:
    """Writes the page and its files, or nothing if that would replace a file of the user's."""
    folder, earlier = out / FOLDER, set[str]()
    check_replaceable(out / PAGE, kind="report", force=force)  # before the long drawing
    files = dict(_files(report))
    check_replaceable(*(folder / name for name in files), kind="report", force=force)
    with suppress(FileNotFoundError, ValueError):
        earlier = set(read_json(folder / LISTING))
    for name, content in files.items():
        write_output(folder / name, content, "report")
    # An earlier report's figure could pass for this one's. A user's own files stay.
    for file in children(folder):
        if file.name in earlier - files.keys() and (force or not is_a_users(file, "report")):
            file.unlink()
    write_json(folder / LISTING, list(files))
    pictures = {
        name.removesuffix(".png"): b64encode(content).decode()
        for name, content in files.items()
        if name.endswith(".png")
    }
    write_output(out / PAGE, _page(report, pictures).encode(errors="replace"), "report")


def _files(report: Report) -> Iterator[tuple[str, bytes]]:
    with report.board.task("Drawing figures", len(report.figures)) as advance:
        for name in report.figures:
            try:
                figure = report.figure(name)
            except UserError as error:
                report.miss(name, str(error))
            else:
                yield from ((f"{name}.{kind}", figure.as_bytes(kind)) for kind in ("png", "pdf"))
                caption = report.parts(Chart)[name].caption
                yield f"{name}.tex", latex_figure(name, caption).encode(errors="replace")
            advance()
    latex = {name: as_latex(table, name) for name, table in report.parts(Table).items()}
    for name, table in report.parts(Table).items():
        yield f"{name}.tex", latex[name].encode()
        yield f"{name}.md", as_markdown(table).encode()
        yield f"{name}.csv", as_csv(table).encode(CSV_ENCODING)
    if latex:
        yield "all-tables.tex", latex_document(latex).encode()
    for name, text in report.parts(str).items():
        yield f"{name}.txt", f"{text}\n".encode(errors="replace")


def latex_document(tables: dict[str, str]) -> str:
    """Returns a document of all the tables, with a system font if pdflatex lacks their signs."""
    signs = set("".join(tables.values()))
    fonts = [r"\usepackage{iftex}", r"\ifPDFTeX\usepackage[T1]{fontenc}\usepackage{lmodern}\fi"]
    if foreign := {sign for sign in signs if sign > "ž"}:
        families = fonts_for(foreign)[0]
        fonts = ["% Compile with xelatex or lualatex.", r"\usepackage{fontspec}"]
        fonts += [rf"\setmainfont{{{family}}}" for family in families[:1]]
    lines = [
        r"\documentclass{article}",
        *fonts,
        r"\usepackage{booktabs,graphicx,longtable}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\begin{document}",
        *(rf"\input{{{name}}}\clearpage" for name in tables),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def _page(report: Report, pictures: dict[str, str]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests |= {"table": lambda part: isinstance(part, Table), "bold": is_bold}
    return templates.get_template("page.html").render(report=report, pictures=pictures)
