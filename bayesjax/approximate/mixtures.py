"""Gaussian and Bernoulli mixtures, and one step of EM over blocks of data that fit in cache.

A block has one column an observation, and a last row of ones, so that one matrix product gives
every component's affine map, and another all their sums.
"""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arrays import Array, namespace
from bayesjax.errors import ModelError
from bayesjax.exact.calls import alike, evaluate
from bayesjax.exact.inputs import (
    as_covariance,
    as_finite,
    as_law,
    as_points,
    as_sample,
    require,
    require_shape,
)
from bayesjax.exact.logs import log_sum, safe_log
from bayesjax.kernels.base import pytree_dataclass

_NUMBERS_A_BLOCK = 2**15
# A variance gains this share of itself, and the square of this share of the data's variance, which
# keeps a covariance invertible and leaves even a very narrow cluster its own width.
RIDGE = 1e-9
_LEAST_PROBABILITY = 1e-10
_LOG_OF_ZERO = -1e30  # finite, since a matrix product multiplies it by 0


class Mixture:
    """What the families share. The public methods work under `jit`, `vmap` and `grad`."""

    weights: Any

    def log_prob(self, x: Any) -> Array:
        rows, shape, mixture = self._read(x)
        return evaluate(_log_prob, mixture, rows).reshape(shape)[()]

    def responsibilities(self, x: Any) -> Array:
        """(..., component): the probability that each component produced each point."""
        rows, shape, mixture = self._read(x)
        return evaluate(_responsibilities, mixture, rows).reshape(*shape, len(mixture.weights))

    def em_step(self, x: Any) -> Self:
        """The mixture after one step of EM, which never lowers the likelihood of `x`."""
        rows, _, mixture = self._read(as_sample("x", x))
        return evaluate(_one_step, mixture, rows).shaped(self.event_shape)

    @property
    def event_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def num_parameters(self) -> int:
        """The number that are free, for AIC and BIC."""
        raise NotImplementedError

    def checked(self) -> Self:
        """The same in arrays, with an axis of coordinates even for scalar data."""
        raise NotImplementedError

    def shaped(self, event_shape: tuple[int, ...]) -> Self:
        """The way back from `checked`."""
        if event_shape:
            return self
        return jax.tree.map(lambda field: field.reshape(len(self.weights)), self)

    def check_values(self, x: Array) -> None:
        """Raises unless the family can produce `x`."""

    def _scorer(self) -> Callable[[jax.Array], jax.Array]:
        """From a block to the log joint densities: (component, observation)."""
        raise NotImplementedError

    def _sums(self, block: jax.Array, shares: jax.Array) -> Any:
        raise NotImplementedError

    def _maximised(self, sums: Any, floor: jax.Array) -> Self:
        raise NotImplementedError

    def _read(self, x: Any) -> tuple[Array, tuple[int, ...], Self]:
        mixture, x = self.checked(), as_finite("x", x)
        self.check_values(x)
        return *as_points(x, self.event_shape), mixture


