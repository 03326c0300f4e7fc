"""The normal law of a coordinate given a few others, by regression of its gradient.

Given its parents, such a coordinate's gradient is linear in a few products of draws. So the law
is recovered without noise if it is exactly normal, and from a short stretch that has seen little
of the funnel. Arrays here are (coordinate, row), standardised.
"""

import itertools
from typing import NamedTuple

import numpy as np

from bayesjax.kernels.warps import NUM_LOCATION_PARENTS, NUM_SCALE_PARENTS

_CHILDREN_AT_ONCE = 64
# In standard errors. A change of exponent compounds down the neck, and so needs more.
_SIGNIFICANT, _DECISIVE = 4.0, 8.0
_EXACT = 1e-12
_GAIN, _FIRST_WEIGHT = 1, 2
_NUM_LINEAR = _FIRST_WEIGHT + 3 * (1 + NUM_LOCATION_PARENTS)
_POWERS_OF_U = np.concat([[0, 2], np.tile([0, 1, 2], 1 + NUM_LOCATION_PARENTS)])
_MAX_STEPS, _MAX_EVIDENCE = 5, 10
# A second exponent under this share of the first is mopping up some other misfit.
_SLIGHT = 0.2


class Laws(NamedTuple):
    """One row a child, as `Coupling` has them. `evidence` is zero where the scale is constant."""

    parents: np.ndarray
    exponents: np.ndarray
    coefficients: np.ndarray
    evidence: np.ndarray

    @property
    def is_used(self) -> np.ndarray:
        weights = self.coefficients[:, _FIRST_WEIGHT + 3 :].reshape(-1, NUM_LOCATION_PARENTS, 3)
        return np.concat([self.exponents != 0, (weights != 0).any(axis=-1)], axis=1)

    def votes(self, dimension: int) -> np.ndarray:
        """The evidence of the children that use each coordinate as a parent."""
        weights = self.is_used * self.evidence[:, None]
        return np.bincount(self.parents.ravel(), weights.ravel(), dimension)

    def of(self, chosen: np.ndarray) -> "Laws":
        return Laws(*(part[chosen] for part in self))


