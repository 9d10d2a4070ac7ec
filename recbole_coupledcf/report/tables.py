"""What a benchmark's tables say, in unescaped text that every format shares."""

import math
from dataclasses import dataclass

from recbole_coupledcf.report.sheets import Published, published_metrics
from recbole_coupledcf.report.summary import ModelSummary, Summary, mean, metric_label, smaller_is_better

_SIGNIFICANCE_LEVEL = 0.05
_MISSING = "-"
_BREAKDOWN_TITLES = {"user_activity": "users' activity", "item_popularity": "test items' popularity"}


@dataclass
class Cell:
    text: str
    spread: str = ""
    best: bool = False

    @property
    def suffix(self) -> str:
        return f" ± {self.spread}" if self.spread else ""


@dataclass
class Table:
    """Columns by their heading. The first holds the models' names."""

    title: str
    columns: dict[str, list[Cell]]
    notes: list[str]

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*self.columns.values(), strict=True))


def main_table(summary: Summary, title: str, published: Published) -> Table:
    """Return a row for each model that finished at least one seed."""
    models = summary.finished
    columns = {"Model": [Cell(model.name + " †" * (model.settings == "default")) for model in models]}
    from_paper = published_metrics(published)
    for metric in dict.fromkeys(summary.metrics + from_paper):
        label = metric_label(metric)
        if metric in summary.metrics:
            means, spreads = [model.test(metric) for model in models], [model.spread(metric) for model in models]
            columns[label + " ↓" * smaller_is_better(metric)] = _metric_cells(metric, means, spreads)
        if metric in from_paper:
            figures = [published.get(model.name, {}).get(metric, math.nan) for model in models]
            columns[f"Paper {label}"] = [Cell(_number(figure, "g")) for figure in figures]
    if summary.metric in summary.tests:
        columns["p (Holm)"] = [Cell(_p_value(summary, model)) for model in models]
    columns["Seeds"] = [Cell(f"{len(model.finished)}/{len(model.finished + model.failed)}") for model in models]
    columns["Train (s)"] = [Cell(_seconds(model.seconds("train"))) for model in models]
    columns["Test (s)"] = [Cell(_seconds(model.seconds("evaluate"))) for model in models]
    columns["Parameters"] = [Cell(_number(model.parameters, ",.0f")) for model in models]
    return Table(title, columns, _notes(summary))


def breakdown_tables(summary: Summary) -> list[Table]:
    """Return a table of models against groups for each grouping, on the main metric if the groups have it."""
    tables = []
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
        tables.append(Table(f"{metric_label(metric)} by {_BREAKDOWN_TITLES.get(kind, kind)}", columns, []))
    return tables


def failures(summary: Summary) -> list[str]:
    """Return a line for each model and cause of failure."""
    return [
        f"{model.name} failed (seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}): {' '.join(cause.split())}"
        for model in summary.models
        for cause, seeds in model.causes.items()
    ]


def _metric_cells(metric: str, means: list[float], spreads: list[float]) -> list[Cell]:
    """Format a column, marking every value that reads the same as the best."""
    known = [value for value in means if not math.isnan(value)]
    style = ".1f" if max(known, default=0) >= 100 else ".4f"
    best = format((min if smaller_is_better(metric) else max)(known), style) if known else None
    texts = [_number(value, style) for value in means]
    return [Cell(text, _number(spread, style, ""), text == best) for text, spread in zip(texts, spreads, strict=True)]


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
    models, reference, label = summary.finished, summary.reference, metric_label(summary.metric)
    if reference is None:
        return ["No run finished."]
    several = any(len(model.finished) > 1 for model in models)
    notes = [
        "Test results: mean ± sample standard deviation over the seeds that finished."
        if several
        else "Test results from one seed, so without a spread."
    ]
    if any(map(smaller_is_better, summary.metrics)):
        notes.append("↓ Smaller is better.")
    if any(model.settings == "default" for model in models):
        notes.append("† Ran on default settings.")
    if summary.metric in summary.tests:
        notes.append(
            f"p: two-sided paired t-test over users on {label} (averaged over seeds) against {reference.name}, "
            f"with Holm's correction; better or worse means p < {_SIGNIFICANCE_LEVEL}."
        )
        if summary.requested_reference != reference.name:
            missing = f"{summary.requested_reference} has no results. " if summary.requested_reference else ""
            why = "the first to finish" if math.isnan(reference.valid(summary.metric)) else "the best on validation"
            notes.append(f"{missing}{reference.name} is the reference as {why}.")
    elif len(models) > 1:
        notes.append(f"No paired test: there are no per-user values of {label} to pair.")
    if len({split for model in models for split in model.splits}) > 1:
        notes.append("The runs used different splits. Only models on the reference's splits are tested against it.")
    return notes
