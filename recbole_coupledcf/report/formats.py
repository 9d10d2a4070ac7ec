"""Tables, one for each data set, and the lines under them as terminal text, Markdown and LaTeX."""

import math
import re
from collections.abc import Sequence
from itertools import chain

import pandas as pd

from recbole_coupledcf.errors import printable
from recbole_coupledcf.report.tables import P_COLUMN, Cell, ResultTable
from recbole_coupledcf.report.text import latex_text, markdown_text, plain_table

PLACES = "The best value in each column is bold, and the second is underlined."
_PLAIN_PLACES = "(1) and (2) are the best and the second in each column."
# How a value is set, by its place in its column.
_MARKDOWN_EMPHASIS = {0: "{}", 1: "**{}**", 2: "<ins>{}</ins>"}
_LATEX_EMPHASIS = {0: "{}", 1: r"\textbf{{{}}}", 2: r"\underline{{{}}}"}

_PAGE_ROWS = 44  # in small print, these leave room on a page for a long caption and the notes
_SHORT_TABLE_ROWS = 30  # a longer table is set in smaller print
_LONGEST_LABEL = 60  # characters


def _headings(tables: Sequence[ResultTable]) -> list[str]:
    """The headings of all the tables, in the order in which they first occur, but with the p-values last."""
    headings = list(dict.fromkeys(chain.from_iterable(table.columns for table in tables)))
    if P_COLUMN in headings:
        headings.remove(P_COLUMN)
        headings.append(P_COLUMN)
    return headings


def _has_places(cells: Sequence[Cell]) -> bool:
    return any(cell.place for cell in cells)


def notes_of(tables: Sequence[ResultTable], places: str = PLACES) -> list[str]:
    """The notes of all the tables, each once. If any cell has a place, the note on ``places`` comes first."""
    notes = list(dict.fromkeys(chain.from_iterable(table.notes for table in tables)))
    rows = chain.from_iterable(table.rows() for table in tables)
    if any(map(_has_places, rows)):
        return [places, *notes]
    return notes


def as_plain(tables: Sequence[ResultTable], failures: Sequence[str] = ()) -> str:
    """Return the tables one after the other for a terminal, then their notes and the failures."""
    blocks = [_plain_block(table) for table in tables if table.rows()]
    lines = [*notes_of(tables, _PLAIN_PLACES), *failures]
    blocks.append("\n".join(map(printable, lines)))
    return "\n\n".join(blocks).rstrip()


def _plain_block(table: ResultTable) -> str:
    headings = list(table.columns)
    rows = [list(map(_plain_cell, row)) for row in table.rows()]
    # Columns with places align left, so that the marks and the spread do not shift the digits.
    right = [heading for heading in headings[1:] if not _has_places(table.columns[heading])]
    grid = plain_table(pd.DataFrame(rows, columns=headings), right)
    return f"{printable(table.title)}\n{grid}"


def _plain_cell(cell: Cell) -> str:
    text = cell.text + cell.suffix
    return f"{text} ({cell.place})" if cell.place else text


def as_markdown(tables: Sequence[ResultTable], failures: Sequence[str] = (), facts: Sequence[str] = ()) -> str:
    """Return the tables as one Markdown table, then their notes, the failures and the facts."""
    blocks = []
    if len(tables) == 1:
        blocks.append(f"# {markdown_text(tables[0].title)}")
    blocks.append(_markdown_grid(tables))
    blocks.append(" ".join(map(markdown_text, notes_of(tables))))
    for heading, lines in (("Runs that failed", failures), ("Setup", facts)):
        if lines:
            blocks.append(f"## {heading}")
            blocks.append("\n".join(f"- {markdown_text(line)}" for line in lines))
    return "\n\n".join(blocks) + "\n"


