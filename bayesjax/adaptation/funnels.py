"""Finding which coordinates set the scale and location of which, from draws and gradients.

Arrays here are (coordinate, row), standardised.
"""

from collections.abc import Callable

import numpy as np

from bayesjax.adaptation.conditionals import Laws, fit_laws
from bayesjax.adaptation.families import Gradients, probe_families, tangled_family
from bayesjax.adaptation.rotations import untangle
from bayesjax.kernels.warps import NUM_SCALE_PARENTS, Coupling, Rotation

_MAX_CANDIDATES = 256
# A correlation this many standard errors from zero is worth a regression. It is high because the
# rows are autocorrelated, and the best of many candidates is taken.
_SCREEN = 4.0
_LEAST_SIBLINGS, _NUM_POOLINGS = 2.5, 8
_NUM_BALLOTS, _VOTES_TO_BE_PARENT = 3, 3
# Weaker laws are mostly noise, which would grow down the neck.
_LEAST_EVIDENCE = 0.3
# Of many suspects, the likeliest are fitted first, in case there is nothing to find.
_NUM_PROBED = 8


class Standardised:
    """Draws and gradients of shape (row, coordinate), as the searches take them."""

    def __init__(self, positions: np.ndarray, gradients: np.ndarray) -> None:
        self._centre, self._spread = centre, spread = positions.mean(axis=0), positions.std(axis=0)
        x, g = (
            np.ascontiguousarray(a.T) for a in ((positions - centre) / spread, gradients * spread)
        )
        self._is_usable = len(centre) > 1 and np.isfinite(x).all() and np.isfinite(g).all()
        # A parent's gradient depends on its children more than on itself.
        self._rows = x, g, np.argsort(-g.var(axis=1))[:_MAX_CANDIDATES]

    def regressed_coupling(self) -> Coupling | None:
        """None if no coordinate's scale follows another."""
        found = _regress(*self._rows, self._spread) if self._is_usable else None
        return found and _coupling(self._centre, self._spread, *found)

    def exact_coupling(self, gradients_at: Gradients) -> Coupling | None:
        """None if there is no centred normal family."""
        found = probe_families(*self._rows, self._probe(gradients_at)) if self._is_usable else None
        return found and _coupling(self._centre, self._spread, *found)

    def rotation(self, gradients_at: Gradients) -> Rotation | None:
        """None if there is no centred normal family whose members depend on each other."""
        probe = self._probe(gradients_at)
        family = tangled_family(*self._rows, probe) if self._is_usable else None
        if family is None or (matrix := untangle(*family, len(self._centre), probe)) is None:
            return None
        return Rotation(
            self._centre, matrix.T * self._spread, np.linalg.inv(matrix).T / self._spread[:, None]
        )

    def _probe(self, gradients_at: Gradients) -> Gradients:
        return lambda x: (gradients_at(self._centre + self._spread * x.T) * self._spread).T


def _regress(
    x: np.ndarray, g: np.ndarray, candidates: np.ndarray, spread: np.ndarray
) -> tuple[np.ndarray, Laws] | None:
    children, first, signs = _suspects(x, g, candidates)
    if not len(children):
        return None
    # The parent is most often the log of a standard deviation, which has an exponent of one.
    exponents = signs * np.minimum(spread[first], 2)

    def fit(some: np.ndarray | slice, parents: np.ndarray) -> Laws:
        return fit_laws(x, g, children[some], parents, first[some], exponents[some])

    is_costly = len(children) > 4 * _NUM_PROBED
    if is_costly and np.median(fit(np.s_[:_NUM_PROBED], candidates).evidence) < _LEAST_EVIDENCE:
        return None
    laws = fit(np.s_[:], candidates)
    # A family is kept or dropped whole: one child left out would be stiff down the neck.
    families = np.bincount(first, laws.evidence) / np.maximum(np.bincount(first), 1)
    laws.evidence[families[first] < _LEAST_EVIDENCE] = 0
    _settle_roles(laws, children, len(x), fit)
    kept = _with_siblings(laws, len(x))
    return (children[kept], laws.of(kept)) if kept.any() else None


