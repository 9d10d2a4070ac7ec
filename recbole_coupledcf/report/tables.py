"""What a benchmark's tables say, in unescaped text that every format shares."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from recbole_coupledcf.report.sheets import published_metrics
from recbole_coupledcf.report.summary import ModelSummary, Section, Summary, mean, metric_label, smaller_is_better

_SIGNIFICANCE_LEVEL = 0.05
_MISSING = "-"
_MARKS = ("† Not tuned.", "‡ The best epoch was the last.", "§ A best setting lies at the edge of its range.")
_BREAKDOWN_TITLES = {
    "user_activity": "users' activity",
    "item_popularity": "test items' popularity",
    "repeats": "kind of purchase",
    "first_seen": "what is first seen after training",
}


P_COLUMN = "p (Holm)"


@dataclass
class Cell:
    text: str
    spread: str = ""
    place: int = 0  # 1 for the best in its column, and 2 for the second
    significant: bool = False

    @property
    def suffix(self) -> str:
        return "*" * self.significant + (f" ± {self.spread}" if self.spread else "")


@dataclass
class Table:
    """Columns by their heading. The first holds the models' names. ``footer`` is a last row, of another kind."""

    title: str
    columns: dict[str, list[Cell]]
    notes: list[str]
    name: str = ""  # of its data set
    footer: dict[str, Cell] = field(default_factory=dict)

    def rows(self, headings: Iterable[str] | None = None) -> list[list[Cell]]:
        """With blanks under the ``headings`` that this table lacks. The footer, if there is one, comes last."""
        count = len(self.columns["Model"])
        headings = list(headings or self.columns)
        rows = [{name: cells[row] for name, cells in self.columns.items()} for row in range(count)]
        return [[row.get(name, Cell("")) for name in headings] for row in [*rows, *[self.footer] * bool(self.footer)]]


def _marks(model: ModelSummary) -> str:
    untuned = model.settings != "tuned" and bool(model.tuning.values)
    return "†" * untuned + "‡" * model.best_was_last + "§" * bool(model.tuning.edges)


def main_table(section: Section) -> Table:
    """Return a row for each model that finished at least one seed, and the reference's improvement on the rest."""
    summary = section.summary
    published = section.published
    models = summary.finished
    footer = {}
    columns = {"Model": [Cell(f"{model.name} {_marks(model)}".rstrip()) for model in models]}
    from_paper = published_metrics(published)
    for metric in dict.fromkeys(summary.metrics + from_paper):
        label = metric_label(metric)
        if metric in summary.metrics:
            means = [model.test(metric) for model in models]
            spreads = [model.spread(metric) for model in models]
            columns[heading := label + " ↓" * smaller_is_better(metric)] = _metric_cells(metric, means, spreads)
            for cell, model in zip(columns[heading], models, strict=True):
                cell.significant = summary.p_value(model, metric) < _SIGNIFICANCE_LEVEL
            if improvement := _improvement(summary, metric):
                footer[heading] = improvement
        if metric in from_paper:
            figures = [published.get(model.name, {}).get(metric, math.nan) for model in models]
            columns[f"Paper {label}"] = [Cell(_number(figure, "g")) for figure in figures]
    if summary.metric in summary.tests:
        columns[P_COLUMN] = [Cell(_p_value(summary, model)) for model in models]
    if footer and summary.reference:
        footer["Model"] = Cell(f"Improvement of {summary.reference.name}")
    return Table(section.title, columns, _notes(summary), section.dataset, footer)


def _improvement(summary: Summary, metric: str) -> Cell | None:
    """The reference against the best of the others, with + for better."""
    reference = summary.reference
    sign = -1 if smaller_is_better(metric) else 1
    others = [model for model in summary.finished if model is not reference and not math.isnan(model.test(metric))]
    rival = max(others, key=lambda model: sign * model.test(metric), default=None)
    if not reference or not rival or not rival.test(metric) or math.isnan(reference.test(metric)):
        return None
    change = sign * (reference.test(metric) / rival.test(metric) - 1)
    return Cell(f"{change:+.1%}", significant=summary.p_value(rival, metric) < _SIGNIFICANCE_LEVEL)


def cost_table(section: Section) -> Table:
    models = section.summary.finished
    columns = {
        "Model": [model.name for model in models],
        "Trials": [str(model.tuning.trials or _MISSING) for model in models],
        "Seeds": [f"{len(model.finished)}/{len(model.finished + model.failed)}" for model in models],
        "Train (s)": [_seconds(model.seconds("train")) for model in models],
        "Test (s)": [_seconds(model.seconds("evaluate")) for model in models],
        "Parameters": [_number(model.parameters, ",.0f") for model in models],
    }
    hardware = [f"Hardware: {section.facts['Hardware']}."] if "Hardware" in section.facts else []
    return Table(
        f"Costs on {section.dataset}",
        {name: list(map(Cell, texts)) for name, texts in columns.items()},
        hardware,
        section.dataset,
    )


