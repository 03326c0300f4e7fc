"""Plots that judge models: predictive checks, comparisons and calibration."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesjax import evaluation
from bayesjax.arguments import whole_number
from bayesjax.errors import ModelError
from bayesjax.evaluation import replay
from bayesjax.evaluation.accuracy import one_outcome
from bayesjax.evaluation.predictive import fitted_sites, posterior_replay
from bayesjax.plots import canvas, choosing
from bayesjax.plots.canvas import ALARM, FAINT, INK, MAIN
from bayesjax.plots.densities import density, grid_over, limits_of
from bayesjax.sampling.fit import Fit

_PANELS = 12
_CURVES, _STATISTICS = 60, 1000
_MOST_VALUES = 2e7


def predictive_check(
    fit: Fit,
    *,
    observed: str | None = None,
    statistic: Callable[[np.ndarray], Any] | None = None,
    prior: bool = False,
    num_draws: int | None = None,
    key: int | jax.Array = 0,
) -> Any:
    """The density of the observations over those of data sets that the fit predicts.

    With `statistic`, such as `np.max`, its value among those of the predicted sets. `prior` draws
    the sets from the prior. `num_draws` is their number: by default 60, or 1000 for a statistic.
    """
    name = one_outcome(
        replay.outcomes(fitted_sites(fit, "predictive_check")), observed, "predictive_check"
    )
    given = fit.target.observed[name]
    if statistic is not None and not callable(statistic):
        raise ModelError(f"statistic is {statistic!r}; it must be a function, such as np.max.")
    if num_draws is None:
        usual = _CURVES if statistic is None else _STATISTICS
        num_draws = max(20, min(usual, int(_MOST_VALUES / max(given.size, 1))))
    sets = _predicted_sets(fit, name, whole_number("num_draws", num_draws, 1), prior, key)
    if np.ma.is_masked(given):
        sets, given = sets[:, ~np.ma.getmaskarray(given)], np.ma.compressed(given)
    figure, ((axis,),) = canvas.new_figure(1, 1, (6.5, 3.4))
    label = f"{len(sets):,} {'prior' if prior else 'posterior'} predictions"
    if statistic is None:
        _overlay(axis, np.asarray(given), sets, label)
    else:
        _locate(axis, statistic, np.asarray(given), sets, label)
        called = getattr(statistic, "__name__", "")
        name = f"{called if called.isidentifier() else 'statistic'}({name})"
    axis.set_xlabel(canvas.shortened(name), **canvas.as_typed(name))
    axis.set(yticks=[], ylim=(0, None))
    axis.spines["left"].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure


def comparison(models: Any) -> Any:
    """Each model's elpd, and its difference from the best, with one standard error each way.

    `models` is the result of `bj.evaluation.compare`, or what that takes.
    """
    table = models if isinstance(models, evaluation.Comparison) else evaluation.compare(models)
    places, scores = np.arange(len(table.rows)), list(table.scores.values())
    figure, ((left, right),) = canvas.new_figure(1, 2, (4.0, 0.35 * len(places) + 1), sharey=True)
    for axis, centre, error in ((left, "elpd", "se"), (right, "difference", "difference_se")):
        values, errors = table.column(centre), np.nan_to_num(table.column(error))
        for place, score in enumerate(scores):
            colour = MAIN if score.converged else ALARM
            axis.errorbar(values[place], place, xerr=errors[place], fmt="o", color=colour)
        axis.axvline(values[0], color=INK, lw=0.6, ls="--")
        axis.locator_params(axis="x", nbins=5)
    canvas.label_rows(left, places, list(table.rows))
    left.set(
        xlabel=f"elpd by {scores[0].method} (higher is better)", ylim=(len(places) - 0.5, -0.5)
    )
    right.set_xlabel("difference from the best")
    if np.isfinite(weights := table.column("weight")).all():
        side = right.secondary_yaxis("right")
        side.set_yticks(places, [f"weight {weight:.2f}" for weight in weights], fontsize=8)
        side.tick_params(length=0)
    return canvas.finish(figure, "" if table.converged else "Red: the score cannot be trusted.")


def calibration(result: evaluation.Calibration) -> Any:
    """The rank histograms of `bj.evaluation.calibrate`, for the 12 least uniform quantities."""
    if not isinstance(result, evaluation.Calibration):
        raise ModelError(f"calibration takes the result of calibrate, and got {result!r:.60}.")
    from scipy.stats import binom

    shown, counts = np.sort(np.argsort(result.p_values, stable=True)[:_PANELS]), result.counts
    names = [f"{result.names[i]} (p = {result.p_values[i]:.2g})" for i in shown]
    figure, axes = canvas.panels(names, "rank of the true value among the draws", "data sets")
    band = binom.interval(0.99, len(result.ranks), 1 / counts.shape[1])
    for axis, index in zip(axes, shown, strict=True):
        is_bad = result.names[index] in result.flagged
        axis.axhspan(*band, color=FAINT, alpha=0.6, lw=0)
        edges = np.linspace(0, 1, counts.shape[1] + 1)
        axis.stairs(counts[index], edges, color=ALARM if is_bad else MAIN, lw=1.5)
    return canvas.finish(figure, "Shaded: 99% of uniform counts. Red: not uniform.")


def _predicted_sets(fit: Fit, name: str, count: int, prior: bool, key: Any) -> np.ndarray:
    if prior:
        return evaluation.prior_predict(fit, key=key, num_draws=count)[name][0]
    run, _ = posterior_replay(fit, None, "predictive_check", key)
    chosen = np.unravel_index(choosing.evenly_spaced(math.prod(run.leading), count), run.leading)
    kept = {block: x[chosen] for block, x in run.kept.items()}
    return replace(run, kept=kept, leading=chosen[0].shape).values([name]).whole()[name]


def _overlay(axis: Any, given: np.ndarray, sets: np.ndarray, label: str) -> None:
    ends = [*limits_of(given), *limits_of(sets)]
    grid = grid_over(sets, min(ends), max(ends))
    style = {"drawstyle": grid.drawstyle}
    for index, values in enumerate(sets):
        options = {"lw": 0.7, "alpha": 0.35, "label": None if index else label}
        axis.plot(grid.centres, density(values.ravel(), grid), color=MAIN, **options, **style)
    axis.plot(
        grid.centres, density(given.ravel(), grid), color=INK, lw=2, label="observed", **style
    )


def _locate(axis: Any, statistic: Any, given: np.ndarray, sets: np.ndarray, label: str) -> None:
    value = statistic(given)
    if np.ndim(value):
        raise ModelError(f"statistic returned shape {np.shape(value)}; it must return one number.")
    values = np.array([statistic(one) for one in sets], float)
    low, high = limits_of(values)
    axis.hist(values, 30, range=(low, high), color=FAINT, label=label)
    share = np.mean(values >= value)
    axis.axvline(value, color=INK, lw=2, label=f"observed; {share:.0%} reach it")
