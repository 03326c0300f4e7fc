"""Modes that tempering lost: narrow ones, which hold next to no mass until it is too late.

Climbs lead to the density's peaks. Importance sampling then gives the mass of an ellipsoid around
each, and the share of the particles within it must agree.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesjax.approximate.curvature import find_scale, measure
from bayesjax.approximate.gaussian import Gaussian
from bayesjax.approximate.lbfgs import Point, climb
from bayesjax.approximate.objective import BATCH, in_batches
from bayesjax.approximate.scouts import climb_together
from bayesjax.models.compiled import compile_once
from bayesjax.montecarlo import jumps
from bayesjax.montecarlo.bridge import Bridge, Terms
from bayesjax.montecarlo.jumps import Clusters

_MOST_PEAKS, _POLISHING_STEPS = 4, 50
# The largest weights are left out, so that a mass errs on the low side.
_WEIGHED_DRAWS, _DROPPED = 128, 3
# A peak is lost if it should hold this share and this many, and holds under a third of that.
_LEAST_SHARE, _LEAST_COUNT, _SHORTFALL = 0.01, 20, 3.0
_DRAWS_OF_A_PEAK, _PRIOR_SHARE = 2000, 0.1


class Lost(NamedTuple):
    gaussian: Gaussian
    share: float
    """Of the posterior, at the least."""


class _Posterior:
    """A bridge at temperature 1, as a `Surface`."""

    difference_step = 1e-3

    def __init__(self, bridge: Bridge, dimension: int) -> None:
        self.bounded, self._bridge = np.zeros(dimension, bool), bridge
        self._program = compile_once(_slopes_and_heights, bridge, np.zeros((BATCH, dimension)))

    def __call__(self, position: np.ndarray) -> Point:
        (value,), (gradient,) = self.at_many(position[None])
        return Point(position, value, gradient)

    def at_many(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return in_batches(lambda rows: self._program(self._bridge, rows), positions)


def _slopes_and_heights(bridge: Bridge, rows: jax.Array) -> jax.Array:
    values, gradients = jax.vmap(
        jax.value_and_grad(lambda x: bridge.base(x) + bridge.likelihood(x))
    )(rows)
    return jnp.column_stack([gradients, values])


def find_lost(
    bridge: Bridge, starts: np.ndarray, terms: Terms, positions: np.ndarray, log_evidence: float
) -> tuple[Lost, ...]:
    """The peaks that `positions` leave out. The particles began at `starts`, with these `terms`."""
    count, dimension = positions.shape
    surface, generator = _Posterior(bridge, dimension), np.random.default_rng(0)
    known = Clusters.fitted([positions[group] for group in jumps.split_apart(positions)])
    main = int(known.weights.argmax())
    starts = starts[_most_promising(starts, terms, known)]
    distances = 1 + np.linalg.norm((starts - known.means[main]) @ known.whiteners[main].T, axis=1)
    ends = climb_together(surface, starts, known.factors[main], distances)
    tops, lost = ends.positions[np.argsort(-ends.values)][: np.isfinite(ends.values).sum()], []
    for _ in range(_MOST_PEAKS):
        if not len(tops):
            break
        top, tops = tops[0], tops[1:]
        if peak := _normal_at(surface, top, np.linalg.norm(known.factors[main], axis=1)):
            tops = tops[~_is_within(peak, tops)]
            ratio = _log_mass(surface, peak, generator) - log_evidence
            seen = _is_within(peak, positions).mean()
            if ratio > math.log(max(_SHORTFALL * seen, _LEAST_SHARE, _LEAST_COUNT / count)):
                lost.append(Lost(peak, 1 / (1 + math.exp(-ratio))))
    return tuple(lost)


def _most_promising(starts: np.ndarray, terms: Terms, known: Clusters) -> np.ndarray:
    """The starts whose gradients point least towards any known cluster, and the highest ones."""
    gradients, cosines = terms.base_gradient + terms.likelihood_gradient, []
    for index in np.flatnonzero(known.weights):
        ways = (known.means[index] - starts) @ known.whiteners[index].T
        slopes = gradients @ known.factors[index]
        lengths = np.vecdot(ways, ways) * np.vecdot(slopes, slopes)
        cosines.append(np.vecdot(ways, slopes) / np.sqrt(lengths))
    astray = np.argsort(np.max(cosines, axis=0))[: BATCH // 2]
    highest = np.argsort(-(terms.base + terms.likelihood))[: BATCH // 4]
    return np.concat([astray, highest, np.arange(BATCH // 4)])


def _normal_at(surface: _Posterior, position: np.ndarray, sd: np.ndarray) -> Gaussian | None:
    scale = find_scale(surface, position, sd, sd)
    position = climb(surface, surface(position), scale, surface.bounded, _POLISHING_STEPS).position
    curvature = measure(surface, position, np.diag(find_scale(surface, position, scale, sd)))
    if curvature is None or curvature.eigenvalues[0] <= 0:
        return None
    return Gaussian(position, curvature.factor)


def _is_within(peak: Gaussian, rows: np.ndarray) -> np.ndarray:
    """In the ellipsoid that holds a little over half of the normal."""
    whitened = (rows - peak.mean) @ np.linalg.inv(peak.factor).T
    return np.vecdot(whitened, whitened) < len(peak.mean)


def _log_mass(surface: _Posterior, peak: Gaussian, generator: np.random.Generator) -> float:
    noise = generator.standard_normal((_WEIGHED_DRAWS, len(peak.mean)))
    noise = noise[np.vecdot(noise, noise) < len(peak.mean)]
    log_weights = surface.at_many(peak.place(noise))[0] + np.vecdot(noise, noise) / 2
    total = np.logaddexp.reduce(np.sort(log_weights)[:-_DROPPED])
    return float(total + peak.log_volume - math.log(_WEIGHED_DRAWS))


def guided_start(
    bridge: Bridge,
    from_prior: np.ndarray,
    positions: np.ndarray,
    lost: tuple[Lost, ...],
    rng: np.random.Generator,
) -> tuple[Bridge, np.ndarray]:
    """A bridge to the same posterior from normals on all its modes, and draws of its near end.

    A share of the prior is mixed in, so that no weight is unbounded where the normals are thin.
    """
    count, dimension = from_prior.shape
    groups = [x.gaussian.place(rng.standard_normal((_DRAWS_OF_A_PEAK, dimension))) for x in lost]
    groups += [positions[group] for group in jumps.split_apart(positions)]
    guide = Clusters.fitted(groups[: jumps.MAX_CLUSTERS])
    chosen = rng.choice(len(guide.weights), count, p=guide.weights)
    draws = rng.standard_normal(from_prior.shape)
    for index in np.unique(chosen):
        own = chosen == index
        draws[own] = guide.means[index] + draws[own] @ guide.factors[index].T
    start = Partial(_log_guide, bridge.log_prior, guide)
    guided = Bridge.to_last_of(
        start, [Partial(_beyond_guide, bridge.log_prior, bridge.likelihood, guide)]
    )
    return guided, np.where(rng.random((count, 1)) < _PRIOR_SHARE, from_prior, draws)


def _log_guide(log_prior: Any, guide: Clusters, x: jax.Array) -> jax.Array:
    normals = guide.log_prob(x) - len(x) * math.log(2 * math.pi) / 2
    return jnp.logaddexp(log_prior(x) + math.log(_PRIOR_SHARE), normals + math.log1p(-_PRIOR_SHARE))


def _beyond_guide(log_prior: Any, likelihood: Any, guide: Clusters, x: jax.Array) -> jax.Array:
    return log_prior(x) + likelihood(x) - _log_guide(log_prior, guide, x)
