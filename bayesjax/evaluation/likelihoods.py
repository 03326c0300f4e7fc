"""The pointwise log likelihood of a fit, a point estimate or an array, and the deviances."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayesjax import distributions as dist
from bayesjax.diagnostics.inputs import as_real_array
from bayesjax.errors import ModelError
from bayesjax.evaluation.predictive import Names, posterior_replay
from bayesjax.evaluation.replay import Replay, choose_names, sites_of
from bayesjax.evaluation.streams import Arrays, Stream
from bayesjax.models.observations import Masked, observed_terms
from bayesjax.models.recording import map_points
from bayesjax.models.target import Target
from bayesjax.sampling.fit import Fit
from bayesjax.sampling.many import FailedFit


class Terms(NamedTuple):
    """Pointwise log likelihoods, and what a score should know of their source."""

    stream: Stream
    observations: str | None = None
    """A digest of the observed values, where they are known."""
    faults: tuple[str, ...] = ()


def log_likelihood(
    fit: Any, *, data: Any = None, observed: Names | None = None, key: Any = 0, redraw: Names = ()
) -> Arrays:
    """The log density of each observation at each draw, (chain, draw, ...), by name.

    With `data`, of new observations; `key` and `redraw` are then as for `predict`. A variable
    with masked entries gives a vector of the others. The criteria do not need these arrays.
    """
    return read_terms(fit, "log_likelihood", observed, data, key, redraw).stream.whole()


def deviance(fit: Any, *, observed: Names | None = None) -> np.ndarray:
    """-2 times the log likelihood at each draw, or at a point estimate."""
    return -2 * totals(read_terms(fit, "deviance", observed).stream)


def residual_deviance(
    fit: Any, *, observed: Names | None = None, saturated: Any = None
) -> np.ndarray:
    """`deviance`, less that of the model whose every mean equals its observation.

    That model keeps each draw's scale or dispersion. `saturated` gives its log likelihood, in all
    or by observation, for an array or a family that has no rule here.
    """
    plain = deviance(fit, observed=observed)
    if saturated is not None:
        return plain + 2 * np.sum(as_real_array(saturated, "residual_deviance: saturated"))
    if not is_estimate(fit):
        raise ModelError("For an array, residual_deviance needs saturated=, that model's terms.")
    target, points = fit.target, np.asarray(fit.unconstrained)
    sites = sites_of(target, "residual_deviance without saturated=")
    target.require_unchanged()
    names = _observed_names(observed, target.observed)
    values = target.named(target.constrain(points))
    kept = {site.block: values[site.block] for site in sites.values() if site.block}
    best = Replay(target, kept, points.shape[:-1]).stream(
        lambda data, _, laws: {n: _saturated_terms(n, laws[n], data[n]) for n in names}
    )
    return plain + 2 * totals(best)


def read_terms(
    fit: Any,
    feature: str,
    observed: Names | None = None,
    data: Any = None,
    key: Any = 0,
    redraw: Names = (),
) -> Terms:
    if isinstance(fit, FailedFit):
        raise fit.error
    if data is not None or redraw:
        run, names = posterior_replay(fit, data, feature, key, redraw, is_scored=True)
        given = {name: x for name, x in run.target.observed.items() if name in names}
        stream = run.terms(list(given))
        entries = {name: seen_entries(x, stream.shapes[name]) for name, x in given.items()}
        stream = stream.restricted(entries)
    elif is_estimate(fit):
        given, stream = fit.target.observed, _stream_of(fit, feature)
    else:
        given, stream = None, _read_arrays(fit, feature)
    names = _observed_names(observed, stream.shapes)
    stream = stream.restricted(dict.fromkeys(names))
    if not stream.size or not stream.num_draws:
        raise ModelError(
            f"{feature} got {stream.num_draws} draws of {stream.size} observations. It needs both."
        )
    if given is None:
        return Terms(stream)
    return Terms(stream, digest([given[name] for name in names]), faults_of(fit))


def is_estimate(fit: Any) -> bool:
    """Whether `fit` is a fit or a point estimate."""
    return isinstance(fit, Fit) or isinstance(getattr(fit, "target", None), Target)


def faults_of(fit: Any) -> tuple[str, ...]:
    return () if fit.converged else (f"The fit cannot be trusted. {fit.problems[0]}",)


def totals(stream: Stream) -> np.ndarray:
    return stream.per_draw(lambda rows: rows.sum(axis=1, dtype=np.float64))


def seen_entries(observations: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """Which of the terms of `shape` belong to no masked observation. None stands for all."""
    if not np.ma.is_masked(observations):
        return None
    masked = np.ma.getmaskarray(observations).reshape(*shape, -1).any(axis=-1)
    return np.flatnonzero(~masked)


def digest(observations: list[np.ndarray]) -> str:
    # Rounding lets a float32 fit be compared with a float64 one.
    with np.errstate(over="ignore"):
        values = np.concat([np.ma.compressed(x).astype(np.float32) for x in observations])
    return hashlib.sha256((values + 0.0).tobytes()).hexdigest()


def _stream_of(fit: Any, feature: str) -> Stream:
    target = fit.target
    if target.pointwise is None:
        raise ModelError(
            f"{feature} needs each observation's log likelihood, which neither a plain log density "
            "nor a Factor gives. Observe a variable of a bj.Model, or pass those terms as an array "
            "of shape (chain, draw, observation)."
        )
    if not hasattr(fit, "unconstrained"):
        raise ModelError(
            f"{feature} needs draws, and got a {type(fit).__name__}. Pass a "
            "fit from bj.sample, or pointwise log likelihoods of shape (draw, observation)."
        )
    points = np.asarray(fit.unconstrained)
    return Stream.of_function(target.pointwise, points, list(target.observed))


def _read_arrays(fit: Any, feature: str) -> Stream:
    named = fit if isinstance(fit, Mapping) else {"": fit}
    label = f"{feature} takes a fit or pointwise log likelihoods, and its argument"
    arrays = {str(name): np.asarray(as_real_array(x, label)) for name, x in named.items()}
    shapes = [x.shape for x in arrays.values()]
    ndim = 2 if max(map(len, shapes), default=0) > 2 else 1
    if not shapes or min(map(len, shapes)) < 2 or len({shape[:ndim] for shape in shapes}) > 1:
        raise ModelError(
            f"{label} has shape {', '.join(map(str, shapes)) or 'none'}. Pass (chain, draw, ...) "
            "or (draw, observation), with the same draws in every array."
        )
    return Stream.of_arrays(arrays, shapes[0][:ndim])


def _observed_names(observed: Names | None, known: Mapping[str, Any]) -> list[str]:
    return choose_names("observed", known if observed is None else observed, known, "observed")


def _saturated_terms(name: str, law: dist.Distribution, given: Any) -> Any:
    value = given.values if isinstance(given, Masked) else given
    value = jnp.asarray(value, float)
    # A mean of exactly zero is outside most families, and this one gives the same terms.
    mean = jnp.maximum(value, jnp.finfo(value.dtype).tiny ** 0.5)
    match law:
        case dist.Bernoulli() | dist.Categorical():
            return jnp.zeros_like(value)
        case dist.StudentT():
            best: dist.Distribution = dist.StudentT(law.df, value, law.scale)
        case dist.Normal() | dist.Laplace() | dist.Logistic() | dist.Cauchy():
            best = type(law)(value, law.scale)
        case dist.Poisson():
            best = dist.Poisson(mean)
        case dist.Binomial():
            best = dist.Binomial(law.total_count, value / jnp.maximum(law.total_count, 1))
        case dist.NegativeBinomial():
            size = law.concentration if "concentration" in law.parameters else law.total_count
            best = dist.GammaPoisson(size, size / mean)
        case dist.Gamma():
            best = dist.Gamma(law.concentration, law.concentration / mean)
        case dist.Exponential():
            best = dist.Exponential(1 / mean)
        case _:
            raise ModelError(
                f"'{name}' has a {type(law).__name__} distribution, for which there is no rule "
                "for the saturated model. Pass its log likelihood as saturated=."
            )
    return observed_terms(best, given)


def log_likelihood_at(target: Target, point: np.ndarray, names: list[str]) -> float:
    assert target.pointwise is not None
    terms = map_points(target.pointwise, point)
    return float(sum(terms[name].sum() for name in names))
