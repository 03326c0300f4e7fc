"""Random-walk Metropolis, on all coordinates at once or along one axis at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from bayesjax import streams
from bayesjax.arrays import Array, PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.arguments import checked_metric, function, per_coordinate, require_fit
from bayesjax.kernels.base import (
    State,
    as_arrays,
    count_coordinates,
    in_width,
    pytree_dataclass,
    static,
)
from bayesjax.kernels.metrics import Dense, Metric
from bayesjax.kernels.metropolis import Metropolis, MoveInfo, Trial


class AxesInfo(NamedTuple):
    """`MoveInfo` over a pass through every axis, and the acceptance along each."""

    acceptance: Array
    moved: Array
    num_steps: Array
    out_of_support: Array
    hit_pole: Array
    axis_acceptance: Array


def whole_steps(steps: jax.Array) -> jax.Array:
    """Rounds away from zero, so that a symmetric step stays symmetric and always moves."""
    return jnp.sign(steps) * jnp.ceil(jnp.abs(steps))


@pytree_dataclass
class RandomWalk(Metropolis):
    """Proposes `position + L (scale · z)`, for standard normal z and the metric's factor L."""

    scale: Array
    metric: Metric
    integer: bool = static()

    def prepare(self, position: PyTree) -> PyTree:
        position = as_arrays(position, keep_integers=self.integer)
        require_fit("scale", self.scale, count_coordinates(position))
        require_fit("metric", self.metric.scale, count_coordinates(position))
        return position

    @property
    def is_discrete(self) -> bool:
        return self.integer

    def noise(self, state: State, key: jax.Array) -> Trial:
        shape = (count_coordinates(state.position),)
        return self.trial(state, key, streams.normal(key, 0, shape, np.float32))

    def step(self, state: State, noise: Trial) -> State:
        dtype = state.log_density.dtype
        jump = in_width(self.metric, dtype).velocity(
            jnp.asarray(self.scale, dtype) * noise.proposal
        )
        return self.judge(state, self._shifted(state.position, jump), noise)

    def _shifted(self, position: PyTree, jump: jax.Array) -> PyTree:
        unravel = ravel_pytree(jax.tree.map(lambda leaf: leaf.astype(jump.dtype), position))[1]
        jumps = unravel(whole_steps(jump) if self.integer else jump)
        return jax.tree.map(lambda leaf, by: leaf + by.astype(leaf.dtype), position, jumps)


@pytree_dataclass
class AxisWalk(RandomWalk):
    """Takes one trial along each column of the metric's factor, in order."""

    def resume(self, position: PyTree, log_density: jax.Array) -> State:
        state = super().resume(position, log_density)
        by_axis = np.zeros(count_coordinates(position), log_density.dtype)
        return state._replace(info=AxesInfo._make((*state.info, by_axis)))

    def noise(self, state: State, key: jax.Array) -> Trial:
        shape = (count_coordinates(state.position),)
        return Trial(
            streams.normal(key, 0, shape, np.float32),
            streams.uniform(key, 1, shape, state.log_density.dtype),
            streams.fold(key, 2) if self.takes_key else None,
        )

    def step(self, state: State, noise: Trial) -> State:
        dtype, dimension = state.log_density.dtype, noise.uniform.size
        metric, axes = in_width(self.metric, dtype), jnp.arange(dimension, dtype=np.int32)

        def along(state: State, inputs: Any) -> tuple[State, MoveInfo]:
            axis, length, uniform = inputs
            if isinstance(metric, Dense):
                column = lax.dynamic_index_in_dim(metric.factor, axis, 1, keepdims=False)
                jump = length * metric.scale * column
            else:
                jump = metric.velocity(jnp.where(axes == axis, length, 0))
            trial = Trial(None, uniform, streams.fold(noise.key, axis) if self.takes_key else None)
            state = self.judge(state, self._shifted(state.position, jump), trial)
            return state._replace(info=None), state.info

        inputs = axes, jnp.asarray(self.scale, dtype) * noise.proposal, noise.uniform
        state, trials = lax.scan(along, state._replace(info=None), inputs)
        info = AxesInfo(
            trials.acceptance.mean(),
            trials.moved.any(),
            np.int32(dimension),
            trials.out_of_support.any(),
            trials.hit_pole.any(),
            trials.acceptance,
        )
        return state._replace(info=info)


def _walk(logdensity: Any, scale: Any, by: Any, **fields: Any) -> RandomWalk:
    if not (isinstance(by, str) and by in ("joint", "coordinate")):
        raise ModelError(
            f"by is {by!r}; choose 'joint' or 'coordinate'. To walk by block, give "
            "bj.kernels.gibbs one bj.kernels.block(where, random_walk) for each."
        )
    kind = RandomWalk if by == "joint" else AxisWalk
    return kind(function("logdensity", logdensity), scale=per_coordinate("scale", scale), **fields)


def random_walk(
    logdensity: Callable[..., jax.Array],
    scale: Any = 1.0,
    *,
    metric: Metric | None = None,
    by: str = "joint",
    takes_key: bool = False,
) -> RandomWalk:
    """Gaussian random-walk Metropolis (Metropolis et al. 1953). Preserves `logdensity`.

    Args:
        logdensity: A function of any pytree of floats. It needs no gradient.
        scale: The standard deviation of a step, in units of the metric: a number, or one for
            each coordinate as a flat vector or a pytree like the position.
        metric: From `bj.metrics`; the identity by default. With `bj.metrics.dense(covariance)`
            a step has the covariance `scale**2 * covariance`.
        by: "joint" evaluates one proposal a draw. "coordinate" evaluates one for each
            coordinate, or with a dense metric for each column of its Cholesky factor.
        takes_key: The density is `logdensity(position, key)`, the log of an unbiased estimate.
            Pass `init` a key too.
    """
    fields = {"metric": checked_metric(metric), "takes_key": bool(takes_key), "integer": False}
    return _walk(logdensity, scale, by, **fields)


def integer_walk(
    logdensity: Callable[..., jax.Array],
    scale: Any = 1.0,
    *,
    takes_key: bool = False,
) -> RandomWalk:
    """A random walk for counts: a Gaussian step, rounded away from zero. Preserves `logdensity`.

    The position holds signed integers, or floats that are whole numbers. `logdensity` must be
    -inf or NaN outside the support. It goes by coordinate, and the arguments are those of
    `random_walk`.
    """
    fields = {"metric": checked_metric(None), "takes_key": bool(takes_key), "integer": True}
    return _walk(logdensity, scale, "coordinate", **fields)
