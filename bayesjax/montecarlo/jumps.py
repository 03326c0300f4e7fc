"""Jumps between far modes: independence Metropolis from a Gaussian for each cluster of particles.

Local moves never cross between modes, so without jumps a mode's weight would keep every error of
every stage.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import kernels, streams
from bayesjax.arrays import Array
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.montecarlo import laws
from bayesjax.montecarlo.bridge import Bridge, usable_force
from bayesjax.montecarlo.inputs import unwrap_key
from bayesjax.montecarlo.moves import Moving, Recipe

MAX_DIMENSION = 100
LEAST_MEMBERS = 6
MAX_CLUSTERS, _TRIES = 8, 3
# The distance between two groups' means over the sum of their standard deviations. Cutting one
# Gaussian in half gives 1.3, and cutting off its tail up to 2.5.
_APART = 3.0
# In standard deviations of all the rows. The gaps in one Gaussian's tail are far smaller.
_LEAST_GAP = 0.5


@pytree_dataclass
class Clusters:
    """A mixture of Gaussians, padded to a fixed number with weights of zero."""

    weights: Array
    means: Array
    factors: Array
    whiteners: Array
    log_heights: Array

    @classmethod
    def fitted(cls, groups: list[np.ndarray]) -> "Clusters":
        sizes = np.array([len(group) for group in groups])
        # A mode with few particles is proposed more often than they suggest, since it may grow.
        weights = (sizes / sizes.sum() + 1 / len(groups)) / 2
        factors = np.array([_covariance_factor(group) for group in groups])
        heights = np.log(weights) - np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        means, spare = (
            np.array([group.mean(axis=0) for group in groups]),
            MAX_CLUSTERS - len(groups),
        )
        copies = np.minimum(np.arange(MAX_CLUSTERS), len(groups) - 1)
        return cls(
            np.pad(weights, (0, spare)),
            means[copies],
            factors[copies],
            np.linalg.inv(factors)[copies],
            np.pad(heights, (0, spare), constant_values=-np.inf),
        )

    def sample(self, key: jax.Array) -> jax.Array:
        dtype, totals = self.means.dtype, jnp.cumsum(self.weights)
        cluster = jnp.sum(totals < streams.uniform(key, 2, (), dtype) * totals[-1])
        offsets = self.factors @ streams.normal(key, 0, self.means.shape[1:], dtype)
        return (self.means + offsets)[cluster]

    def log_prob(self, x: jax.Array) -> jax.Array:
        """Up to a constant."""
        whitened = jnp.einsum("kij,kj->ki", self.whiteners, x - self.means)
        return jax.nn.logsumexp(self.log_heights - jnp.sum(whitened**2, axis=1) / 2)


def split_apart(positions: np.ndarray) -> list[np.ndarray]:
    """The rows' indices, in groups that lie well apart along a coordinate or the main direction."""
    whole: list[np.ndarray] = []
    pending = [np.arange(len(positions))]
    while pending:
        group = pending.pop()
        has_room = len(whole) + len(pending) + 2 <= MAX_CLUSTERS
        is_low = _widest_cut(positions[group].T.copy()) if has_room else None
        if is_low is None:
            whole.append(group)
        else:
            pending += [group[is_low], group[~is_low]]
    return whole


def _widest_cut(columns: np.ndarray) -> np.ndarray | None:
    count, least = columns.shape[1], LEAST_MEMBERS
    columns -= columns.mean(axis=1, keepdims=True)
    scatter = columns @ columns.T / count
    deviation = np.sqrt(np.diag(scatter))
    if count < 2 * least or not np.all(np.isfinite(deviation) & (deviation > 0)):
        return None
    columns /= deviation[:, None]
    variances, directions = np.linalg.eigh(scatter / deviation / deviation[:, None])
    views = np.vstack([columns, directions[:, -1] / np.sqrt(variances[-1]) @ columns])
    ordered = np.sort(views, axis=1)
    gaps = np.diff(ordered[:, least - 1 : count - least + 1], axis=1)
    best, is_low = _APART, None
    for view, place in zip(*np.nonzero(gaps > _LEAST_GAP), strict=True):
        low, high = np.split(ordered[view], [least + place])
        distance = (high.mean() - low.mean()) / (low.std() + high.std() + 1e-12)
        if distance > best:
            best, is_low = distance, views[view] < high[0]
    return is_low


def _covariance_factor(group: np.ndarray) -> np.ndarray:
    """Correlations shrink towards zero where there are few rows, and the spread grows."""
    count, dimension = group.shape
    deviation = np.maximum(group.std(axis=0), 1e-12 * (1e-100 + np.abs(group).max(axis=0)))
    standard = (group - group.mean(axis=0)) / deviation
    doubt = np.clip((2 * dimension / count) ** 2, 1e-9, 1)
    correlation = (1 - doubt) * standard.T @ standard / count + doubt * np.eye(dimension)
    return (1 + 2 / count) * deviation[:, None] * np.linalg.cholesky(correlation)


def jump(
    bridge: Bridge, recipe: Recipe, clusters: Clusters, words: jax.Array, particles: Moving
) -> Moving:
    """A few tries for each of a batch of particles."""
    kernel = kernels.independence(bridge, clusters.sample, clusters.log_prob)

    def one(now: Moving, key: jax.Array) -> Moving:
        state = kernel.resume(now.position, now.log_density)
        state = lax.fori_loop(0, _TRIES, lambda i, s: kernel(s, streams.fold(key, i)), state)
        if not recipe.uses_gradient:
            return Moving(state.position, state.log_density, None)
        force = usable_force(jax.grad(bridge)(state.position), recipe.mask)
        return Moving(state.position, state.log_density, force)

    return jax.vmap(one)(particles, laws.many_keys(unwrap_key(words), len(particles.position)))
