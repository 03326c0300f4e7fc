"""Choices that minimise expected loss: among classes, or from posterior draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesjax.arrays import Array, is_traced, namespace
from bayesjax.errors import ModelError
from bayesjax.numerics.calls import alike
from bayesjax.numerics.inputs import as_finite, as_law, as_log_weights, as_shares, require
from bayesjax.numerics.logs import log_sum, safe_log
from bayesjax.trees import suggest_name

_LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "squared": lambda value, action: (value - action) ** 2,
    "absolute": lambda value, action: abs(value - action),
    "zero_one": lambda value, action: value != action,
}
_SEARCH_QUANTILES = 65


class Classification(NamedTuple):
    choice: Array
    """The index of the action of least expected loss."""
    probabilities: Array
    """(..., class): the posterior."""
    expected_losses: Array
    """(..., action)"""


class Decision(NamedTuple):
    action: Any
    expected_loss: Array
    expected_losses: Array | None = None
    """Of each of the `actions`, if they were listed."""


def classify(prior: Any, log_likelihoods: Any, loss: Any = None) -> Classification:
    """Bayes' rule and the best action for each case. `log_likelihoods` has classes last.

    `loss[k, a]` is the cost of action a in class k. By default any wrong class costs 1.
    """
    log_joint, loss = _log_joint_and_loss(prior, log_likelihoods, loss)
    totals = log_sum(log_joint)
    if not is_traced(totals):
        wanted = "no class can produce that case. Check its row, and the zeros of prior"
        require("The evidence of log_likelihoods", np.asarray(totals), totals > -np.inf, wanted)
    probabilities = namespace(totals).exp(log_joint - totals[..., None])
    losses = probabilities @ loss
    return Classification(losses.argmin(-1), probabilities, losses)


def bayes_risk(prior: Any, log_likelihoods: Any, loss: Any = None, *, grid: Any = None) -> Array:
    """The expected loss of `classify` before the case is seen: by default, the least error rate.

    `log_likelihoods` is (outcome, class) and covers every outcome. For a continuous one, its rows
    are log densities at the rising points of `grid`.
    """
    log_joint, loss = _log_joint_and_loss(prior, log_likelihoods, loss)
    xp = namespace(log_joint)
    joint = xp.exp(log_joint).reshape(-1, log_joint.shape[-1])
    if grid is not None:
        points = as_finite("grid", grid)
        if points.shape != joint.shape[:1]:
            raise ModelError(f"grid has shape {points.shape}; it needs {len(joint)} points.")
        gaps = namespace(points).pad(points[1:] - points[:-1], 1)
        joint = joint * ((gaps[1:] + gaps[:-1]) / 2)[:, None]
    if not is_traced(joint) and not (abs(joint.sum() - 1) < 1e-3 and joint.min() >= 0):
        raise ModelError(
            f"The outcomes have a total probability of {joint.sum():.4g}, not 1. List them all, or "
            "pass a grid that rises, is fine and covers every class."
        )
    return (joint @ loss).min(-1).sum()


def decide(
    draws: Any,
    loss: str | Callable[[Any, Any], Any] = "squared",
    *,
    actions: Any = None,
    weights: Any = None,
) -> Decision:
    """The action of least posterior expected loss.

    `draws` is (chain, draw, ...) or (draw,); with `weights`, its leading axes are theirs. The named
    losses give the mean, median and mode of each entry. `loss(draws, action)` gets all the draws on
    one leading axis, as an array or a dict of arrays, and returns the loss under each. It is
    minimised over `actions`, or else over the real line for draws of one number.
    """
    values, shares = _pooled(draws, weights)
    if not callable(loss) and loss not in _LOSSES:
        raise ModelError(
            f"loss is {loss!r}; pass a function or a name. {suggest_name(loss, _LOSSES)}"
        )
    function = loss if callable(loss) else _LOSSES[loss]
    if isinstance(values, dict) and (actions is None or not callable(loss)):
        raise ModelError("draws is a dict. Pass one of its arrays, or a loss function and actions.")
    if actions is not None:
        return _best_listed(lambda action: _expected(function, values, shares, action), actions)
    if callable(loss):
        return _best_number(lambda action: _expected(function, values, shares, action), values)
    xp = namespace(values)
    action = {"squared": _mean, "absolute": _median, "zero_one": _mode}[loss](values, shares)
    return Decision(action[()], xp.tensordot(shares, function(values, action), 1)[()])


def _log_joint_and_loss(prior: Any, log_likelihoods: Any, loss: Any) -> tuple[Array, ...]:
    prior, terms = as_law("prior", prior), as_log_weights("log_likelihoods", log_likelihoods)
    classes = prior.shape[-1]
    if terms.shape[-1:] != (classes,) or prior.shape[:-1] not in ((), terms.shape[:-1]):
        raise ModelError(
            f"log_likelihoods has shape {terms.shape} and prior has {prior.shape}. Put the "
            "classes on the last axis of both."
        )
    loss = 1 - np.eye(classes) if loss is None else as_finite("loss", loss)
    if loss.ndim != 2 or len(loss) != classes or not loss.size:
        raise ModelError(f"loss has shape {loss.shape}; it must have ({classes}, actions).")
    prior, terms, loss = alike(prior, terms, loss)
    if isinstance(terms, np.ndarray):
        # NumPy is slow to reduce over a short axis that lies last in memory.
        return np.add(safe_log(prior), terms, order="F"), loss
    return safe_log(prior) + terms, loss


def _pooled(draws: Any, weights: Any) -> tuple[Any, ...]:
    """The draws on one leading axis, and each one's share."""
    is_named = isinstance(draws, dict) and bool(draws)
    named = draws if is_named else {None: draws}
    arrays = {k: as_finite(f"draws[{k!r}]" if is_named else "draws", x) for k, x in named.items()}
    first = next(iter(arrays.values()))
    leading = first.shape[: 2 if weights is None else as_finite("weights", weights).ndim]
    for array in arrays.values():
        if not leading or not array.size or array.shape[: len(leading)] != leading:
            raise ModelError(f"draws has shape {array.shape}; it must be (chain, draw, ...).")
    shares = as_shares("weights", np.ones(leading) if weights is None else weights, leading)
    pooled = {name: x.reshape(-1, *x.shape[len(leading) :]) for name, x in arrays.items()}
    return alike(pooled if is_named else pooled[None], shares.reshape(-1))