@pytree_dataclass
class GaussianMixture(Mixture):
    """`means` is (component, dimension). `covariances` holds matrices, or their diagonals.

    For scalar data all three fields are (component,), and `covariances` holds variances.
    """

    weights: Any
    means: Any
    covariances: Any

    @property
    def event_shape(self) -> tuple[int, ...]:
        return as_finite("means", self.means).shape[1:]

    @property
    def num_parameters(self) -> int:
        spreads = self.checked().covariances
        count, size = spreads.shape[:2]
        return count * (1 + size + (size * (size + 1) // 2 if spreads.ndim == 3 else size)) - 1

    def checked(self) -> Self:
        weights, means = _weights_and_rows(self.weights, "means", self.means)
        spreads = as_finite("covariances", self.covariances)
        shapes = [means.shape, means.shape + means.shape[1:]]
        require_shape("covariances", spreads, shapes, "diagonals or matrices, one a component")
        if spreads.ndim == 3:
            spreads = as_covariance("covariances", spreads)
        else:
            spreads = spreads.reshape(len(weights), -1)
        if isinstance(spreads, np.ndarray):
            least = pivots(spreads).min(1)
            require("The least variance of covariances", least, least > 0, "it must be positive")
        return type(self)(*alike(weights, means.reshape(len(weights), -1), spreads))

    def _scorer(self) -> Callable[[jax.Array], jax.Array]:
        count, size = self.means.shape
        constant = safe_log(self.weights) - size * float(np.log(2 * np.pi)) / 2
        if self.covariances.ndim == 2:
            constant -= jnp.log(self.covariances).sum(1) / 2
            halves = 0.5 / self.covariances[..., None]
            return lambda block: constant[:, None] - (self._gaps(block) ** 2 * halves).sum(1)
        factors = jnp.linalg.cholesky(self.covariances)
        constant -= jnp.log(jnp.diagonal(factors, axis1=1, axis2=2)).sum(1)
        identity = jnp.broadcast_to(jnp.eye(size, dtype=factors.dtype), factors.shape)
        centring = jnp.concatenate([identity, -self.means[..., None]], 2)
        maps = jax.scipy.linalg.solve_triangular(factors, centring, lower=True).reshape(
            -1, size + 1
        )

        def score(block: jax.Array) -> jax.Array:
            standard = _product(maps, block).reshape(count, size, -1)
            return constant[:, None] - (standard**2).sum(1) / 2

        return score

    def _gaps(self, block: jax.Array) -> jax.Array:
        return block[:-1] - self.means[..., None]

    def _sums(self, block: jax.Array, shares: jax.Array) -> Any:
        """Moments about the present means: raw ones would cancel for far, narrow clusters."""
        gaps = self._gaps(block)
        pulls = shares[:, None] * gaps
        if self.covariances.ndim == 2:
            return shares.sum(1), pulls.sum(2), (pulls * gaps).sum(2)
        sums = _product(pulls.reshape(-1, block.shape[1]), block.T).reshape(*self.means.shape, -1)
        first = sums[..., -1]
        return shares.sum(1), first, sums[..., :-1] - first[..., None] * self.means[:, None]

    def _maximised(self, sums: Any, floor: jax.Array) -> Self:
        counts, first, second = sums
        divisors = jnp.where(counts > 0, counts, 1)[:, None]
        shifts = first / divisors
        ridge = max(RIDGE, 16 * jnp.finfo(counts.dtype).eps)
        if second.ndim == 2:
            spreads = second / divisors * (1 + ridge) - shifts**2 + floor
        else:
            second = (second + second.mT) / (2 * divisors[..., None])
            added = (ridge * second + floor) * jnp.eye(len(floor), dtype=floor.dtype)
            spreads = second - shifts[..., None] * shifts[:, None] + added
        return type(self)(counts / counts.sum(), self.means + shifts, spreads)


@pytree_dataclass
class BernoulliMixture(Mixture):
    """`probs` is (component, dimension): the probability of a 1, independently by coordinate."""

    weights: Any
    probs: Any

    @property
    def event_shape(self) -> tuple[int, ...]:
        return as_finite("probs", self.probs).shape[1:]

    @property
    def num_parameters(self) -> int:
        return sum(field.size for field in jax.tree.leaves(self.checked())) - 1

    def checked(self) -> Self:
        weights, probs = _weights_and_rows(self.weights, "probs", self.probs)
        if isinstance(probs, np.ndarray):
            require("probs", probs, (probs >= 0) & (probs <= 1), "it must be from 0 to 1")
        return type(self)(*alike(weights, probs.reshape(len(weights), -1)))

    @staticmethod
    def check_values(x: Array) -> None:
        if isinstance(x, np.ndarray):
            require("x", x, (x == 0) | (x == 1), "a Bernoulli mixture needs 0 or 1")

    def _scorer(self) -> Callable[[jax.Array], jax.Array]:
        on, off = (jnp.maximum(safe_log(p), _LOG_OF_ZERO) for p in (self.probs, 1 - self.probs))

        def score(block: jax.Array) -> jax.Array:
            total = _product(on, block[:-1]) + _product(off, 1 - block[:-1])
            total = jnp.where(total < _LOG_OF_ZERO / 2, -jnp.inf, total)
            return total + safe_log(self.weights)[:, None]

        return score

    def _sums(self, block: jax.Array, shares: jax.Array) -> Any:
        return _product(shares, block.T)

    def _maximised(self, sums: Any, floor: jax.Array) -> Self:
        counts = sums[:, -1]
        probs = sums[:, :-1] / jnp.where(counts > 0, counts, 1)[:, None]
        # EM can never leave a probability of 0 or 1.
        least = max(_LEAST_PROBABILITY, jnp.finfo(probs.dtype).eps)
        return type(self)(counts / counts.sum(), jnp.clip(probs, least, 1 - least))


def step(mixture: Any, blocks: jax.Array, shares: jax.Array, span: Any, floor: Array) -> Any:
    """The mean log likelihood of the blocks in `span`, and the next mixture."""
    score = mixture._scorer()

    def sums_of(index: Any) -> Any:
        scores = score(blocks[index])
        top = jnp.maximum(lax.stop_gradient(scores.max(0)), jnp.finfo(scores.dtype).min)
        odds = jnp.exp(scores - top)
        totals = odds.sum(0)
        is_data = shares[index] > 0
        terms = jnp.where(is_data, jnp.log(totals) + top, 0)
        owned = odds * (shares[index] / jnp.where(is_data, totals, 1))
        return (shares[index] * terms).sum(), mixture._sums(blocks[index], owned)

    def add(index: Any, totals: Any) -> Any:
        return jax.tree.map(jnp.add, totals, sums_of(index))

    if len(blocks) == 1:
        value, sums = sums_of(0)
    else:
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sums_of, 0))
        value, sums = lax.fori_loop(span[0], span[1], add, zeros)
    return value, mixture._maximised(sums, floor)


