"""How close predictions come to the observations: MSE, R² and Bayesian R²."""

from typing import Any

import numpy as np

from bayesjax.diagnostics.inputs import as_real_array
from bayesjax.errors import ModelError
from bayesjax.evaluation.likelihoods import seen_entries
from bayesjax.evaluation.predictive import posterior_replay
from bayesjax.evaluation.replay import choose_names
from bayesjax.evaluation.streams import Stream, mean_and_variance
from bayesjax.sampling.fit import Fit


def mse(fit: Any, *, data: Any = None, observed: str | None = None) -> float:
    """The mean squared error of the posterior predictive mean.

    Call it as `mse(fit)`, `mse(fit, data=held_out)` or `mse(predictions, data=observations)`.
    `observed` chooses among several outcomes.
    """
    values, predictions = _pair(fit, data, observed, "mse")
    return float(np.mean((values - predictions) ** 2))


def r2(fit: Any, *, data: Any = None, observed: str | None = None) -> float:
    """One less `mse` over the variance of the observations. The arguments are those of `mse`."""
    values, predictions = _pair(fit, data, observed, "r2")
    if not np.ptp(values):
        raise ModelError("r2 is not defined, because the observations are all equal. Use mse.")
    return float(1 - np.mean((values - predictions) ** 2) / values.var())


def bayes_r2(fit: Fit, *, data: Any = None, observed: str | None = None) -> np.ndarray:
    """The share of the modelled variance that the means explain, (chain, draw).

    The rest is the mean variance of the outcome's distribution (Gelman et al., 2019).
    """
    _, (means, variances) = _moments(fit, data, observed, "bayes_r2", ("mean", "variance"))
    if means.size < 2:
        raise ModelError("bayes_r2 needs two observations or more, and got one.")
    explained = means.per_draw(lambda rows: rows.var(axis=1, ddof=1))
    return explained / (explained + variances.per_draw(lambda rows: rows.mean(axis=1)))


def _pair(fit: Any, data: Any, observed: str | None, feature: str) -> tuple[Any, Any]:
    if isinstance(fit, Fit):
        values, (means,) = _moments(fit, data, observed, feature, ("mean",))
        predictions = mean_and_variance(means)[0]
    else:
        predictions = np.asarray(as_real_array(fit, f"{feature}: the first argument"), float)
        values = np.asarray(as_real_array(data, f"{feature}: data"), float)
    if values.shape != predictions.shape or not values.size:
        raise ModelError(
            f"{feature} got observations of shape {values.shape} and predictions of shape "
            f"{predictions.shape}. Pass one prediction for each of one or more observations."
        )
    if not (np.isfinite(values).all() and np.isfinite(predictions).all()):
        raise ModelError(
            f"{feature} needs finite observations and predictions. Look for missing values, or "
            "for a distribution with no mean."
        )
    return values, predictions


def _moments(
    fit: Fit, data: Any, observed: str | None, feature: str, moments: tuple[str, ...]
) -> tuple[np.ndarray, list[Stream]]:
    """The unmasked values of one outcome, and its moments at each draw."""
    run, names = posterior_replay(fit, data, feature, is_scored=True)
    name = one_outcome([name for name in names if name in run.target.observed], observed, feature)
    values = run.target.observed[name]
    entries = {name: seen_entries(values, values.shape)}
    streams = [run.moments([name], moment).restricted(entries) for moment in moments]
    return np.ma.compressed(values).astype(float), streams


def one_outcome(names: list[str], observed: str | None, feature: str) -> str:
    chosen = names if observed is None else choose_names("observed", observed, names, "an outcome")
    if len(chosen) != 1:
        raise ModelError(f"{feature} takes one outcome. Choose with observed=, from {names}.")
    return chosen[0]