def fit_laws(
    x: np.ndarray,
    g: np.ndarray,
    children: np.ndarray,
    candidates: np.ndarray,
    first: np.ndarray,
    exponents: np.ndarray,
) -> Laws:
    """Each child starts with a `first` scale parent and its exponent, and finds the others."""
    parts = [
        _Regression(x, g, children[some], candidates).solve(first[some], exponents[some])
        for some in np.array_split(np.arange(len(children)), 1 + len(children) // _CHILDREN_AT_ONCE)
    ]
    return Laws(*map(np.concat, zip(*parts, strict=True)))


class _Regression:
    """Gauss-Newton for the exponents, least squares for the rest, and parents chosen greedily."""

    def __init__(
        self, x: np.ndarray, g: np.ndarray, children: np.ndarray, candidates: np.ndarray
    ) -> None:
        self._all, self._candidates = x, candidates
        self._x, self._g = x[children], g[children]
        self._is_itself = children[:, None] == candidates
        self._coefficients = np.zeros((len(children), _NUM_LINEAR))
        self._coefficients[:, :_FIRST_WEIGHT] = 1
        self._active = np.zeros((len(children), _NUM_LINEAR + NUM_SCALE_PARENTS), bool)
        self._active[:, : _FIRST_WEIGHT + 3] = self._active[:, _NUM_LINEAR] = True

    def solve(self, first: np.ndarray, exponents: np.ndarray) -> Laws:
        self._parents = np.repeat(first[:, None], NUM_SCALE_PARENTS + NUM_LOCATION_PARENTS, axis=1)
        self._exponents = np.column_stack([exponents, np.zeros_like(exponents)])
        self._linearise()
        self._refit()
        slots = range(NUM_LOCATION_PARENTS)
        # A second pass replaces the siblings that stood in for parents not yet found.
        if len(list(itertools.takewhile(self._choose_location, slots))) > 1:
            for slot in slots:
                self._choose_location(slot)
        self._move_exponents()
        self._parents[:, 1], self._active[:, -1] = self._best(self._by_exponent[:, None])
        if self._active[:, -1].any():
            self._linearise()
            self._move_exponents()
            self._exponents[np.abs(self._exponents) < _SLIGHT * np.abs(self._exponents[:, :1])] = 0
            self._linearise()
        self._active[:, _NUM_LINEAR:] = False
        solution, scores = _least_squares(self._design, self._target, self._active, prune=True)
        explained = np.log1p(scores[:, _GAIN] ** 2 / self._x.shape[1])
        is_sound = (solution[:, _GAIN] > 0) & np.isfinite(solution).all(axis=1) & (explained > 0)
        evidence = np.where(is_sound, np.minimum(explained, _MAX_EVIDENCE), 0)
        return Laws(self._parents, self._exponents, solution[:, :_NUM_LINEAR], evidence)

    def _linearise(self) -> None:
        """The columns (child, column, row) and the gradients, each divided by its spread."""
        of_scale, of_location = np.split(self._all[self._parents], [NUM_SCALE_PARENTS], axis=1)
        u = np.exp(np.clip((self._exponents[:, None] @ of_scale)[:, 0], -30, 30))
        floor, gain = np.abs(self._coefficients[:, :_FIRST_WEIGHT, None]).swapaxes(0, 1)
        weight = (floor + gain * u * u + 1e-12) ** -0.5
        design = np.empty((len(u), _NUM_LINEAR + NUM_SCALE_PARENTS, u.shape[1]))
        powers = np.stack([weight, weight * u, weight * u * u], axis=1)
        design[:, :_FIRST_WEIGHT] = -powers[:, ::2] * self._x[:, None]
        design[:, _weights_of(0)] = powers
        for slot in range(NUM_LOCATION_PARENTS):
            np.multiply(powers, of_location[:, slot, None], out=design[:, _weights_of(slot + 1)])
        slopes = self._coefficients * _POWERS_OF_U
        self._by_exponent = (slopes[:, None] @ design[:, :_NUM_LINEAR])[:, 0]
        design[:, _NUM_LINEAR:] = self._by_exponent[:, None] * of_scale
        self._design, self._target = design, self._g * weight

    def _refit(self) -> None:
        solution, _ = _least_squares(self._design, self._target, self._active, prune=False)
        self._coefficients = solution[:, :_NUM_LINEAR]
        self._linearise()

    def _move_exponents(self) -> None:
        for _ in range(_MAX_STEPS):
            solution, scores = _least_squares(self._design, self._target, self._active, prune=True)
            limit = 0.3 * np.abs(self._exponents[:, :1]) + 0.5 * np.abs(self._exponents)
            steps = np.clip(solution[:, _NUM_LINEAR:], -limit, limit)
            steps *= scores[:, _NUM_LINEAR:] > _DECISIVE
            self._coefficients, self._exponents = solution[:, :_NUM_LINEAR], self._exponents + steps
            self._linearise()
            if not (np.abs(steps) > 0.02 * limit).any():
                return

    def _choose_location(self, slot: int) -> bool:
        """Whether any child found a parent for this slot."""
        self._active[:, _weights_of(slot + 1)] = False
        powers = self._design[:, _weights_of(0)]
        self._parents[:, NUM_SCALE_PARENTS + slot], found = self._best(powers[:, 1:])
        self._active[:, _weights_of(slot + 1)] = found[:, None]
        if found.any():
            self._design[:, _weights_of(slot + 1)] = (
                powers * self._all[self._parents[:, NUM_SCALE_PARENTS + slot], None]
            )
            self._refit()
        return bool(found.any())

    def _best(self, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The candidate that explains most, times one of `factors`, and whether it is significant.

        Down the neck a sibling is nearly the location itself, so what the true parent adds shows
        only once the columns in use are projected out of it.
        """
        in_use, target = self._active.any(axis=0), self._target
        columns = self._design[:, in_use] * self._active[:, in_use, None]
        columns = np.nan_to_num(columns / np.sqrt(np.vecdot(columns, columns) + 1e-300)[..., None])
        gram = columns @ columns.mT + 1e2 * _EXACT * np.eye(columns.shape[1])
        basis = np.linalg.inv(np.linalg.cholesky(gram)) @ columns
        residual = target - (np.vecdot(basis, target[:, None])[:, None] @ basis)[:, 0]
        candidates, best = self._all[self._candidates].T, np.zeros(self._is_itself.shape)
        for factor in factors.swapaxes(0, 1):
            size = factor**2 @ candidates**2
            spanned = (basis * factor[:, None]).reshape(-1, len(candidates)) @ candidates
            rest = size - (spanned**2).reshape(len(size), -1, size.shape[1]).sum(axis=1)
            explained = ((residual * factor) @ candidates) ** 2 / rest
            best = np.fmax(best, np.where((rest > 1e-8 * size) & ~self._is_itself, explained, 0))
        error = np.maximum(np.vecdot(residual, residual), 1e6 * _EXACT * np.vecdot(target, target))
        is_found = best.max(axis=1) * len(candidates) > _SIGNIFICANT**2 * error
        return self._candidates[best.argmax(axis=1)], is_found


def _weights_of(term: int) -> slice:
    """The columns of the mean's constant, which is term zero, or of a location parent."""
    return slice(_FIRST_WEIGHT + 3 * term, _FIRST_WEIGHT + 3 * (term + 1))


def _least_squares(
    design: np.ndarray, target: np.ndarray, active: np.ndarray, prune: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of the active columns, and their sizes in standard errors.

    Pruning drops the weakest column until all are significant, as noise would grow down the neck.
    """
    gram = design @ design.mT
    unit = active / np.sqrt(np.diagonal(gram, axis1=1, axis2=2) + 1e-300)
    ridge = np.where(active, _EXACT, 1)[..., None] * np.eye(active.shape[1])
    scaled = np.nan_to_num(gram * unit[:, None] * unit[..., None]) + ridge
    moments, total = np.vecdot(design, target[:, None]) * unit, np.vecdot(target, target)
    inverse, active, rows = np.linalg.inv(scaled), active.copy(), np.arange(len(active))
    while True:
        solution = np.vecdot(inverse, moments[:, None]) * active
        error = np.maximum(total - np.vecdot(solution, moments), 1e3 * _EXACT * total)
        variances = np.abs(np.diagonal(inverse, axis1=1, axis2=2)) + ~active
        scores = np.abs(solution) / np.sqrt(variances * error[:, None] / target.shape[1])
        ranking = np.where(active, np.nan_to_num(scores), np.inf)
        # The mean's constant is free, and a negative precision has no meaning.
        ranking[:, _FIRST_WEIGHT] = np.inf
        ranking[:, :_FIRST_WEIGHT][solution[:, :_FIRST_WEIGHT] < 0] = _SIGNIFICANT - 1e-6
        weakest = ranking.argmin(axis=1)
        is_weak = ranking[rows, weakest] < _SIGNIFICANT
        if not (prune and is_weak.any()):
            return solution * unit, scores
        column = inverse[rows, weakest] * is_weak[:, None]
        inverse -= column[..., None] * (column / variances[rows, weakest, None])[:, None]
        active[rows[is_weak], weakest[is_weak]] = False