def block_length(rows: Array, num_components: int) -> int:
    longest = max(_NUMBERS_A_BLOCK // (num_components * rows.shape[1]), 256)
    count = max(-(-len(rows) // longest), 1)
    return max(-(-len(rows) // (8 * count)) * 8, 8)


def in_blocks(columns: Array, length: int) -> Array:
    """(row, n) as (block, row, length), padded with zeros."""
    padded = namespace(columns).pad(columns, ((0, 0), (0, -columns.shape[1] % length)))
    return padded.reshape(len(columns), -1, length).transpose(1, 0, 2)


def data_blocks(rows: Array, length: int) -> Array:
    xp = namespace(rows)
    return in_blocks(xp.concatenate([rows.T, xp.ones((1, len(rows)), rows.dtype)]), length)


def variance_floor(variances: Array) -> Array:
    return RIDGE**2 * namespace(variances).where(variances > 0, variances, 1)


def pivots(covariances: np.ndarray) -> np.ndarray:
    """By component: the variance of each coordinate given the earlier ones, or 0 if singular."""
    if covariances.ndim == 2:
        return covariances
    try:
        return np.diagonal(np.linalg.cholesky(covariances), axis1=1, axis2=2) ** 2
    except np.linalg.LinAlgError:
        if len(covariances) == 1:
            return np.zeros(covariances.shape[:2])
        return np.concatenate([pivots(matrix[None]) for matrix in covariances])


def _weights_and_rows(weights: Any, name: str, rows: Any) -> tuple[Array, Array]:
    weights, rows = as_law("weights", weights), as_finite(name, rows)
    if weights.ndim != 1 or rows.shape[:1] != weights.shape or rows.ndim > 2:
        raise ModelError(
            f"weights has shape {weights.shape} and {name} has {rows.shape}. They must be "
            "(component,) and (component, dimension)."
        )
    return weights, rows


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision="highest")


def _log_joint(mixture: Mixture, rows: jax.Array) -> jax.Array:
    count = len(mixture.weights)
    scores = lax.map(mixture._scorer(), data_blocks(rows, block_length(rows, count)))
    return scores.mT.reshape(-1, count)[: len(rows)]


def _log_prob(mixture: Mixture, rows: jax.Array) -> jax.Array:
    return log_sum(_log_joint(mixture, rows))


def _responsibilities(mixture: Mixture, rows: jax.Array) -> jax.Array:
    return jax.nn.softmax(_log_joint(mixture, rows))


def _one_step(mixture: Mixture, rows: jax.Array) -> Any:
    blocks = data_blocks(rows, block_length(rows, len(mixture.weights)))
    span, floor = (0, len(blocks)), variance_floor(rows.var(0))
    return step(mixture, blocks, blocks[:, -1] / len(rows), span, floor)[1]
