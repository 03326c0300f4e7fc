"""Scores with a term for each observation: LOO, WAIC and the log predictive density.

LOO follows Vehtari, Gelman and Gabry (2017). It needs only each observation's largest weights
and two sums over the others, so one pass over the draws serves.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from bayesjax.arguments import in_range
from bayesjax.diagnostics import weights
from bayesjax.diagnostics.inputs import MIN_DRAWS
from bayesjax.diagnostics.judged import warn_if_untrusted
from bayesjax.diagnostics.precision import ess_mean
from bayesjax.errors import ModelError
from bayesjax.evaluation.likelihoods import Terms, read_terms
from bayesjax.evaluation.predictive import Names
from bayesjax.evaluation.scores import Score, name_entries, pointwise_score, require_usable
from bayesjax.evaluation.streams import Stream, add_moments, for_blocks, moments_from
from bayesjax.numerics.logs import log_sum
from bayesjax.sampling.fit import Fit

# Past this variance of one log likelihood, WAIC's approximation fails.
_MAX_VARIANCE = 0.4


def loo(
    fit: Any, *, observed: Names | None = None, relative_efficiency: float | None = None
) -> Score:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

    Args:
        fit: A fit, or pointwise log likelihoods of shape (chain, draw, ...) or
            (draw, observation), or a dict of those.
        observed: The observed variables to score. By default, all.
        relative_efficiency: The ESS over the number of draws, which sets how many weights are
            smoothed. By default a fit's mean over its parameters, and 1 for arrays.

    Warns:
        ConvergenceWarning: If a k-hat is too high, or the fit cannot be trusted.
    """
    terms = _read_draws(fit, "loo", observed)
    stream, count = terms.stream, terms.stream.num_draws
    if relative_efficiency is None:
        relative_efficiency = _efficiency(fit) if isinstance(fit, Fit) else 1.0
    in_range("relative_efficiency", relative_efficiency, 1e-300, 1e300, "a positive number")
    length = weights.tail_length(count, relative_efficiency) + 1
    state = stream.per_entry(partial(_add_to_tails, length), length + 2, length + 1)
    require_usable("loo", stream, ~np.isfinite(state).all(axis=1))
    results = np.empty((3, stream.size))

    def finish(block: slice) -> None:
        results[:, block] = _leave_one_out(state[block], count)

    # The fit of a tail tries about 40 shapes at once.
    for_blocks(finish, stream.size, 10 * length)
    elpd, in_sample, k_hat = results
    faults = _tail_faults(stream, k_hat)
    score = pointwise_score("loo", terms, elpd, np.sum(in_sample - elpd), faults, k_hat)
    return warn_if_untrusted(score)


def waic(fit: Any, *, observed: Names | None = None) -> Score:
    """The widely applicable information criterion. The arguments are those of `loo`.

    Warns:
        ConvergenceWarning: If a log likelihood's variance is over 0.4, or the fit is not trusted.
    """
    terms = _read_draws(fit, "waic", observed)
    stream, count = terms.stream, terms.stream.num_draws
    state = stream.per_entry(_add_for_waic, 4)
    require_usable("waic", stream, ~np.isfinite(state).all(axis=1))
    variance = moments_from(state[:, 1:], count)[1] * count / (count - 1)
    faults = []
    if (is_high := variance > _MAX_VARIANCE).any():
        faults.append(
            f"The log likelihood's variance is over {_MAX_VARIANCE} for "
            f"{name_entries(stream, is_high)}, so WAIC may be too hopeful. Use bj.loo."
        )
    elpd = state[:, 0] - math.log(count) - variance
    score = pointwise_score("waic", terms, elpd, variance.sum(), faults)
    return warn_if_untrusted(score)


def log_predictive(
    fit: Any,
    *,
    data: Any = None,
    observed: Names | None = None,
    key: Any = 0,
    redraw: Names = (),
) -> Score:
    """The log of each observation's density averaged over the draws.

    With held-out `data`, which a fit takes as `predict` does, this scores the model and needs no
    penalty. On the fitted data it is the lppd, which is too hopeful.
    """
    terms = read_terms(fit, "log_predictive", observed, data, key, redraw)
    score = pointwise_score("log_predictive", terms, log_mean_density(terms.stream), math.nan, [])
    return warn_if_untrusted(score)