def breakdown_tables(summary: Summary) -> list[Table]:
    """Return a table of models against groups for each grouping, on the main metric if the groups have it."""
    tables = []
    note = "Test results, mean over seeds; n is the number of users in the group."
    models = summary.finished
    runs = [run for model in models for run in model.finished]
    for kind in dict.fromkeys(kind for run in runs for kind in run.breakdown):
        rows = [row for run in runs for row in run.breakdown.get(kind, [])]
        available = [name for name in [summary.metric, *summary.metrics] if any(name in row for row in rows)]
        if not available:
            continue
        metric = available[0]
        by_model = [model.breakdown(kind, metric) for model in models]
        columns = {"Model": [Cell(model.name) for model in models]}
        for group in dict.fromkeys(row["group"] for row in rows):
            count = mean(row.get("count") for row in rows if row["group"] == group)
            means = [groups.get(group, math.nan) for groups in by_model]
            columns[f"{group} (n = {_number(count, ',.0f')})"] = _metric_cells(metric, means, [math.nan] * len(means))
        tables.append(Table(f"{metric_label(metric)} by {_BREAKDOWN_TITLES.get(kind, kind)}", columns, [note]))
    return tables


def failures(sections: Sequence[Section]) -> list[str]:
    """Return a line for each model and cause of failure."""
    return [
        f"{model.name} failed{f' on {section.dataset}' * (len(sections) > 1)} "
        f"(seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}): {' '.join(cause.split())}"
        for section in sections
        for model in section.summary.models
        for cause, seeds in model.causes.items()
    ]


def _metric_cells(metric: str, means: list[float], spreads: list[float]) -> list[Cell]:
    """Format a column, in which values that read the same share a place."""
    known = [value for value in means if not math.isnan(value)]
    style = ".1f" if max(known, default=0) >= 100 else ".4f"
    ranked = dict.fromkeys(format(value, style) for value in sorted(known, reverse=not smaller_is_better(metric)))
    places = dict(zip(ranked, (1, 2), strict=False))
    texts = [_number(value, style) for value in means]
    return [
        Cell(text, _number(spread, style, ""), places.get(text, 0)) for text, spread in zip(texts, spreads, strict=True)
    ]


def _number(value: float, style: str, missing: str = _MISSING) -> str:
    return missing if math.isnan(value) else format(value, style)


def _seconds(value: float) -> str:
    return _number(value, ".2f" if value < 1 else ".1f" if value < 100 else ",.0f")


def _p_value(summary: Summary, model: ModelSummary) -> str:
    if model is summary.reference:
        return "reference"
    p = summary.p_value(model, summary.metric)
    if math.isnan(p):
        return _MISSING
    text = "<0.001" if p < 0.001 else f"{p:.3f}"
    if p >= _SIGNIFICANCE_LEVEL or summary.reference is None:
        return text
    higher = (model.per_user[summary.metric] - summary.reference.per_user[summary.metric]).mean() > 0
    return f"{'worse' if higher == smaller_is_better(summary.metric) else 'better'}, {text}"


def _notes(summary: Summary) -> list[str]:
    models = summary.finished
    reference = summary.reference
    label = metric_label(summary.metric)
    if reference is None:
        return ["No run finished."]
    seeds = max(len(model.finished) for model in models)
    notes = [
        f"Test results: mean ± sample standard deviation over {seeds} seeds."
        if seeds > 1
        else "Test results from one seed, so without a spread."
    ]
    if any(map(smaller_is_better, summary.metrics)):
        notes.append("↓ Smaller is better.")
    if trials := {model.tuning.trials for model in models} - {0}:
        notes.append(f"Tuning: {'up to ' * (len(trials) > 1)}{max(trials)} trials a model, on validation data.")
    marks = "".join(map(_marks, models))
    notes += [text for text in _MARKS if text[0] in marks]
    if summary.metric in summary.tests:
        notes.append(
            f"* Differs from the reference with p < {_SIGNIFICANCE_LEVEL}, in a two-sided paired t-test over users "
            "(averaged over seeds) with Holm's correction. The improvement is on the best of the other models."
        )
        if summary.requested_reference != reference.name:
            missing = f"{summary.requested_reference} has no results. " if summary.requested_reference else ""
            why = "the first to finish" if math.isnan(reference.valid(summary.metric)) else "the best on validation"
            notes.append(f"{missing}The reference, which the last row names, is {why}.")
    elif len(models) > 1:
        notes.append(f"No paired test: there are no per-user values of {label} to pair.")
    if len({split for model in models for split in model.splits}) > 1:
        notes.append("The runs used different splits. Only models on the reference's splits are tested against it.")
    return notes
