"""Non-reversible parallel tempering (Syed, Bouchard-Côté, Deligiannidis and Doucet 2022).

The rungs run from the target to a wide Gaussian, which is drawn from exactly. Powers of the target
alone would not do: heavy tails make them improper, and no rung would ever forget its mode.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from bayesjax import streams
from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.accept import acceptance_probability
from bayesjax.kernels.arguments import per_coordinate
from bayesjax.kernels.base import (
    Kernel,
    Leg,
    LogDensity,
    State,
    as_arrays,
    as_pytree,
    evaluate,
    pytree_dataclass,
    static,
)
from bayesjax.kernels.gaussian import Gaussian
from bayesjax.kernels.metrics import Diagonal

_FIRST_WIDTH, _FIRST_WARMEST = 10.0, 1e-3


class Replicas(NamedTuple):
    """One point for each rung, from the target's to the reference's."""

    positions: Array
    """Flattened."""
    log_densities: Array
    """Of the target."""
    is_cooling: Array
    """It has been at the reference since it was last at the target."""
    parity: Array


class LadderInfo(NamedTuple):
    """What happened in one move of every rung and one round of swaps."""

    acceptance: Array
    """Of the move at the target."""
    moved: Array
    round_trips: Array
    """1 if a replica has just come all the way from the reference to the target."""
    swap_acceptance: Array
    """Between each rung and the next, whether or not it was their turn."""
    rungs: Any
    """The `info` of every rung that moves by the kernel, along a first axis."""


class LadderState(NamedTuple):
    """A `State` at the target, and the replicas behind it."""

    position: PyTree
    log_density: jax.Array
    gradient: None
    info: LadderInfo
    replicas: Replicas


class LadderNoise(NamedTuple):
    rungs: PyTree
    fresh: Array
    swaps: Array


class LadderLegs(NamedTuple):
    rungs: PyTree
    at_target: Leg
    swap_acceptance: Array


@pytree_dataclass
class Blend:
    """The density of one rung."""

    logdensity: LogDensity
    reference: Gaussian
    weight: Array

    def __call__(self, position: PyTree) -> jax.Array:
        return self.given(position, evaluate(self.logdensity, position))

    def given(self, position: PyTree, log_density: jax.Array) -> jax.Array:
        return self.weight * log_density + (1 - self.weight) * self.reference.log_kernel(position)


@pytree_dataclass
class Tempering(Kernel):
    kernel: Kernel
    """Without a density. If `is_tuned`, its leaves have a first axis over the rungs that move."""
    inverse_temperatures: Array
    """Falling from 1 to 0."""
    reference: Gaussian
    is_tuned: bool = static()
    keeps_reference: bool = static()
    """The reference is the user's, and warm-up leaves it alone."""

    def init(self, position: PyTree) -> LadderState:  # type: ignore[override]
        flat, unravel = ravel_pytree(as_arrays(position))
        self.reference.check_fits(flat.size)
        count, position = len(self.inverse_temperatures), unravel(flat)
        log_density = evaluate(self.logdensity, position)
        shapes = jax.eval_shape(lambda: self._on_rungs(lambda k: k.init(position).info, flat.dtype))
        zeros = np.zeros(count - 1, flat.dtype)
        info = LadderInfo(
            zeros[0], np.False_, np.int32(0), zeros, jax.tree.map(jnp.zeros_like, shapes)
        )
        replicas = Replicas(
            jnp.tile(flat, (count, 1)),
            jnp.full(count, log_density),
            np.zeros(count, bool),
            np.False_,
        )
        return LadderState(position, log_density, None, info, replicas)

    def noise(self, state: LadderState, key: jax.Array) -> LadderNoise:  # type: ignore[override]
        (count, dimension), dtype = state.replicas.positions.shape, state.log_density.dtype

        def of_rung(kernel: Kernel, rung: jax.Array) -> PyTree:
            return kernel.noise(State(*state[:4]), streams.fold(key, 2 + rung))

        return LadderNoise(
            self._on_rungs(of_rung, dtype, jnp.arange(count - 1)),
            streams.normal(key, 0, (dimension,), dtype),
            streams.uniform(key, 1, (count - 1,), dtype),
        )

    def step(self, state: LadderState, noise: LadderNoise) -> LadderState:  # type: ignore[override]
        return self.move(state, noise)[0]

    def move(  # type: ignore[override]
        self, state: LadderState, noise: LadderNoise
    ) -> tuple[LadderState, LadderLegs]:
        unravel, dtype, replicas = (
            ravel_pytree(state.position)[1],
            noise.fresh.dtype,
            state.replicas,
        )

        def explore(kernel: Any, flat: jax.Array, log_density: jax.Array, noise: PyTree) -> Any:
            start = kernel.resume(
                unravel(flat), kernel.logdensity.given(unravel(flat), log_density)
            )
            end, legs = kernel.move(start, noise)
            return ravel_pytree(end.position)[0], end.info, legs

        moved, infos, legs = self._on_rungs(
            explore, dtype, replicas.positions[:-1], replicas.log_densities[:-1], noise.rungs
        )
        fresh = self.reference.centre(dtype) + self.reference.colour(noise.fresh)
        positions = jnp.concat([moved, fresh[None]])
        # Undoing the blend would lose the target's density to rounding on the warm rungs.
        log_densities = jax.vmap(lambda flat: evaluate(self.logdensity, unravel(flat)))(positions)
        explored = replicas._replace(positions=positions, log_densities=log_densities)
        after, swap_acceptance, round_trips = self._swap(explored, noise.swaps)
        has_moved = jnp.any(after.positions[0] != replicas.positions[0])
        info = LadderInfo(infos.acceptance[0], has_moved, round_trips, swap_acceptance, infos)
        at_target = Leg(State(*state[:4]), State(unravel(moved[0]), log_densities[0], None, info))
        state = LadderState(unravel(after.positions[0]), after.log_densities[0], None, info, after)
        return state, LadderLegs(legs, at_target, swap_acceptance)

    def retarget(self, logdensity: LogDensity, state: Any) -> tuple["Tempering", Any]:
        kernel, unravel = self.replace(logdensity=as_pytree(logdensity)), ravel_pytree(state[0])[1]
        heights = jax.vmap(lambda x: evaluate(logdensity, unravel(x)))(state.replicas.positions)
        replicas = state.replicas._replace(log_densities=heights)
        return kernel, state._replace(log_density=heights[0], replicas=replicas)

    def require_nestable(self) -> None:
        raise ModelError(
            "Tempering keeps its replicas between steps, so it cannot go inside another "
            "combinator. Temper the outer kernel."
        )

    def _on_rungs(self, function: Any, dtype: Any, *arguments: Any) -> Any:
        """`function(kernel, *arguments)` for every rung but the reference's."""

        def on_rung(kernel: Kernel, weight: jax.Array, *arguments: Any) -> Any:
            blend = Blend(self.logdensity, self.reference, weight)
            return function(kernel.replace(logdensity=blend), *arguments)

        axes = (0 if self.is_tuned else None, 0, *[0] * len(arguments))
        weights = jnp.asarray(self.inverse_temperatures, dtype)[:-1]
        return jax.vmap(on_rung, axes)(self.kernel, weights, *arguments)

    def _swap(self, replicas: Replicas, uniforms: jax.Array) -> tuple[Replicas, Array, Array]:
        """Even pairs and odd pairs take turns, so that a replica keeps its direction."""
        gaps = -jnp.diff(jnp.asarray(self.inverse_temperatures, uniforms.dtype))
        excess = replicas.log_densities - jax.vmap(self.reference.log_kernel)(replicas.positions)
        acceptance = acceptance_probability(gaps * jnp.diff(excess))
        swaps = (uniforms < acceptance) & ((np.arange(gaps.size) % 2 == 1) == replicas.parity)
        takes_next, takes_previous = jnp.pad(swaps, (0, 1)), jnp.pad(swaps, (1, 0))

        def exchange(leaf: jax.Array) -> jax.Array:
            column = (slice(None), *[None] * (leaf.ndim - 1))
            leaf, previous = (
                jnp.where(takes_next[column], jnp.roll(leaf, -1, axis=0), leaf),
                jnp.roll(leaf, 1, axis=0),
            )
            return jnp.where(takes_previous[column], previous, leaf)

        rungs = np.arange(gaps.size + 1)
        is_cooling = exchange(replicas.is_cooling | (rungs == gaps.size))
        positions, log_densities = map(exchange, replicas[:2])
        after = Replicas(positions, log_densities, is_cooling & (rungs > 0), ~replicas.parity)
        return after, acceptance, is_cooling[0].astype(np.int32)


