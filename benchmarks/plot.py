"""The three figures as one picture: a row for each model, a mark for each contestant."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from benchmarks.contestants import CONTESTANTS, OURS
from benchmarks.figures import FIGURES, Figure, by_model
from benchmarks.markdown import number
from benchmarks.results import Results, Run

_COLOURS = {"bayesjax": "#d55e00", "blackjax": "#0072b2", "numpyro": "#009e73", "nutpie": "#666666"}
_DIAGONAL_SUFFIXES = ("diagonal", "default")


def save(results: Results, path: Path) -> None:
    models = list(by_model(results.runs))
    canvas = Canvas(figsize=(13, 2 + 0.36 * len(models)), layout="constrained")
    panels = canvas.subplots(1, len(FIGURES), sharey=True)
    for panel, figure in zip(panels, FIGURES, strict=True):
        _draw_marks(panel, figure, results.runs)
        _label(panel, figure, results.runs)
    panels[0].set_yticks(range(len(models)), models)
    panels[0].set_ylim(len(models) - 0.5, -0.5)
    names = [name for name in CONTESTANTS if any(run.contestant == name for run in results.runs)]
    handles = [Line2D([], [], label=name, **_style(name)) for name in names]
    canvas.legend(handles=handles, loc="outside lower center", ncols=len(names), frameon=False)
    canvas.savefig(path, dpi=130)


def _style(contestant: str) -> dict:
    colour = _COLOURS[CONTESTANTS[contestant].package]
    style = {"color": colour, "linestyle": "none", "marker": "o", "markersize": 6}
    if contestant == OURS:
        return style | {"marker": "D", "markersize": 8, "zorder": 3}
    return style | ({"markerfacecolor": "none"} if contestant.endswith(_DIAGONAL_SUFFIXES) else {})


def _draw_marks(panel: Axes, figure: Figure, runs: Sequence[Run]) -> None:
    for row, its_runs in enumerate(by_model(runs).values()):
        for contestant, value in figure.medians(its_runs).items():
            panel.plot(value, row, **_style(contestant))
        ratio = number(figure.ratio(its_runs), "x")
        panel.text(1.02, row, ratio, transform=panel.get_yaxis_transform(), va="center")


def _label(panel: Axes, figure: Figure, runs: Sequence[Run]) -> None:
    mean = figure.mean_ratio(runs)
    panel.set_title(figure.title + (f": {number(mean, 'x')} the best peer" if mean else ""))
    panel.set_xlabel(f"{figure.unit} ({'lower' if figure.lower_is_better else 'higher'} is better)")
    panel.set_xscale("log")
    low, high = panel.get_xlim()
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.8g}"))
    panel.xaxis.set_minor_formatter(NullFormatter())
    panel.grid(axis="y", color="#e5e5e5")
    panel.spines[["top", "right"]].set_visible(False)
