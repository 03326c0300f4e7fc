"""The pure warm-up of any kernel that has a `Tuning`: equal windows, with a refit after each."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.adaptation.scheme import Gain, Options, Tuning, for_chains, tuning_for
from bayesjax.arrays import Array, PyTree
from bayesjax.kernels.base import Kernel, count_coordinates

_MIN_WINDOW, _USUAL_WINDOWS = 15, 20
_MAX_RECORDED = 2**24


def adapt(
    kernel: Kernel, tuning: Tuning, state: Any, noise: PyTree, rate: Array
) -> tuple[Tuning, Any, PyTree]:
    """One transition of one chain under `tuning`, and what a refit needs to know of it."""
    state, legs = tuning.apply(kernel).move(state, noise)
    return tuning.update(state.info, rate), state, tuning.observe(legs)


def tune_in_windows(
    kernel: Kernel, states: Any, key: jax.Array, num_steps: int, options: Options
) -> tuple[Kernel, Any]:
    """Half the windows search and the rest settle. The last tenth only tunes step sizes."""
    chains, dtype = len(states.log_density), states.log_density.dtype
    longest = max(_MIN_WINDOW, _MAX_RECORDED // count_coordinates(states))
    length = min(max(num_steps // _USUAL_WINDOWS, _MIN_WINDOW), longest, num_steps)
    count = num_steps // length
    position = jax.tree.map(lambda leaf: leaf[0], states.position)
    tunings = for_chains(jax.tree.map(jnp.asarray, tuning_for(kernel, position, options)), chains)

    def window(tuning: Tuning, state: Any, key: jax.Array, gain: Gain) -> Any:
        def transition(carry: Any, step: Array) -> Any:
            tuning, state = carry
            noise = kernel.noise(state, streams.fold(key, step))
            tuning, state, row = adapt(kernel, tuning, state, noise, gain.at(step).astype(dtype))
            return (tuning, state), row

        return lax.scan(transition, (tuning, state), np.arange(length, dtype=np.int32))

    def next_window(carry: Any, inputs: Any) -> Any:
        (tunings, states), (keys, is_settling, refits) = carry, inputs
        run_chains = jax.vmap(window, (0, 0, 0, None))
        (tunings, states), rows = run_chains(tunings, states, keys, Gain.of(is_settling))
        with jax.default_matmul_precision("highest"):
            tunings = lax.cond(refits, lambda: tunings.refit(rows, is_settling), lambda: tunings)
        return (tunings, states), None

    order = np.arange(count)
    inputs = jax.random.split(key, (count, chains)), order >= count / 2, order < 0.9 * count - 1
    tunings, states = lax.scan(next_window, (tunings, states), inputs)[0]
    return tunings.pooled().apply(kernel), jax.vmap(kernel.refresh)(states)
