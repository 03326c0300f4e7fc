"""The trajectory that HMC and NUTS share: begin, advance by one gradient, finish."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from bayesjax import streams
from bayesjax.arrays import Array, PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.base import (
    Info,
    Kernel,
    State,
    as_arrays,
    count_coordinates,
    evaluate,
    in_width,
    pytree_dataclass,
    require_one_chain,
)
from bayesjax.kernels.integrator import Point, Stride, integrate, stride
from bayesjax.kernels.metrics import Metric
from bayesjax.kernels.noise import NUM_UNIFORMS, Noise

MAX_ENERGY_ERROR = 1000.0
_WITHIN_REACH = 25.0


class Draw(NamedTuple):
    """The part of a point that outlives its trajectory."""

    position: jax.Array
    log_density: jax.Array
    gradient: jax.Array
    energy: jax.Array

    @classmethod
    def at(cls, point: Point, energy: jax.Array) -> "Draw":
        return cls(point.position, point.log_density, point.gradient, energy)


class Path(NamedTuple):
    """A trajectory under way. `rule` is whatever the kernel needs to stop it and choose a draw."""

    front: Point
    energy: Array
    origin: Draw
    stride: Stride
    noise: Noise
    num_steps: Array
    paused: Array
    """The current leg, a run of steps from one start with one stride, is over."""
    done: Array
    rule: Any


def is_broken(energy: jax.Array, start_energy: jax.Array) -> jax.Array:
    """Whether a point is invalid, or its energy error too large to go on."""
    return ~(jnp.isfinite(energy) & (energy - start_energy < MAX_ENERGY_ERROR))


class Choice(NamedTuple):
    """How a finished path ends."""

    draw: Draw
    moved: jax.Array
    acceptance: jax.Array
    end_log_density: jax.Array
    end_energy: jax.Array
    """These two are of the point where the path stopped, and tell whether and why it broke."""
    hit_max_steps: jax.Array


@pytree_dataclass
class Hamiltonian(Kernel):
    """A kernel that follows Hamiltonian dynamics. Subclasses say when to stop and what to keep."""

    step_size: Array
    metric: Metric
    split: Array

    @abc.abstractmethod
    def open_rule(self, path: Path) -> Any:
        """The first value of `path.rule`."""

    def open_leg(self, path: Path) -> Path:
        """Sets where the next leg starts, and its stride."""
        return path._replace(stride=self.stride(path.energy.dtype))

    @abc.abstractmethod
    def apply_rule(self, path: Path) -> Path:
        """Takes in the point just added to `path`, and sets `path.paused`."""

    def close_leg(self, path: Path) -> Path:
        """Sets `path.done`, unless another leg is to follow."""
        return path._replace(done=path.paused)

    @abc.abstractmethod
    def choose(self, path: Path) -> Choice:
        """The draw of a finished path."""

    def init(self, position: PyTree) -> State:
        position = as_arrays(position)
        flat, unravel = ravel_pytree(position)
        self._check_fits(flat.size)
        log_density, gradient = self._value_and_grad(flat, unravel)
        return State(position, log_density, unravel(gradient), blank_info(flat.dtype))

    def noise(self, state: State, key: jax.Array) -> Noise:
        dtype = state.log_density.dtype
        return Noise(
            streams.normal(key, 0, (count_coordinates(state.position),), dtype),
            streams.uniform(key, 1, (NUM_UNIFORMS,), dtype),
        )

    def step(self, state: State, noise: Noise) -> State:
        require_one_chain(state)

        def leg(path: Path) -> Path:
            path = self.open_leg(path)._replace(paused=np.False_)
            path = lax.while_loop(lambda p: ~p.paused, lambda p: self.advance(state, p), path)
            return self.close_leg(path)

        return self.finish(state, lax.while_loop(lambda p: ~p.done, leg, self.begin(state, noise)))

    def stride(self, dtype: np.dtype, divisor: ArrayLike = 1) -> Stride:
        return stride(jnp.asarray(self.step_size, dtype) / jnp.asarray(divisor, dtype), self.split)

    def begin(self, state: State, noise: Noise) -> Path:
        """A path of no steps, with a fresh momentum."""
        position, gradient = ravel_pytree(state.position)[0], ravel_pytree(state.gradient)[0]
        force = in_width(self.metric, position.dtype).force(gradient)
        front = Point(position, state.log_density, gradient, noise.momentum, force)
        energy, zero = front.energy, np.zeros((), position.dtype)
        path = Path(
            front,
            energy,
            Draw.at(front, energy),
            Stride(zero, zero),
            noise,
            num_steps=np.int32(0),
            paused=np.False_,
            done=np.False_,
            rule=None,
        )
        return path._replace(rule=self.open_rule(path))

    def advance(self, state: State, path: Path) -> Path:
        """Extends `path` by one gradient. Only the structure of `state` matters."""
        unravel = ravel_pytree(state.position)[1]
        metric = in_width(self.metric, path.energy.dtype)
        front = integrate(
            path.front, path.stride, metric, lambda flat: self._value_and_grad(flat, unravel)
        )
        path = path._replace(front=front, energy=front.energy, num_steps=path.num_steps + 1)
        return self.apply_rule(path)

    def finish(self, state: State, path: Path) -> State:
        """The state that follows `state`, once `path` is done."""
        unravel = ravel_pytree(state.position)[1]
        draw, moved, acceptance, log_density, energy, hit_max_steps = self.choose(path)
        out_of_support = ~jnp.isfinite(log_density)
        # A NaN gradient far down a divergent path is overflow, not a fault of the model.
        nan_gradient = jnp.isnan(energy) & (-log_density - path.origin.energy < _WITHIN_REACH)
        info = Info(
            acceptance=acceptance,
            moved=moved,
            energy=draw.energy,
            num_steps=path.num_steps,
            diverging=is_broken(energy, path.origin.energy) & ~out_of_support & ~nan_gradient,
            out_of_support=out_of_support,
            hit_pole=log_density == np.inf,
            nan_gradient=nan_gradient & ~out_of_support,
            hit_max_steps=hit_max_steps,
        )
        return State(unravel(draw.position), draw.log_density, unravel(draw.gradient), info)

    def _value_and_grad(
        self, flat: jax.Array, unravel: Callable[[jax.Array], PyTree]
    ) -> tuple[jax.Array, jax.Array]:
        # A Target's density brings its gradient program along, already traced.
        function = getattr(self.logdensity, "value_and_grad", None)
        function = function or jax.value_and_grad(lambda x: evaluate(self.logdensity, x))
        value, gradient = function(unravel(flat))
        return value.astype(flat.dtype), ravel_pytree(gradient)[0]

    def _check_fits(self, dimension: int) -> None:
        if jnp.shape(self.metric.scale) not in ((), (dimension,)):
            raise ModelError(
                f"The metric has {jnp.size(self.metric.scale)} coordinates and the position has "
                f"{dimension}. Build the metric over the flattened position of one chain."
            )


def blank_info(dtype: np.dtype) -> Info:
    """The `info` of a state that no transition has led to."""
    zero, no = np.zeros((), dtype), np.False_
    return Info(zero, no, zero, np.int32(0), no, no, no, no, no)
