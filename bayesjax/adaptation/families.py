"""Centred normal families, read exactly from a few gradients beside the draws.

Moving a group's scale changes its prior and nothing else. So the change in a child's gradient is
free of the likelihood, whose noise hides a shallow funnel from a regression on draws alone.
Arrays here are (coordinate, row), standardised.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesjax.adaptation.conditionals import Laws
from bayesjax.kernels.warps import NUM_LOCATION_PARENTS, NUM_SCALE_PARENTS

Gradients = Callable[[np.ndarray], np.ndarray]
_MAX_TRIED, _MAX_MISSES, _NUM_ROWS, _LEAST_CHILDREN = 64, 3, 32, 3
# A location has an exponent of zero. The tolerance admits a scale with a distant upper bound.
_LEAST_EXPONENT, _TOLERANCE, _AGREEING = 0.01, 0.03, 0.8
# The sd of the log of a scale that makes a funnel worth a change of axes.
_STEEP = 0.1
# In standard errors: of a parent in the prior, where there is next to no noise, and in the rest.
_CERTAIN, _SIGNIFICANT = 8.0, 4.0
_ROUNDING, _RESPONSE = 1e-6, 1e-4


class _Linear(NamedTuple):
    """For each child, a combination of itself, a constant and its parents, which are -1 if none."""

    parents: np.ndarray
    weights: np.ndarray


class _Response(NamedTuple):
    """The part of the members' gradients at `x` that goes as `exp(2 · exponent · scale)`."""

    x: np.ndarray
    scale: int
    exponent: float
    members: np.ndarray
    prior: np.ndarray


class _Family(NamedTuple):
    """The prior's part of the children's gradients is `exp(2 · exponent · scale) · prior`."""

    scale: int
    exponent: float
    children: np.ndarray
    prior: _Linear


def probe_families(
    x: np.ndarray, g: np.ndarray, candidates: np.ndarray, gradients_at: Gradients
) -> tuple[np.ndarray, Laws] | None:
    """The children and laws of the lowest families. `candidates` come likeliest first."""
    scales = _scales(x[:, -1], candidates[:_MAX_TRIED], gradients_at)
    families: list[_Family] = []
    for count, scale in enumerate(scales):
        if count - len(families) == _MAX_MISSES:
            break
        if family := _family(_respond(x, g, *scale, gradients_at), candidates):
            families.append(family)
    if not (families := _compatible(families)):
        return None
    children = np.concat([family.children for family in families])
    others = np.setdiff1d(candidates, children)
    laws = [_laws(x, g, family, others) for family in families]
    return children, Laws(*map(np.concat, zip(*laws, strict=True)))


def tangled_family(
    x: np.ndarray, g: np.ndarray, candidates: np.ndarray, gradients_at: Gradients
) -> tuple[int, float, np.ndarray] | None:
    """The scale, exponent and members of the steepest funnel, unless those are independent."""
    scales = _scales(x[:, -1], candidates[:_MAX_TRIED], gradients_at)[:_MAX_MISSES]
    scale, exponent = max(scales, key=lambda scale: abs(scale[1]), default=(0, 0.0))
    if abs(exponent) < _STEEP:
        return None
    response = _respond(x, g, scale, exponent, gradients_at)
    is_tangled = len(response.members) >= _LEAST_CHILDREN and not _family(response, candidates)
    return (scale, exponent, response.members) if is_tangled else None


def _scales(
    point: np.ndarray, tried: np.ndarray, gradients_at: Gradients
) -> list[tuple[int, float]]:
    """Coordinates on which others' gradients depend by one exponential, each with its exponent."""
    steps = np.arange(len(point))[:, None] == tried
    moved = gradients_at(point[:, None] + np.concat([steps[:, :1] * 0, steps, -1 * steps], axis=1))
    up, down = np.split(moved[:, 1:] - moved[:, :1], 2, axis=1)
    responds = (np.abs(up) > _ROUNDING * (1 + np.abs(moved[:, :1]))) & ~steps
    # Children lie on both sides of their location, where an effect under a log link pulls one way.
    balance = np.minimum(np.sum(responds & (up > 0), axis=0), np.sum(responds & (up < 0), axis=0))
    found = []
    for index in np.argsort(-balance, stable=True):
        mask, exponents = responds[:, index], np.log(-up[:, index] / down[:, index]) / 2
        if np.count_nonzero(mask) >= _LEAST_CHILDREN:
            exponent = np.median(np.nan_to_num(exponents[mask]))
            agree = mask & (np.abs(exponents - exponent) < _TOLERANCE * abs(exponent))
            if abs(exponent) > _LEAST_EXPONENT and agree.sum() > _AGREEING * mask.sum():
                found.append((int(tried[index]), float(exponent)))
    return found


def _respond(
    x: np.ndarray, g: np.ndarray, scale: int, exponent: float, gradients_at: Gradients
) -> _Response:
    rows = np.linspace(0, x.shape[1] - 1, _NUM_ROWS).astype(int)
    x, g, moved = x[:, rows], g[:, rows], x[:, rows]
    moved[scale] += np.sign(exponent)
    change = gradients_at(moved) - g
    change[scale] = 0
    members = np.flatnonzero(change.std(axis=1) > _RESPONSE * g.std(axis=1))
    growth = np.exp(2 * exponent * moved[scale]) - np.exp(2 * exponent * x[scale])
    return _Response(x, scale, exponent, members, change[members] / growth)