def log_mean_density(stream: Stream) -> np.ndarray:
    values = stream.per_entry(_add_densities, 1)[:, 0] - math.log(stream.num_draws)
    require_usable("log_predictive", stream, ~(values < np.inf))
    return values


def _read_draws(fit: Any, feature: str, observed: Names | None) -> Terms:
    terms = read_terms(fit, feature, observed)
    if terms.stream.num_draws < 2:
        raise ModelError(
            f"{feature} needs posterior draws, and got one. Pass a fit, or an array of shape "
            "(chain, draw, ...) or (draw, observation)."
        )
    return terms


def _efficiency(fit: Fit) -> float:
    chains, draws = fit.stats["log_density"].shape
    if draws < MIN_DRAWS:
        return 1.0
    sampled = [x for name, x in fit.named_draws.items() if name not in fit.target.derived]
    sizes = np.concat([np.ravel(ess_mean(x)) for x in sampled])
    return float(np.nanmean(sizes)) / (chains * draws) if np.isfinite(sizes).any() else 1.0


def _add_densities(rows: np.ndarray, state: np.ndarray | None) -> np.ndarray:
    total = log_sum(rows)[:, None]
    return total if state is None else np.logaddexp(total, state)


def _add_for_waic(rows: np.ndarray, state: np.ndarray | None) -> np.ndarray:
    """The log of the summed densities, then the moments. It works in place, which is quicker."""
    moments = add_moments(rows, None if state is None else state[:, 1:])
    top = rows.max(axis=1, keepdims=True)
    rows -= top
    total = np.log(np.exp(rows, out=rows).sum(axis=1, keepdims=True)) + top + moments[:, :1]
    return np.hstack([total if state is None else np.logaddexp(total, state[:, :1]), moments])


def _add_to_tails(length: int, rows: np.ndarray, state: np.ndarray | None) -> np.ndarray:
    """The `length` lowest log likelihoods, then log Σ 1/p and log Σ p over the others."""
    if state is not None:
        rows = np.hstack([state[:, :length], rows])
    rows.partition(length - 1, axis=1)
    cutoff, others = rows[:, length - 1 : length], rows[:, length:]
    ratios = cutoff - others
    np.exp(ratios, out=ratios)
    inverse = np.log(ratios.sum(axis=1)) - cutoff[:, 0]
    direct = np.log(np.reciprocal(ratios, out=ratios).sum(axis=1)) + cutoff[:, 0]
    if (is_wide := ~np.isfinite(direct)).any():
        inverse[is_wide], direct[is_wide] = log_sum(-others[is_wide]), log_sum(others[is_wide])
    sums = np.column_stack([inverse, direct])
    sums = sums if state is None else np.logaddexp(sums, state[:, length:])
    return np.hstack([rows[:, :length], sums])


def _leave_one_out(state: np.ndarray, num_draws: int) -> tuple[np.ndarray, ...]:
    """The held-out and the in-sample log density of each observation, and k-hat."""
    raw = np.sort(-state[:, :-2], axis=1)
    top, length = raw[:, -1].copy(), raw.shape[1]
    in_sample = np.logaddexp(log_sum(state[:, :-2]), state[:, -1]) - math.log(num_draws)
    raw -= top[:, None]
    smooth, k_hat = raw, np.full(len(raw), np.inf)
    if length > weights.MIN_TAIL:
        smooth, k_hat = weights.smooth_tail(raw)
    # Outside the tail a weight is 1/p, so each draw there adds exactly one to Σ weight · p.
    weighted = np.logaddexp(log_sum(smooth - raw), math.log(num_draws - length))
    return weighted - np.logaddexp(log_sum(smooth) + top, state[:, -2]), in_sample, k_hat


def _tail_faults(stream: Stream, k_hat: np.ndarray) -> list[str]:
    limit = weights.k_hat_limit(stream.num_draws)
    if not (is_high := k_hat > limit).any():
        return []
    remedy = "Take more draws, or use" if limit < 0.7 else "Use"
    return [
        f"Pareto k-hat is over {limit:.2f} for {name_entries(stream, is_high)}, and reaches "
        f"{k_hat.max():.2f}. The posterior changes too much without such an observation, so the "
        f"score is too hopeful. {remedy} bj.evaluation.kfold, or a model with heavier tails."
    ]