def tempering(
    kernel: Kernel,
    num_temperatures: int = 16,
    *,
    reference: tuple[Any, Any] | None = None,
) -> Tempering:
    """Parallel tempering of `kernel`, for a density with separate modes. It needs `bj.warmup`.

    Preserves the kernel's density, at one move and one more evaluation for each temperature.

    Args:
        kernel: Any kernel over floats. Warm-up tunes it for each temperature.
        num_temperatures: With the target and the reference. About 7 √dimension suits the default
            reference, and `info.swap_acceptance` should average near one half.
        reference: The mean and standard deviation of the Gaussian at the hot end, each a number
            or one for each coordinate. It must cover every mode. By default warm-up fits it.
    """
    if not isinstance(kernel, Kernel):
        raise ModelError(f"kernel is {kernel!r}; give one from bj.kernels, built on the density.")
    kernel.require_nestable()
    if kernel.is_discrete:
        raise ModelError("The kernel moves discrete values, and tempering needs continuous ones.")
    if not (reference is None or (isinstance(reference, tuple | list) and len(reference) == 2)):
        raise ModelError(f"reference is {reference!r}; give a pair of mean and standard deviation.")
    mean, width = reference or (0.0, _FIRST_WIDTH)
    count = whole_number("num_temperatures", num_temperatures, 2)
    return Tempering(
        kernel.logdensity,
        kernel.replace(logdensity=None),
        np.append(np.geomspace(1, _FIRST_WARMEST, count - 1), 0),
        Gaussian(
            per_coordinate("The reference's mean", mean, positive=False),
            Diagonal(per_coordinate("The reference's standard deviation", width)),
        ),
        is_tuned=False,
        keeps_reference=reference is not None,
    )
