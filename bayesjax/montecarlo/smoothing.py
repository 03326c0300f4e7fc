"""Smoothing by backward sampling (Godsill, Doucet and West 2004).

Each path steps back to its ancestor, then tries a few other particles by Metropolis-Hastings
(Bunch and Godsill 2013). That leaves the exact backward law invariant, at a cost that grows as
paths plus particles rather than as their product.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, PyTree
from bayesjax.diagnostics.judged import JudgedLazily, warn_if_untrusted
from bayesjax.diagnostics.problems import Problem
from bayesjax.kernels.accept import acceptance_probability, select
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.models.staging import Sizes
from bayesjax.montecarlo import filtering, inputs, laws
from bayesjax.montecarlo.filtering import Filtered, History, Plan, take
from bayesjax.montecarlo.quantiles import Table
from bayesjax.montecarlo.state_space import Dynamics, prepare

_TRIES = 3
_MIN_DISTINCT = 10


@pytree_dataclass
class Smoothed(JudgedLazily):
    """Draws of the whole hidden path, given every observation.

    Attributes:
        paths: Leaves are (path, step, ...).
        num_distinct: How many different particles the paths pass through at each step.
        filtered: The forward pass, without its history.
    """

    paths: PyTree
    num_distinct: Array
    filtered: Filtered

    def _problems(self) -> Iterator[Problem]:
        yield from self.filtered._problems()
        fewest = np.min(self.num_distinct)
        if fewest < min(_MIN_DISTINCT, np.min(self.num_distinct[..., -1]) / 4):
            yield Problem(
                f"At one step the paths pass through only {fewest} particles, because the "
                "transition is narrow beside the filter's spread. Raise num_particles."
            )

    def __repr__(self) -> str:
        return f"Smoothed paths. {self.filtered!r}"


def particle_smoother(
    model: Any,
    observations: Any,
    *,
    params: Mapping[str, Any] | None = None,
    key: Any = 0,
    num_particles: int = 1000,
    num_paths: int = 1000,
    resampling: str = "systematic",
    resample_below: float = 0.5,
) -> Smoothed:
    """`num_paths` draws of the hidden path. The other arguments are those of `particle_filter`.

    The transition must have a density. Memory grows as steps times particles.
    """
    plan = filtering.make_plan(num_particles, resampling, resample_below, True)
    sizes = Sizes((whole_number("num_paths", num_paths, 1),))
    series, words = filtering.as_series(observations), inputs.key_argument(key)
    stage = filtering.open_stage(model, params, series, words)
    dynamics = prepare(stage, model, params, series[0])
    numbers = num_paths * len(series) * laws.count_numbers(dynamics.example)
    inputs.require_memory(f"{num_paths:,} paths", numbers, "Lower num_paths")
    result = stage.run(_smooth, dynamics, plan, sizes, series, words)
    filtering.require_explained(stage, result.filtered, series)
    return warn_if_untrusted(result)


def _smooth(
    dynamics: Dynamics, plan: Plan, sizes: Sizes, series: jax.Array, words: jax.Array
) -> Smoothed:
    forward_key, backward_key = (streams.fold(inputs.unwrap_key(words), i) for i in range(2))
    filtered = filtering.run_filter(dynamics, plan, series, forward_key, {})
    history: Any = filtered.history

    def step_back(carry: Any, t: jax.Array) -> tuple[Any, Any]:
        now = jax.tree.map(lambda leaf: leaf[t], history)
        chosen = _choose(dynamics, now, carry[0], carry[1], t, streams.fold(backward_key, t))
        return _follow(now, chosen)

    last = jax.tree.map(lambda leaf: leaf[-1], history)
    probs = streams.uniform(backward_key, len(series), tuple(sizes), last.log_weights.dtype)
    carry, end = _follow(last, Table.of(jnp.exp(last.log_weights)).invert(probs))
    earlier = lax.scan(step_back, carry, jnp.arange(len(series) - 1), reverse=True)[1]
    states, distinct = jax.tree.map(lambda x, y: jnp.concatenate([x, y[None]]), earlier, end)
    paths = jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), states)
    return Smoothed(paths, distinct, replace(filtered, history=None))


def _follow(now: History, chosen: jax.Array) -> tuple[Any, Any]:
    """What the step before needs of the `chosen` particles, and what is recorded of them."""
    states = jax.tree.map(lambda leaf: take(leaf, chosen), now.particles)
    distinct = jnp.zeros(len(now.ancestors), bool).at[chosen].set(True).sum()
    return (states, take(now.ancestors, chosen)), (states, distinct)


def _choose(
    dynamics: Dynamics, now: History, later: PyTree, chosen: jax.Array, t: Array, key: jax.Array
) -> jax.Array:
    def log_links(indices: jax.Array) -> jax.Array:
        states = jax.tree.map(lambda leaf: take(leaf, indices), now.particles)
        return jax.vmap(dynamics.log_transition, (0, 0, None))(states, later, t + 1)

    def attempt(held: Any, trial: Any) -> tuple[Any, None]:
        others, uniforms = trial
        links = log_links(others)
        return select(
            uniforms < acceptance_probability(links - held[1]), (others, links), held
        ), None

    probs, uniforms = streams.uniform(key, 0, (2, _TRIES, len(chosen)), now.log_weights.dtype)
    others = Table.of(jnp.exp(now.log_weights)).invert(probs)
    return lax.scan(attempt, (chosen, log_links(chosen)), (others, uniforms))[0][0]
