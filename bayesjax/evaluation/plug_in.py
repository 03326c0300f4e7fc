"""Criteria built on the likelihood at one point: AIC, BIC and DIC."""

import math
from typing import Any

import numpy as np

from bayesjax.approximate.point import PointEstimate, mle
from bayesjax.approximate.report import refuse_discrete
from bayesjax.arguments import whole_number
from bayesjax.diagnostics.inputs import as_real_array
from bayesjax.diagnostics.judged import warn_if_untrusted
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ModelError
from bayesjax.evaluation import likelihoods
from bayesjax.evaluation.predictive import Names
from bayesjax.evaluation.replay import own_data
from bayesjax.evaluation.scores import Score
from bayesjax.evaluation.streams import Stream
from bayesjax.models.model import Model
from bayesjax.models.recording import map_points
from bayesjax.models.target import Target
from bayesjax.sampling.fit import Fit


def aic(fit: Any, *, num_parameters: int | None = None) -> Score:
    """Akaike's criterion: its `deviance` is that at the maximum likelihood, plus 2 a parameter.

    `fit` is the result of `bj.approximate.mle`; a fit, whose likelihood is then maximised; or
    the log likelihood at the maximum, in all or by observation, with `num_parameters`.
    """
    fit = _maximum(fit, "aic")
    score = _penalised("aic", fit, _count_parameters(fit, num_parameters, "aic"))
    return warn_if_untrusted(score)


def bic(
    fit: Any, *, num_parameters: int | None = None, num_observations: int | None = None
) -> Score:
    """Schwarz's criterion: as `aic`, with log(n) in place of 2 for each parameter.

    `num_observations` is needed where `fit` has no term for each one.
    """
    fit = _maximum(fit, "bic")
    count = _count_parameters(fit, num_parameters, "bic")
    if num_observations is None:
        num_observations = _count_observations(fit)
    size = whole_number("num_observations", num_observations, 1)
    score = _penalised("bic", fit, count * math.log(size) / 2)
    return warn_if_untrusted(score)


def dic(
    fit: Any, *, penalty: str = "mean", observed: Names | None = None, at_mean: Any = None
) -> Score:
    """The deviance information criterion: the deviance at the posterior mean, plus 2 penalties.

    Args:
        fit: As for `loo`.
        penalty: "mean" for the mean deviance less that at the mean (p_D), or "variance" for half
            the variance of the deviance (p_V).
        observed: The observed variables to score. By default, all.
        at_mean: For an array, the log likelihood at the posterior mean, in all or by observation.
    """
    if penalty not in ("mean", "variance"):
        raise ModelError(f"penalty is {penalty!r}; it must be 'mean' or 'variance'.")
    terms = likelihoods.read_terms(fit, "dic", observed)
    totals = likelihoods.totals(terms.stream)
    if np.size(totals) < 2 or not np.isfinite(totals).all():
        raise ModelError("dic needs a finite log likelihood at each of two or more draws.")
    if at_mean is not None:
        plug_in = float(_as_terms(at_mean, "dic: at_mean").sum())
    elif isinstance(fit, Fit):
        plug_in = likelihoods.log_likelihood_at(
            fit.target, _mean_point(fit), list(terms.stream.shapes)
        )
    else:
        raise ModelError("For an array, dic needs at_mean=, the log likelihood at the mean.")
    effective = 2 * (plug_in - totals.mean())
    faults = terms.faults
    if not effective >= 0:
        faults += (
            "The posterior mean fits worse than the average draw, as it does between two modes, "
            "so DIC means little. Use bj.loo.",
        )
    size = float(effective if penalty == "mean" else 2 * totals.var(ddof=1))
    verdict = Verdict(not faults, faults)
    score = Score("dic", plug_in - size, size, verdict, _observations=terms.observations)
    return warn_if_untrusted(score)


def _mean_point(fit: Fit) -> np.ndarray:
    """A Model's mean is taken on the natural scale, and any other's on the sampler's."""
    target = fit.target
    refuse_discrete(target, "dic")
    if not isinstance(target.source, Model):
        return fit.unconstrained.mean(axis=(0, 1))
    target.require_unchanged()
    means = {site.block: fit.mean[site.block] for site in target.sites if site.block}
    joint: Any = target.joint
    function = target.lift(lambda data, _: joint.unconstrain(data, means), np.zeros(1))
    return map_points(function, np.zeros(1))


def _maximum(fit: Any, feature: str) -> PointEstimate | np.ndarray:
    if isinstance(fit, PointEstimate):
        if fit.method != "mle":
            raise ModelError(
                f"{feature} is defined at the maximum of the likelihood, and this is a "
                f"{fit.method.upper()} estimate. Use bj.approximate.mle."
            )
        return fit
    if not isinstance(fit, Fit):
        return _as_terms(fit, f"{feature} takes a fit, an MLE or its log likelihood. This")
    target = fit.target
    if target.log_likelihood is None:
        raise ModelError(
            f"{feature} needs the likelihood apart from the prior, which a plain log density does "
            "not give. Pass the result of bj.approximate.mle on the log likelihood."
        )
    refuse_discrete(target, feature)
    target.require_unchanged()
    if not isinstance(target.source, Model):
        return _maximum_of_adapter(target)
    best = np.unravel_index(fit.stats["log_density"].argmax(), fit.unconstrained.shape[:2])
    start = {site.block: fit.named_draws[site.block][best] for site in target.sites if site.block}
    return mle(target.source, start, data=own_data(target))


def _maximum_of_adapter(target: Target) -> PointEstimate:
    """An adapter reads its model afresh, and that may since have been given other data."""
    estimate = mle(target.source)
    both: list[Any] = [target.log_likelihood, estimate.target.log_likelihood]
    if target.dimension == estimate.target.dimension:
        then, now = (map_points(function, estimate.unconstrained) for function in both)
        if np.isclose(then, now, rtol=1e3 * float(np.finfo(both[0].width).eps)):
            return estimate
    raise ModelError("The model's data have changed since it was fitted. Restore them.")


def _as_terms(values: Any, label: str) -> np.ndarray:
    array = np.asarray(as_real_array(values, label), float)
    if array.ndim > 1 or not array.size or not np.isfinite(array).all():
        raise ModelError(
            f"{label} has shape {array.shape}, and must be one finite number or a vector of them: "
            "the log likelihood at one point, not at draws."
        )
    return array


def _count_parameters(fit: Any, given: int | None, feature: str) -> int:
    if given is not None:
        return whole_number("num_parameters", given, 0)
    if not isinstance(fit, PointEstimate):
        raise ModelError(f"For a log likelihood, {feature} needs num_parameters=.")
    return fit.num_parameters


def _count_observations(fit: Any) -> int:
    if isinstance(fit, np.ndarray):
        if fit.ndim:
            return len(fit)
    elif (terms := fit.target.pointwise) is not None:
        return Stream.of_function(terms, fit.unconstrained, list(fit.target.observed)).size
    raise ModelError("bic cannot count the observations in a total. Pass num_observations=.")


def _penalised(method: str, fit: Any, penalty: float) -> Score:
    if isinstance(fit, np.ndarray):
        return Score(method, float(fit.sum()) - penalty, float(penalty), Verdict(True, ()))
    observed = list(fit.target.observed.values())
    digest = likelihoods.digest(observed) if observed else None
    elpd = float(fit.log_likelihood) - penalty
    return Score(method, elpd, float(penalty), fit.verdict, _observations=digest)
