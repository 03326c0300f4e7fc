"""The three figures as a Markdown page."""

from collections.abc import Sequence

from benchmarks.contestants import CONTESTANTS
from benchmarks.figures import FIGURES, Figure, by_model
from benchmarks.markdown import environment_line, number, table
from benchmarks.results import Results, Run

_KEY = (
    "A ratio is bayesjax against the best peer setting for that model; over 1 is better. "
    "Cells are medians over the seeds that converged and agreed with the reference, and (2/3) "
    "says that two runs of three did. The best peer is in bold. A dash marks a setting that was "
    "not run, being far behind another peer's; one that was cut off ran out of time."
)


def page(results: Results) -> list[str]:
    sections = ["# Benchmark", environment_line(results.environment), _summary(results.runs), _KEY]
    for figure in FIGURES:
        sections += [f"## {figure.title}: {figure.unit}", _figure_table(figure, results.runs)]
    return sections


def _summary(runs: Sequence[Run]) -> str:
    rows = []
    for figure in FIGURES:
        ratios = figure.ratios(runs)
        worst = min(ratios, key=ratios.__getitem__, default=None)
        mean = number(figure.mean_ratio(runs), "x")
        lowest = f"{number(ratios[worst], 'x')} ({worst})" if worst else "-"
        rows.append([figure.title, mean, lowest, f"{len(ratios)} of {len(by_model(runs))}"])
    return table(["Figure", "Geometric mean ratio", "Lowest ratio", "Models with a ratio"], rows)


def _figure_table(figure: Figure, runs: Sequence[Run]) -> str:
    present = {run.contestant for run in figure.select(runs)}
    names = [name for name in CONTESTANTS if name in present]
    rows = [
        [model, number(figure.ratio(its_runs), "x")]
        + [_cell(figure, its_runs, name) for name in names]
        for model, its_runs in by_model(runs).items()
    ]
    return table(["Model", "Ratio", *names], rows)


def _cell(figure: Figure, runs: Sequence[Run], contestant: str) -> str:
    own = [run for run in figure.select(runs) if run.contestant == contestant]
    value = figure.medians(own).get(contestant)
    if value is None:
        return own[0].status if own else "-"
    is_best_peer = contestant == next(iter(figure.peer_medians(runs)), None)
    text = f"**{number(value)}**" if is_best_peer else number(value)
    counted = sum(run.counts for run in own)
    return text if counted == len(own) else f"{text} ({counted}/{len(own)})"
