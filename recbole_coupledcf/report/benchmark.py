"""Writing a benchmark's folder: sheets, tables, figures and the page that holds them all."""

from collections.abc import Sequence
from pathlib import Path

from recbole_coupledcf.errors import unknown
from recbole_coupledcf.files import write_atomic
from recbole_coupledcf.report.drawing import house_style, render
from recbole_coupledcf.report.figures import FIGURES
from recbole_coupledcf.report.formats import as_latex, as_markdown, as_plain
from recbole_coupledcf.report.pages import write_page
from recbole_coupledcf.report.records import RunRecord
from recbole_coupledcf.report.sheets import Published, results_sheet, summary_sheet
from recbole_coupledcf.report.summary import Summary, summarise
from recbole_coupledcf.report.tables import breakdown_tables, failures, main_table
from recbole_coupledcf.report.text import csv_text

FIGURE_FORMATS = ("png", "pdf", "svg")


def write_report(
    folder: Path,
    records: list[RunRecord],
    *,
    title: str,
    facts: dict[str, str],
    metric: str,
    reference: str | None,
    published: Published | None = None,
    figure_formats: Sequence[str] = ("png", "pdf"),
) -> str:
    """Write results.csv, summary.csv, table.md, table.tex, report.html and figures/; return the table as plain text.

    Models are ranked by ``metric`` on the test set and tested against ``reference``. If that is None or has no
    finished run, the best model on validation stands in. ``facts`` describe the benchmark (data set, protocol,
    hardware), and ``published`` figures appear in columns beside ours.
    """
    for file_format in figure_formats:
        if file_format not in FIGURE_FORMATS:
            raise unknown("figure format", file_format, FIGURE_FORMATS)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(folder / "results.csv", csv_text(results_sheet(records)))
    summary = summarise(records, metric, reference)
    table, failed = main_table(summary, title, published or {}), failures(summary)
    write_atomic(folder / "summary.csv", csv_text(summary_sheet(summary, published or {})))
    write_atomic(folder / "table.md", as_markdown(table, failed, facts))
    write_atomic(folder / "table.tex", as_latex(table, failed, facts))
    write_page(
        folder,
        "report.html",
        title=title,
        facts=facts,
        table=table,
        failures=failed,
        figures=_write_figures(folder / "figures", summary, figure_formats),
        breakdowns=breakdown_tables(summary),
    )
    return as_plain(table, failed)


def _write_figures(folder: Path, summary: Summary, file_formats: Sequence[str]) -> list[tuple[str, str, bytes]]:
    """Write each figure that has data, remove older versions, and return headings, captions and PNGs for the page."""
    shown = []
    for name, (draw, heading, caption) in FIGURES.items():
        with house_style():
            figure = draw(summary)
            images = {kind: render(figure, kind) for kind in dict.fromkeys(["png", *file_formats])} if figure else {}
        for kind in FIGURE_FORMATS:
            if images and kind in file_formats:
                folder.mkdir(exist_ok=True)
                write_atomic(folder / f"{name}.{kind}", images[kind])
            else:
                (folder / f"{name}.{kind}").unlink(missing_ok=True)
        if images:
            shown.append((heading, caption, images["png"]))
    return shown
