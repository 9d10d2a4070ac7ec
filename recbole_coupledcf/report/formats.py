"""Tables, one for each data set, and the lines under them as terminal text, Markdown and LaTeX."""

import math
import re
from collections.abc import Sequence

import pandas as pd

from recbole_coupledcf.errors import printable
from recbole_coupledcf.report.tables import P_COLUMN, Cell, Table
from recbole_coupledcf.report.text import latex_text, markdown_text, plain_table

PLACES = "The best value in each column is bold, and the second is underlined."
_PAGE_ROWS = 44  # in small print, these leave room on a page for a long caption and the notes


def _headings(tables: Sequence[Table]) -> list[str]:
    return sorted(dict.fromkeys(name for table in tables for name in table.columns), key=lambda name: name == P_COLUMN)


def notes_of(tables: Sequence[Table], places: str = PLACES) -> list[str]:
    ranked = any(cell.place for table in tables for row in table.rows() for cell in row)
    return [*[places] * ranked, *dict.fromkeys(note for table in tables for note in table.notes)]


def as_plain(tables: Sequence[Table], failures: Sequence[str] = ()) -> str:
    blocks = []
    for table in (table for table in tables if table.rows()):
        rows = [
            [cell.text + cell.suffix + f" ({cell.place})" * bool(cell.place) for cell in row] for row in table.rows()
        ]
        # Columns with places align left, so that the marks and the spread do not shift the digits.
        right = [name for name, cells in list(table.columns.items())[1:] if not any(cell.place for cell in cells)]
        blocks.append(
            f"{printable(table.title)}\n{plain_table(pd.DataFrame(rows, columns=list(table.columns)), right)}"
        )
    lines = [*notes_of(tables, "(1) and (2) are the best and the second in each column."), *failures]
    return "\n\n".join([*blocks, "\n".join(map(printable, lines))]).rstrip()


def as_markdown(tables: Sequence[Table], failures: Sequence[str] = (), facts: Sequence[str] = ()) -> str:
    def show(cell: Cell) -> str:
        return ("{}", "**{}**", "<ins>{}</ins>")[cell.place].format(markdown_text(cell.text)) + markdown_text(
            cell.suffix
        )

    headings = _headings(tables)
    several = len(tables) > 1
    grid = [[markdown_text(name) for name in headings], [":--"] + ["--:"] * (len(headings) - 1)]
    for table in tables:
        grid += [[f"*{markdown_text(table.title)}*", *[""] * (len(headings) - 1)]] * several
        grid += [[show(cell) for cell in row] for row in table.rows(headings)]
    blocks = [
        *[f"# {markdown_text(tables[0].title)}"] * (not several),
        "\n".join(f"| {' | '.join(row)} |" for row in grid),
        " ".join(map(markdown_text, notes_of(tables))),
    ]
    for heading, lines in (("Runs that failed", failures), ("Setup", facts)):
        if lines:
            blocks += [f"## {heading}", "\n".join(f"- {markdown_text(line)}" for line in lines)]
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Sequence[Table], label: str, failures: Sequence[str] = (), facts: Sequence[str] = ()) -> str:
    """Return a ``table`` float that needs only booktabs. With graphicx loaded, it also shrinks to the line's width.

    A table too long for a page goes on in further floats with the same number.
    """

    def show(cell: Cell) -> str:
        value = ("{}", r"\textbf{{{}}}", r"\underline{{{}}}")[cell.place].format(latex_text(cell.text))
        return value + "$^*$" * cell.significant + (rf"{{\scriptsize$\,\pm\,${cell.spread}}}" if cell.spread else "")

    headings = [name for name in _headings(tables) if name != P_COLUMN]
    body = []
    for table in tables:
        rows = [" & ".join(map(show, row)) + r" \\" for row in table.rows(headings)]
        rows[-1:-1] = [rf"\cmidrule{{1-{len(headings)}}}"] * bool(table.footer)
        name = rf"\multicolumn{{{len(headings)}}}{{l}}{{\textit{{{latex_text(table.name)}}}}} \\"
        body += [r"\midrule", *[name] * (len(tables) > 1), *rows]
    notes = notes_of(tables) + [line if line.endswith(".") else line + "." for line in failures]
    caption = " ".join(latex_text(table.title) + "." for table in tables)
    lines = [
        r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to the line's width.",
        *(f"% {latex_text(line)}" for line in facts),
    ]
    first = rf"\caption{{{caption}}}" + "\n" + rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', label).strip('-')[:60]}}}"
    per_page = math.ceil(len(body) / math.ceil(len(body) / _PAGE_ROWS))
    for start in range(0, len(body), per_page):
        page = body[start : start + per_page]
        lines += [
            r"\begin{table}[tp]",
            r"\centering",
            r"\addtocounter{table}{-1}\caption[]{Continued.}" if start else first,
            r"\smallskip\setlength{\tabcolsep}{4pt}",
            r"\small" if len(body) <= 30 else r"\scriptsize",
            *_tabular(headings, page if page[0] == r"\midrule" else [r"\midrule", *page]),
        ]
        if start + per_page >= len(body):
            lines += [r"\par\smallskip", r"\parbox{\linewidth}{\scriptsize\raggedright", *map(latex_text, notes), "}"]
        lines.append(r"\end{table}")
    return "\n".join(lines) + "\n"


def _tabular(headings: Sequence[str], body: Sequence[str]) -> list[str]:
    return [
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(headings)}}}",
        r"\toprule",
        " & ".join(map(latex_text, headings)) + r" \\",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
    ]