def _settle_roles(
    laws: Laws,
    children: np.ndarray,
    dimension: int,
    refit: Callable[[np.ndarray, np.ndarray], Laws],
) -> None:
    """A parent may not be a child too. It keeps that role only if it is worth far more in it."""
    is_parent, voting = np.ones(dimension, bool), np.ones(len(children), bool)
    for _ in range(_NUM_BALLOTS):
        own = np.bincount(children, laws.evidence, dimension)
        is_parent &= laws.of(voting).votes(dimension) > _VOTES_TO_BE_PARENT * own
        voting = ~is_parent[children] & is_parent[laws.parents[:, 0]]
        again = voting & (laws.evidence > 0) & (laws.is_used & ~is_parent[laws.parents]).any(axis=1)
        if again.any():
            for part, new in zip(laws, refit(again, np.flatnonzero(is_parent)), strict=True):
                part[again] = new
    laws.evidence[~voting] = 0


def _suspects(
    x: np.ndarray, g: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Children, likeliest first, the parent of each, and whether precision rises with it.

    Siblings are weak evidence one by one, so each candidate's share of the children is estimated
    too, as the weight of a mixture, and serves as a prior.
    """
    scores = _screen(x, g, x[candidates]) * np.sqrt(x.shape[1])
    scores[candidates, np.arange(len(candidates))] = 0
    scores = np.concat([scores, -scores], axis=1)
    odds = np.exp(np.minimum(scores * np.abs(scores) / 4, 40) - 2)
    shares = np.full(odds.shape[1], 0.5 / odds.shape[1])
    for _ in range(_NUM_POOLINGS):
        shares = shares * (1 / (odds @ shares + 1 - 0.99 * shares.sum()) @ odds) / len(x)
    best = (odds * shares).argmax(axis=1)
    strength = scores[np.arange(len(x)), best]
    has_siblings = (len(x) * shares[best] > _LEAST_SIBLINGS) & (strength > 0)
    children = np.flatnonzero((strength > _SCREEN) | has_siblings)
    children = children[np.argsort(-strength[children])]
    falls, places = np.divmod(best[children], len(candidates))
    return children, candidates[places], 1 - 2 * falls


def _screen(x: np.ndarray, g: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """How each child's precision moves with each candidate, by the stronger of two measures."""
    size = np.abs(g - np.median(g, axis=1, keepdims=True))
    size = np.log(size + 0.3 * np.median(size, axis=1, keepdims=True) + np.finfo(float).tiny)
    # Where the scale has varied little, the size of the gradient hides it, and its slope does not.
    residual = g - g.mean(axis=1, keepdims=True) - x * np.mean(g * x, axis=1, keepdims=True)
    steeper = np.sign(-residual * x) * (np.abs(residual) > 1e-6)
    by_size, by_slope = (_standard(rows) @ candidates.T / x.shape[1] for rows in (size, steeper))
    return np.where(np.abs(by_size) > np.abs(by_slope), by_size, by_slope)


def _standard(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(axis=1, keepdims=True)) / (rows.std(axis=1, keepdims=True) + 1e-300)


def _with_siblings(laws: Laws, dimension: int) -> np.ndarray:
    """A lone child beside larger families is usually their location, seen the wrong way round."""
    of_scale = np.s_[:, :NUM_SCALE_PARENTS]
    is_sound = laws.evidence > 0
    used = laws.is_used[of_scale] & is_sound[:, None]
    families = np.bincount(laws.parents[of_scale][used], minlength=dimension)
    has_siblings = (used & (families[laws.parents[of_scale]] > 1)).any(axis=1)
    return has_siblings if has_siblings.any() else is_sound


def _coupling(centre: np.ndarray, spread: np.ndarray, children: np.ndarray, laws: Laws) -> Coupling:
    values = np.zeros((Coupling.NUM_VALUES, len(centre)))
    values[0], values[1], values[2] = centre, spread, 1
    precisions, weights = np.split(laws.coefficients, [2], axis=1)
    values[2:, children] = np.concat([precisions, laws.exponents, weights], axis=1).T
    parents = np.zeros((laws.parents.shape[1], len(centre)), np.int32)
    parents[:, children] = (laws.parents * laws.is_used).T
    return Coupling(parents, values)