def _expected(loss: Callable, values: Any, shares: Array, action: Any) -> Array:
    losses = loss(values, action)
    losses = losses if is_traced(losses) else np.asarray(losses, float)
    if losses.shape not in ((), shares.shape):
        raise ModelError(
            f"loss gave shape {losses.shape}; it must give one number a draw, {shares.shape}. "
            "Sum over the other axes."
        )
    expected = (shares * losses).sum()
    if not is_traced(expected) and np.isnan(expected):
        raise ModelError(f"loss is NaN at the action {action!r}. Use inf to rule an action out.")
    return expected


def _best_listed(expected: Callable[[Any], Array], actions: Any) -> Decision:
    listed = list(actions) if np.iterable(actions) and not isinstance(actions, str) else []
    if not listed:
        raise ModelError(f"actions is {actions!r}; it must list at least one.")
    scores = [expected(action) for action in listed]
    if is_traced(scores):
        xp = namespace(alike(*scores)[0])
        losses = xp.stack(scores)
        return Decision(xp.asarray(listed)[losses.argmin()], losses.min(), losses)
    return Decision(listed[np.argmin(scores)], min(scores), np.array(scores))


def _best_number(expected: Callable[[Any], Array], values: Array) -> Decision:
    """Scans the draws' range, walks outwards while the loss falls, and refines the best."""
    from scipy.optimize import minimize_scalar

    if values.ndim != 1 or is_traced(values):
        raise ModelError("Pass actions: a search needs known draws of one number, outside jit.")
    reach = np.ptp(values) or abs(values[0]) or 1.0
    points = np.unique(np.quantile(values, np.linspace(0, 1, _SEARCH_QUANTILES))).tolist()
    scores = [expected(point) for point in points]
    for end, sign in ((0, -1), (-1, 1)):
        step = sign * reach / 64
        while scores[end] == min(scores) and (abs(step) < reach or scores.count(scores[end]) == 1):
            if abs(step) > 1e12 * reach:
                raise ModelError(
                    "The expected loss falls without end. Check its sign, or pass actions."
                )
            place, point = len(points) if end else 0, points[end] + step
            points.insert(place, point)
            scores.insert(place, expected(point))
            step *= 2
    best = int(np.argmin(scores))
    centre = points[best]
    bounds = points[max(best - 1, 0)] - centre, points[min(best + 1, len(points) - 1)] - centre
    found = minimize_scalar(
        lambda shift: expected(centre + shift), bounds=bounds, options={"xatol": 1e-10 * reach}
    )
    if found.fun < scores[best]:
        return Decision(centre + found.x, found.fun)
    return Decision(centre, scores[best])


def _mean(values: Array, shares: Array) -> Array:
    return namespace(values).tensordot(shares, values, 1)


def _median(values: Array, shares: Array) -> Array:
    """The middle of the interval of minimisers."""
    xp = namespace(values)
    order = xp.argsort(values, 0)
    below = xp.cumsum(shares[order], 0)
    slack = min(0.25 / len(shares), len(shares) * np.finfo(shares.dtype).eps)
    ends = xp.stack([(below > below[-1] / 2 + shift).argmax(0) for shift in (-slack, slack)])
    return xp.take_along_axis(values, xp.take_along_axis(order, ends, 0), 0).mean(0)


def _mode(values: Array, shares: Array) -> Array:
    xp = namespace(values)
    if isinstance(values, np.ndarray):
        wanted = "the zero-one loss is for whole numbers. Pass actions, or find the MAP"
        require("draws", values, values == np.round(values), wanted)
    order = xp.argsort(values, 0)
    ranked, through = xp.take_along_axis(values, order, 0), xp.cumsum(shares[order], 0)
    starts_run = ranked != xp.roll(ranked, 1, 0)
    before = xp.maximum.accumulate(xp.where(starts_run, through - shares[order], 0), 0)
    return xp.take_along_axis(ranked, (through - before).argmax(0)[None], 0)[0]
