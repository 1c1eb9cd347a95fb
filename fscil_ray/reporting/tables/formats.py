"""A table as CSV, Markdown or LaTeX. In each, a class's name stays the text that it is."""

import csv
import io
import re
from collections.abc import Iterator

from fscil_ray.reporting.tables.table import Cited, Measure, Table, is_bold, mark_of

CSV_ENCODING = "utf-8-sig"  # without the byte-order mark, Excel garbles accents
MOST_ROWS_ON_A_PAGE = 45
LATEX_SIGNS = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after \\, these would be its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "≈": r"$\approx$",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
    }
)


def spreadsheet_text(text: str) -> str:
    """Escapes a cell that starts like a formula, which a spreadsheet would run."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def as_csv(table: Table) -> str:
    """Writes a table as CSV: unrounded, with columns of their own for deviations and standings."""

    def columns() -> Iterator[list[object]]:
        given = list(zip(map(_one_line, table.headers), *table.rows, strict=True))
        for header, *cells in given:
            yield [header, *(c.value if isinstance(c, Measure) else c for c in cells)]
            deviations = [getattr(cell, "deviation", None) for cell in cells]
            if any(deviation is not None for deviation in deviations):
                yield [f"{header} deviation", *deviations]
        for header, *cells in given:
            if any(standings := [getattr(cell, "standing", None) for cell in cells]):
                yield [f"{header} standing", *standings]

    csv.writer(text := io.StringIO()).writerows(
        (spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row)
        for row in zip(*columns(), strict=True)
    )
    return text.getvalue()


def as_markdown(table: Table) -> str:
    """Writes a table as Markdown, with citations as Pandoc reads them."""

    def text(cell: object) -> str:
        escaped = re.sub(r"[\\`*_\[\]<>|$&~:@]", r"\\\g<0>", _one_line(cell))
        if isinstance(cell, Cited) and cell.key:
            escaped += f" [{'; '.join('@' + key.strip() for key in cell.key.split(','))}]"
        return f"**{escaped}**" if is_bold(cell) else escaped + mark_of(cell)

    rule = ["---" if table.holds_words(n) else "---:" for n in range(len(table.headers))]
    rows = [map(text, table.headers), rule, *(map(text, row) for row in table.rows)]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join(filter(None, [text(table.title), body, text(table.note)])) + "\n"


def as_latex(table: Table, label: str | None = None) -> str:
    """Writes a table as LaTeX, for the packages booktabs, graphicx and longtable."""

    def line(cells: list) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    columns = "".join("l" if table.holds_words(n) else "r" for n in range(len(table.headers)))
    caption = rf"\caption{{{_latex_text(f'{table.title}. {table.note}')}}}"
    if label:
        caption += rf"\label{{tab:{label}}}"
    head = [r"\toprule", line(table.headers), r"\midrule"]
    body = [*map(line, table.rows), r"\bottomrule"]
    if len(table.rows) > MOST_ROWS_ON_A_PAGE:
        start = [rf"{{\small\begin{{longtable}}{{{columns}}}", caption + r" \\"]
        lines = [*start, *head, r"\endfirsthead", *head, r"\endhead", *body, r"\end{longtable}}"]
    else:
        narrowed = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        start = [r"\begin{table}[htbp]\centering\small", caption, narrowed]
        tabular = [rf"\begin{{tabular}}{{{columns}}}", *head, *body, r"\end{tabular}}"]
        lines = [*start, *tabular, r"\end{table}"]
    return "\n".join(lines) + "\n"


def latex_figure(name: str, caption: str) -> str:
    """Returns a captioned and labelled figure that includes `name`.pdf."""
    lines = [
        r"\begin{figure}[htbp]\centering",
        rf"\includegraphics[width=\linewidth,height=0.8\textheight,keepaspectratio]{{{name}.pdf}}",
        rf"\caption{{{_latex_text(caption)}}}\label{{fig:{name}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def _latex_cell(cell: object) -> str:
    text = _latex_text(cell)
    if isinstance(cell, Cited) and cell.key:
        text += rf"~\cite{{{cell.key}}}"
    if isinstance(cell, Measure) and cell.value is not None:
        text = re.sub("^-", "$-$", text)
    if mark := mark_of(cell):
        text += rf"\rlap{{\textsuperscript{{{_latex_text(mark)}}}}}"
    return rf"\textbf{{{text}}}" if is_bold(cell) else text


def _latex_text(text: object) -> str:
    """Two hyphens, commas or apostrophes would otherwise join into one sign."""
    return re.sub(r"([-,'])(?=\1)", r"\1\\kern0pt ", _one_line(text).translate(LATEX_SIGNS))


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
