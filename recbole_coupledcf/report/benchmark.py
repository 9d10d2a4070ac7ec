"""Writing a benchmark's folder: sheets, tables, figures and the page that holds them all."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from recbole_coupledcf.errors import unknown
from recbole_coupledcf.files import write_atomic
from recbole_coupledcf.report.drawing import house_style, render
from recbole_coupledcf.report.figures import FIGURES
from recbole_coupledcf.report.formats import as_latex, as_markdown, as_plain, notes_of
from recbole_coupledcf.report.pages import write_page
from recbole_coupledcf.report.sheets import results_sheet, summary_sheet
from recbole_coupledcf.report.summary import Section, Summary
from recbole_coupledcf.report.tables import breakdown_tables, cost_table, failures, main_table
from recbole_coupledcf.report.text import csv_text

FIGURE_FORMATS = ("png", "pdf", "svg")


def write_report(folder: Path, sections: Sequence[Section], figure_formats: Sequence[str] = ("png", "pdf")) -> str:
    """Write the sheets, the tables, report.html and figures/. Return the tables as plain text."""
    for file_format in figure_formats:
        if file_format not in FIGURE_FORMATS:
            raise unknown("figure format", file_format, FIGURE_FORMATS)
    folder.mkdir(parents=True, exist_ok=True)
    for name, sheets in {
        "results.csv": [results_sheet(section.summary.records) for section in sections],
        "summary.csv": [summary_sheet(section.summary, section.published) for section in sections],
    }.items():
        named = [sheet.assign(dataset=section.dataset) for sheet, section in zip(sheets, sections, strict=True)]
        write_atomic(folder / name, csv_text(pd.concat(named)))
    tables = list(map(main_table, sections))
    costs = list(map(cost_table, sections))
    failed = failures(sections)
    facts = [f"{name}: {value}" for section in sections for name, value in section.facts.items()]
    label = "-".join(section.dataset for section in sections)
    write_atomic(folder / "table.md", as_markdown(tables, failed, facts))
    write_atomic(folder / "table.tex", as_latex(tables, label, failed, facts))
    write_atomic(folder / "timings.md", as_markdown(costs))
    write_atomic(folder / "timings.tex", as_latex(costs, f"costs-{label}"))
    parts = [
        {
            "section": section,
            "tables": [table, cost, *breakdown_tables(section.summary)],
            "figures": _write_figures(
                folder / "figures" / (section.dataset if len(sections) > 1 else ""), section.summary, figure_formats
            ),
        }
        for section, table, cost in zip(sections, tables, costs, strict=True)
    ]
    title = sections[0].title if len(sections) == 1 else ", ".join(section.dataset for section in sections)
    write_page(folder, "report.html", title=title, parts=parts, failures=failed, notes_of=notes_of)
    return f"{as_plain(tables, failed)}\n\n{as_plain(costs)}".rstrip()


def _write_figures(folder: Path, summary: Summary, file_formats: Sequence[str]) -> list[tuple[str, str, bytes]]:
    """Write each figure that has data, remove older versions, and return headings, captions and PNGs for the page."""
    shown = []
    for name, (draw, heading, caption) in FIGURES.items():
        with house_style():
            figure = draw(summary)
            images = {kind: render(figure, kind) for kind in dict.fromkeys(["png", *file_formats])} if figure else {}
        for kind in FIGURE_FORMATS:
            if images and kind in file_formats:
                folder.mkdir(parents=True, exist_ok=True)
                write_atomic(folder / f"{name}.{kind}", images[kind])
            else:
                (folder / f"{name}.{kind}").unlink(missing_ok=True)
        if images:
            shown.append((heading, caption, images["png"]))
    return shown