def _markdown_grid(tables: Sequence[ResultTable]) -> str:
    """One table for all. If there are several, each begins with a row for its title."""
    headings = _headings(tables)
    value_columns = len(headings) - 1
    alignments = [":--"] + ["--:"] * value_columns
    grid = [list(map(markdown_text, headings)), alignments]
    for table in tables:
        if len(tables) > 1:
            grid.append([f"*{markdown_text(table.title)}*"] + [""] * value_columns)
        grid += [list(map(_markdown_cell, row)) for row in table.rows(headings)]
    return "\n".join(f"| {' | '.join(row)} |" for row in grid)


def _markdown_cell(cell: Cell) -> str:
    value = _MARKDOWN_EMPHASIS[cell.place].format(markdown_text(cell.text))
    return value + markdown_text(cell.suffix)


def as_latex(tables: Sequence[ResultTable], label: str, failures: Sequence[str] = (), facts: Sequence[str] = ()) -> str:
    """Return a ``table`` float that needs only booktabs. With graphicx loaded, it also shrinks to the line's width.

    A table too long for a page goes on in further floats with the same number.
    """
    headings = [heading for heading in _headings(tables) if heading != P_COLUMN]
    body = _latex_body(tables, headings)
    pages = _latex_pages(body)
    font_size = r"\small" if len(body) <= _SHORT_TABLE_ROWS else r"\scriptsize"
    notes = notes_of(tables) + [line if line.endswith(".") else line + "." for line in failures]

    lines = [r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to the line's width."]
    lines += [f"% {latex_text(line)}" for line in facts]
    for number, page in enumerate(pages, 1):
        lines += [r"\begin{table}[tp]", r"\centering"]
        if number == 1:
            lines += _latex_caption(tables, label)
        else:
            lines.append(r"\addtocounter{table}{-1}\caption[]{Continued.}")
        lines += [r"\smallskip\setlength{\tabcolsep}{4pt}", font_size, *_tabular(headings, page)]
        if number == len(pages):
            lines += [r"\par\smallskip", r"\parbox{\linewidth}{\scriptsize\raggedright", *map(latex_text, notes), "}"]
        lines.append(r"\end{table}")
    return "\n".join(lines) + "\n"


def _latex_body(tables: Sequence[ResultTable], headings: Sequence[str]) -> list[str]:
    """The rows and rules under the headings. If there are several tables, each begins with its data set's name."""
    body = []
    for table in tables:
        body.append(r"\midrule")
        if len(tables) > 1:
            body.append(rf"\multicolumn{{{len(headings)}}}{{l}}{{\textit{{{latex_text(table.name)}}}}} \\")
        body += [" & ".join(map(_latex_cell, row)) + r" \\" for row in table.rows(headings)]
        if table.footer:
            body.insert(-1, rf"\cmidrule{{1-{len(headings)}}}")
    return body


def _latex_cell(cell: Cell) -> str:
    text = _LATEX_EMPHASIS[cell.place].format(latex_text(cell.text))
    if cell.significant:
        text += "$^*$"
    if cell.spread:
        text += rf"{{\scriptsize$\,\pm\,${cell.spread}}}"
    return text


def _latex_pages(body: list[str]) -> list[list[str]]:
    """The body cut into as few pages as will hold it, of about the same length. Each begins with a rule."""
    page_count = math.ceil(len(body) / _PAGE_ROWS)
    per_page = math.ceil(len(body) / page_count)
    pages = [body[start : start + per_page] for start in range(0, len(body), per_page)]
    for page in pages:
        if page[0] != r"\midrule":
            page.insert(0, r"\midrule")
    return pages


def _latex_caption(tables: Sequence[ResultTable], label: str) -> list[str]:
    caption = " ".join(latex_text(table.title) + "." for table in tables)
    key = re.sub("[^A-Za-z0-9]+", "-", label).strip("-")[:_LONGEST_LABEL]
    return [rf"\caption{{{caption}}}", rf"\label{{tab:{key}}}"]


def _tabular(headings: Sequence[str], body: Sequence[str]) -> list[str]:
    """The lines of a ``tabular``, which shrinks to the line's width if graphicx is loaded."""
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
