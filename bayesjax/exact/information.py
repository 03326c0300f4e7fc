"""Entropy and Kullback-Leibler divergence in nats, of probabilities or of distributions."""

from typing import Any

import numpy as np

from bayesjax import distributions
from bayesjax.arrays import Array, is_traced, namespace
from bayesjax.distributions import Distribution
from bayesjax.errors import ModelError
from bayesjax.numerics.calls import alike
from bayesjax.numerics.inputs import as_law, require_room
from bayesjax.numerics.logs import safe_log

_FARTHEST_SCORE = 7.9  # beyond it, a normal probability rounds to 1
_NUM_NODES = 8001
_NEGLECTED = 1e-5


def entropy(p: Any) -> Array:
    """Of probabilities along the last axis, or of each member of a distribution's batch."""
    return cross_entropy(p, p)


def cross_entropy(p: Any, q: Any) -> Array:
    """The mean of -log q under p. It is infinite if q rules out something that p allows."""
    return _mean_log_ratio(p, q, is_relative=False)


def kl_divergence(p: Any, q: Any) -> Array:
    """KL(p ‖ q), the mean of log(p / q) under p."""
    return _mean_log_ratio(p, q, is_relative=True)


def _mean_log_ratio(p: Any, q: Any, is_relative: bool) -> Array:
    if isinstance(p, Distribution) or isinstance(q, Distribution):
        return _of_distributions(p, q, is_relative)
    p, q = alike(as_law("p", p), as_law("q", q))
    _require_alike(p.shape[:-1], q.shape[:-1], p.shape[-1], q.shape[-1])
    xp = namespace(p)
    log_p, log_q = safe_log(p) if is_relative else 0, safe_log(q)
    if xp is np and p.all():
        return np.vecdot(p, log_p - log_q)
    return (p * (xp.where(p == 0, 0, log_p) - xp.where(p == 0, 0, log_q))).sum(-1)


def _require_alike(p_batch: tuple, q_batch: tuple, p_outcomes: Any, q_outcomes: Any) -> None:
    sizes = zip(reversed(p_batch), reversed(q_batch), strict=False)
    if p_outcomes != q_outcomes or any(a != b and 1 not in (a, b) for a, b in sizes):
        raise ModelError(
            f"p has the batch {p_batch} and outcomes {p_outcomes}, but q has {q_batch} and "
            f"{q_outcomes}. Give both the same outcomes, and batches that broadcast."
        )


def _of_distributions(p: Any, q: Any, is_relative: bool) -> Array:
    if not (isinstance(p, Distribution) and isinstance(q, Distribution)):
        raise ModelError("Only one of p and q is a distribution. Pass two, or two arrays.")
    kinds = (f"{'discrete' if d.is_discrete else 'continuous'} {d.event_shape}" for d in (p, q))
    _require_alike(p.batch_shape, q.batch_shape, *kinds)
    if all(isinstance(d, distributions.Normal | distributions.MultivariateNormal) for d in (p, q)):
        return _gaussian_cross_entropy(p, q) - is_relative * _gaussian_cross_entropy(p, p)
    if p.event_shape or is_traced((p, q)):
        raise ModelError(
            f"p is a {type(p).__name__}, which needs known parameters and scalar values here. "
            "Otherwise average log_prob over draws."
        )
    return _by_summing(p, q, is_relative)


def _gaussian_cross_entropy(p: Any, q: Any) -> Array:
    if not p.event_shape:
        return p.variance / (2 * q.variance) - q.log_prob(p.mean)
    ours, theirs = alike(p.covariance_matrix, q.covariance_matrix)
    xp = namespace(ours)
    return xp.linalg.trace(xp.linalg.solve(theirs, ours)) / 2 - q.log_prob(p.mean)


def _by_summing(p: Distribution, q: Distribution, is_relative: bool) -> Array:
    """Over the values of a discrete p, or over the normal scores of a continuous one."""
    from scipy.special import ndtr

    batch = np.broadcast_shapes(p.batch_shape, q.batch_shape)
    column = (-1, *[1] * len(batch))
    if p.is_discrete:
        low, high = (np.asarray(p.icdf(ndtr(side * _FARTHEST_SCORE))) for side in (-1, 1))
        count = int(np.max(high - low)) + 1
        require_room("The sum", count * int(np.prod(batch)), "Average log_prob over draws", 2**25)
        values = low + np.arange(count).reshape(column)
    else:
        require_room("The integral", _NUM_NODES * int(np.prod(batch)), "Split the batch", 2**25)
        scores = np.linspace(-_FARTHEST_SCORE, _FARTHEST_SCORE, _NUM_NODES).reshape(column)
        values = p.icdf(ndtr(scores))
    log_p, log_q = np.asarray(p.log_prob(values), float), np.asarray(q.log_prob(values), float)
    # A quantile that has rounded onto the edge of the support tells nothing.
    usable = np.isfinite(log_p)
    if p.is_discrete:
        weights = np.exp(log_p)
    else:
        usable &= (values > p.support.low) & (values < p.support.high)
        weights = usable * np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()
    terms = weights * (is_relative * np.where(usable, log_p, 0) - np.where(usable, log_q, 0))
    total = np.where(_leaves_support(p, q), np.inf, terms.sum(0))
    ends = 0 if p.is_discrete else abs(terms[:50]).sum(0) + abs(terms[-50:]).sum(0)
    is_rough = (abs(weights.sum(0) - 1) > _NEGLECTED) | (ends > _NEGLECTED * (1 + abs(total)))
    if np.any(is_rough & (total < np.inf)):
        raise ModelError(
            f"The sum over p = {p!r:.80} does not settle: too much of it lies in a far tail or "
            "within rounding of a bound. The answer may be infinite."
        )
    return total[()]


def _leaves_support(p: Distribution, q: Distribution) -> Array:
    """Whether p has mass, however little, beyond the range of q."""
    below = p.log_cdf(q.support.low - p.is_discrete)
    return np.asarray((below > -np.inf) | (p.log_survival(q.support.high) > -np.inf))
