"""Gaussian and Bernoulli mixtures: their densities, and their halves of a step of EM."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.approximate.em_blocks import (
    RIDGE,
    block_length,
    data_blocks,
    pivots,
    step,
    variance_floor,
)
from bayesjax.arrays import Array
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.numerics.calls import alike, evaluate
from bayesjax.numerics.inputs import (
    as_covariance,
    as_finite,
    as_law,
    as_points,
    as_sample,
    require,
    require_shape,
)
from bayesjax.numerics.logs import log_sum, safe_log

_UNROLLED_COORDINATES = 32  # XLA is slow to sum over any axis but the last
_LEAST_PROBABILITY = 1e-10
_LOG_OF_ZERO = -1e30  # finite, since a matrix product multiplies it by 0


class Mixture:
    """What the families share. The first three methods work under `jit`, `vmap` and `grad`."""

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

    def scorer(self) -> Callable[[jax.Array], jax.Array]:
        """From a block to the log joint densities: (component, observation)."""
        raise NotImplementedError

    def sums(self, block: jax.Array, shares: jax.Array) -> Any:
        """A block's sufficient statistics, given each component's share of each observation."""
        raise NotImplementedError

    def maximised(self, sums: Any, floor: jax.Array) -> Self:
        """The best mixture for the totals of `sums`. `floor` is added to variances."""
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

    def scorer(self) -> Callable[[jax.Array], jax.Array]:
        count, size = self.means.shape
        constant = safe_log(self.weights) - size * float(np.log(2 * np.pi)) / 2
        if self.covariances.ndim == 2:
            constant -= jnp.log(self.covariances).sum(1) / 2
            return lambda block: constant[:, None] - self._diagonal_distances(block) / 2
        factors = jnp.linalg.cholesky(self.covariances)
        constant -= jnp.log(jnp.diagonal(factors, axis1=1, axis2=2)).sum(1)
        identity = jnp.broadcast_to(jnp.eye(size, dtype=factors.dtype), factors.shape)
        centring = jnp.concatenate([identity, -self.means[..., None]], 2)
        maps = jax.scipy.linalg.solve_triangular(factors, centring, lower=True).reshape(
            -1, size + 1
        )

        def score(block: jax.Array) -> jax.Array:
            standard = _product(maps, block).reshape(count, size, -1)
            if size > _UNROLLED_COORDINATES:
                return constant[:, None] - (standard**2).sum(1) / 2
            return constant[:, None] - sum(standard[:, i] ** 2 for i in range(size)) / 2

        return score

    def _is_central(self) -> jax.Array:
        """Whether diagonal components lie so few widths from 0 that squares may be expanded."""
        limit = jnp.finfo(self.means.dtype).eps ** -0.25
        return jnp.all(self.means**2 < limit * self.covariances)

    def _diagonal_distances(self, block: jax.Array) -> jax.Array:
        x, precisions = block[:-1], 1 / self.covariances
        slopes = precisions * self.means
        linear = jnp.concatenate([-2 * slopes, (slopes * self.means).sum(1, keepdims=True)], 1)
        return lax.cond(
            self._is_central(),
            lambda: _product(precisions, x**2) + _product(linear, block),
            lambda: ((x - self.means[..., None]) ** 2 * precisions[..., None]).sum(1),
        )

    def _diagonal_sums(self, block: jax.Array, shares: jax.Array) -> Any:
        x, sums = block[:-1], _product(shares, block.T)
        first = sums[:, :-1] - sums[:, -1:] * self.means
        second = lax.cond(
            self._is_central(),
            lambda: _product(shares, (x**2).T) - self.means * (first + sums[:, :-1]),
            lambda: ((x - self.means[..., None]) ** 2 * shares[:, None]).sum(2),
        )
        return sums[:, -1], first, second

    def sums(self, block: jax.Array, shares: jax.Array) -> Any:
        """Moments about the present means: raw ones would cancel for far, narrow clusters."""
        if self.covariances.ndim == 2:
            return self._diagonal_sums(block, shares)
        pulls = shares[:, None] * (block[:-1] - self.means[..., None])
        sums = _product(pulls.reshape(-1, block.shape[1]), block.T).reshape(*self.means.shape, -1)
        first = sums[..., -1]
        return shares.sum(1), first, sums[..., :-1] - first[..., None] * self.means[:, None]

    def maximised(self, sums: Any, floor: jax.Array) -> Self:
        counts, first, second = sums
        divisors = jnp.where(counts > 0, counts, 1)[:, None]
        shifts = first / divisors
        ridge = max(RIDGE, 16 * jnp.finfo(counts.dtype).eps)
        if second.ndim == 2:
            spreads = jnp.maximum(second / divisors * (1 + ridge) - shifts**2, 0) + floor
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

    def scorer(self) -> Callable[[jax.Array], jax.Array]:
        on, off = (jnp.maximum(safe_log(p), _LOG_OF_ZERO) for p in (self.probs, 1 - self.probs))

        def score(block: jax.Array) -> jax.Array:
            total = _product(on, block[:-1]) + _product(off, 1 - block[:-1])
            total = jnp.where(total < _LOG_OF_ZERO / 2, -jnp.inf, total)
            return total + safe_log(self.weights)[:, None]

        return score

    def sums(self, block: jax.Array, shares: jax.Array) -> Any:
        return _product(shares, block.T)

    def maximised(self, sums: Any, floor: jax.Array) -> Self:
        counts = sums[:, -1]
        probs = sums[:, :-1] / jnp.where(counts > 0, counts, 1)[:, None]
        # EM can never leave a probability of 0 or 1.
        least = max(_LEAST_PROBABILITY, float(jnp.finfo(probs.dtype).eps))
        return type(self)(counts / counts.sum(), jnp.clip(probs, least, 1 - least))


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
    scores = lax.map(mixture.scorer(), data_blocks(rows, block_length(rows, count)))
    return scores.mT.reshape(-1, count)[: len(rows)]


def _log_prob(mixture: Mixture, rows: jax.Array) -> jax.Array:
    return log_sum(_log_joint(mixture, rows))


def _responsibilities(mixture: Mixture, rows: jax.Array) -> jax.Array:
    return jax.nn.softmax(_log_joint(mixture, rows))


def _one_step(mixture: Mixture, rows: jax.Array) -> Any:
    blocks = data_blocks(rows, block_length(rows, len(mixture.weights)))
    span, floor = (0, len(blocks)), variance_floor(rows.var(0))
    return step(mixture, blocks, blocks[:, -1] / len(rows), span, floor)[1]