def _family(response: _Response, candidates: np.ndarray) -> _Family | None:
    """Every member must be a child or a parent, since one left out would be stiff in the neck."""
    x, scale, exponent, members, target = response
    if len(members) < _LEAST_CHILDREN:
        return None
    none = np.full((len(members), NUM_LOCATION_PARENTS), -1)
    candidates = candidates[candidates != scale]
    # Siblings can stand in for parents. Those that many chose are offered alone the second time.
    for _ in range(2):
        prior = _sparse_fit(x, members, target, none, candidates, _CERTAIN)
        errors = target - _evaluate(x, members, prior)
        fits = (errors.std(axis=1) < _TOLERANCE * target.std(axis=1)) & (prior.weights[:, 0] < 0)
        uses = np.bincount(prior.parents[fits].ravel() + 1, minlength=len(x) + 1)[1:]
        candidates = np.flatnonzero(uses >= _LEAST_CHILDREN)
        is_child = ~np.isin(members, candidates)
        children, prior = members[is_child], _Linear(*(part[is_child] for part in prior))
        is_exact = fits[is_child].all() and not np.isin(prior.parents, children).any()
        if is_exact and len(children) >= _LEAST_CHILDREN:
            return _Family(scale, exponent, children, prior)
        if not len(candidates):
            break
    return None


def _compatible(families: list[_Family]) -> list[_Family]:
    """A child has its steepest scale, and is nobody's parent. Higher families wait a layer."""
    parents = [np.append(family.prior.parents, family.scale) for family in families]
    taken = np.concat([[-1], *parents])
    kept: list[_Family] = []
    for family in sorted(families, key=lambda family: -abs(family.exponent)):
        if not np.isin(family.children, taken).any():
            taken, kept = np.append(taken, family.children), [*kept, family]
    return kept


def _laws(x: np.ndarray, g: np.ndarray, family: _Family, candidates: np.ndarray) -> Laws:
    """With the prior known, what is left of each gradient is the likelihood's."""
    scale, exponent, children, prior = family
    rest = g[children] - np.exp(2 * exponent * x[scale]) * _evaluate(x, children, prior)
    parents, weights = _sparse_fit(x, children, rest, prior.parents, candidates, _SIGNIFICANT)
    # Without a positive precision, the other weights would pull a child off without limit.
    weights *= weights[:, :1] < 0
    by_power = np.stack([weights, np.zeros_like(weights), prior.weights], axis=-1)
    coefficients = [-by_power[:, 0, ::2], by_power[:, 1:].reshape(len(children), -1)]
    of_scale = np.ones((len(children), NUM_SCALE_PARENTS), int)
    return Laws(
        np.concat([scale * of_scale, np.maximum(parents, 0)], axis=1),
        exponent * of_scale * (np.arange(NUM_SCALE_PARENTS) == 0),
        np.concat(coefficients, axis=1),
        np.ones(len(children)),
    )


def _columns(x: np.ndarray, children: np.ndarray, parents: np.ndarray) -> np.ndarray:
    own = x[children, None]
    return np.concat([own, np.ones_like(own), x[parents] * (parents >= 0)[..., None]], axis=1)


def _evaluate(x: np.ndarray, children: np.ndarray, linear: _Linear) -> np.ndarray:
    return (linear.weights[:, None] @ _columns(x, children, linear.parents))[:, 0]


def _sparse_fit(
    x: np.ndarray,
    children: np.ndarray,
    target: np.ndarray,
    given: np.ndarray,
    candidates: np.ndarray,
    threshold: float,
) -> _Linear:
    """Least squares, with the slots that `given` leaves empty filled where that is significant.

    The first round fills them all. The second chooses each afresh beside the others, which
    replaces a sibling that stood in for a parent.
    """
    parents, pool = given.copy(), x[candidates].T
    floor = _ROUNDING**2 * np.vecdot(target, target)
    for least in (0.0, threshold):
        for slot in np.flatnonzero((given < 0).any(axis=0))[:: -1 if least else 1]:
            parents[:, slot] = given[:, slot]
            basis = _orthonormal(_columns(x, children, parents))[0]
            residual = target - (np.vecdot(basis, target[:, None])[:, None] @ basis)[:, 0]
            sizes = (pool**2).sum(axis=0)
            spanned = (basis.reshape(-1, len(pool)) @ pool).reshape(*basis.shape[:2], -1)
            left = sizes - (spanned**2).sum(axis=1)
            gains = np.where(left > _ROUNDING * sizes, (residual @ pool) ** 2 / left, 0)
            gain = gains.max(axis=1)
            error = np.maximum(np.vecdot(residual, residual) - gain, floor) / len(pool)
            is_new = (given[:, slot] < 0) & (gain > least**2 * error) & (gain > floor)
            parents[is_new, slot] = candidates[gains.argmax(axis=1)[is_new]]
    basis, mixing = _orthonormal(_columns(x, children, parents))
    return _Linear(parents, (np.vecdot(basis, target[:, None])[:, None] @ mixing)[:, 0])


def _orthonormal(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A basis of each child's columns, and the matrix that makes it. Zero columns stay zero."""
    gram = columns @ columns.mT
    ridge = _ROUNDING**2 * np.trace(gram, axis1=1, axis2=2)[:, None, None] * np.eye(gram.shape[1])
    mixing = np.linalg.inv(np.linalg.cholesky(gram + 1e-2 * ridge))
    return mixing @ columns, mixing
