"""A table and the lines under it as terminal text, Markdown and LaTeX."""

import pandas as pd

from recbole_coupledcf.errors import printable
from recbole_coupledcf.report.tables import Cell, Table
from recbole_coupledcf.report.text import latex_text, markdown_text, plain_table


def as_plain(table: Table, failures: list[str]) -> str:
    lines = [printable(line) for line in table.notes + failures]
    if not table.rows:
        return "\n".join(lines)
    frame = pd.DataFrame(
        {name: [cell.text + cell.suffix + " *" * cell.best for cell in cells] for name, cells in table.columns.items()}
    )
    # Columns with a best value align left, so that the mark and the spread do not shift the digits.
    right = [name for name, cells in list(table.columns.items())[1:] if not any(cell.best for cell in cells)]
    return "\n".join([plain_table(frame, right), "", "* Best in its column.", *lines])


def as_markdown(table: Table, failures: list[str], facts: dict[str, str]) -> str:
    def show(cell: Cell) -> str:
        return ("**{}**" if cell.best else "{}").format(markdown_text(cell.text)) + cell.suffix

    grid = [
        [markdown_text(name) for name in table.columns],
        [":--"] + ["--:"] * (len(table.columns) - 1),
        *([show(cell) for cell in row] for row in table.rows),
    ]
    blocks = [
        f"# {markdown_text(table.title)}",
        "\n".join(f"| {' | '.join(row)} |" for row in grid),
        " ".join(map(markdown_text, _bold_notes(table))),
    ]
    setup = [f"{name}: {value}" for name, value in facts.items()]
    for heading, lines in (("Runs that failed", failures), ("Setup", setup)):
        if lines:
            blocks += [f"## {heading}", "\n".join(f"- {markdown_text(line)}" for line in lines)]
    return "\n\n".join(blocks) + "\n"


def as_latex(table: Table, failures: list[str], facts: dict[str, str]) -> str:
    """Return a ``table`` float that needs only booktabs. With graphicx loaded, it also shrinks to the line's width."""

    def show(cell: Cell) -> str:
        return (r"\textbf{{{}}}" if cell.best else "{}").format(latex_text(cell.text)) + latex_text(cell.suffix)

    notes = _bold_notes(table) + [line if line.endswith(".") else line + "." for line in failures]
    lines = [
        r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to the line's width.",
        *(f"% {latex_text(name)}: {latex_text(value)}" for name, value in facts.items()),
        r"\begin{table}[tp]",
        r"\centering",
        rf"\caption{{{latex_text(table.title)}}}",
        r"\smallskip\setlength{\tabcolsep}{4pt}",
        r"\small" if len(table.rows) <= 35 else r"\scriptsize\renewcommand{\arraystretch}{0.9}",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}",
        r"\toprule",
        " & ".join(map(latex_text, table.columns)) + r" \\",
        r"\midrule",
        *(" & ".join(map(show, row)) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip",
        r"\parbox{\linewidth}{\scriptsize\raggedright",
        *map(latex_text, notes),
        "}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _bold_notes(table: Table) -> list[str]:
    return ["The best value in each column is bold.", *table.notes] if table.rows else table.notes
