"""Hidden Markov models: the likelihood, state probabilities, the best path and random paths.

Every function takes `initial`, the law of the first state; `transition`, whose row i is the law of
the state after i (one matrix, or one a move); and `log_emissions[t, k]`, the log density of
observation t in state k. Time is O(steps × states²) and memory O(steps × states).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arguments import as_key, whole_number
from bayesjax.arrays import Array, is_traced
from bayesjax.errors import ModelError
from bayesjax.exact.sweeps import Chain, forward, log_likelihood, scan_moves, sweep
from bayesjax.numerics.calls import evaluate, with_sizes
from bayesjax.numerics.inputs import as_law, as_log_weights, require_room, require_shape
from bayesjax.numerics.logs import or_zero, pick, safe_log


class StateProbabilities(NamedTuple):
    log_likelihood: Array
    filtered: Array
    """(time, state): the law of each state given the observations up to it."""
    smoothed: Array
    """(time, state): the same, given all the observations."""
    transition_counts: Array
    """The expected number of moves from i to j, in the shape of `transition`."""


class BestPath(NamedTuple):
    path: Array
    log_probability: Array
    """Of the path and the observations together."""


def hmm_log_likelihood(initial: Any, transition: Any, log_emissions: Any) -> Array:
    """The log density of the observations, with the states summed out. Twice differentiable."""
    return evaluate(log_likelihood, _checked(initial, transition, log_emissions))


def forward_backward(initial: Any, transition: Any, log_emissions: Any) -> StateProbabilities:
    """The filtered and smoothed laws of the states, and the expected counts of moves."""
    chain = _checked(initial, transition, log_emissions)
    result = evaluate(_state_probabilities, chain)
    _require_possible(chain, result.log_likelihood)
    return result


def viterbi(initial: Any, transition: Any, log_emissions: Any) -> BestPath:
    """The likeliest whole path, which need not pass through each time's likeliest state."""
    chain = _checked(initial, transition, log_emissions)
    result = evaluate(_best_path, chain)
    _require_possible(chain, result.log_probability)
    return result


def hmm_paths(
    initial: Any, transition: Any, log_emissions: Any, *, key: Any = 0, num_draws: int | None = None
) -> Array:
    """Exact draws of the path given the observations: (draw, time), or (time,) for one."""
    chain = _checked(initial, transition, log_emissions)
    count = 1 if num_draws is None else whole_number("num_draws", num_draws, 1)
    require_room("The paths", count * len(chain.log_emissions), "Lower num_draws")
    paths, total = evaluate(with_sizes(_random_paths, count), chain, as_key(key))
    _require_possible(chain, total)
    return paths[0] if num_draws is None else paths


def _checked(initial: Any, transition: Any, log_emissions: Any) -> Chain:
    initial = as_law("initial", initial)
    states = initial.shape[-1]
    require_shape("initial", initial, [(states,)], "one probability a state; vmap over a batch")
    log_emissions = as_log_weights("log_emissions", log_emissions)
    if log_emissions.shape[1:] != (states,) or not len(log_emissions):
        raise ModelError(
            f"log_emissions has shape {log_emissions.shape}; it must have (time, {states}), with "
            "at least one time. For a table of symbols, pass log(table).T[symbols]."
        )
    transition = as_law("transition", transition)
    shapes = [(states, states), (len(log_emissions) - 1, states, states)]
    require_shape("transition", transition, shapes, "one matrix, or one a move")
    return Chain(initial, transition, log_emissions)


def _require_possible(chain: Chain, total: Array) -> None:
    if not is_traced(total) and total == -np.inf:
        time = np.argmax(evaluate(_log_steps, chain) == -np.inf)
        raise ModelError(
            f"Observation {time} has probability 0 in every state that can be reached by then. "
            f"Check log_emissions[{time}] and the zeros of initial and transition."
        )


def _log_steps(chain: Chain) -> jax.Array:
    return forward(chain, lambda log_steps, _: log_steps)


def _state_probabilities(chain: Chain) -> StateProbabilities:
    result = sweep(chain)
    counts = result.transition_gradient * chain.transition
    return StateProbabilities(result.log_steps.sum(), result.filtered, result.smoothed, counts)


def _best_path(chain: Chain) -> BestPath:
    log_moves = safe_log(chain.transition)

    def climb(reached: jax.Array, log_move: jax.Array, log_weight: jax.Array) -> Any:
        scores = reached + log_weight
        top = scores.max()
        scores -= or_zero(top)
        return (scores[:, None] + log_move).max(0), (top, scores)

    def retrace(following: jax.Array, log_move: jax.Array, scores: jax.Array) -> Any:
        state = jnp.argmax(scores + jnp.where(following < 0, 0, log_move[:, following]))
        return state, state

    start = jnp.zeros_like(chain.initial)
    _, (tops, scores) = scan_moves(climb, start, log_moves, chain.log_weights())
    _, path = scan_moves(retrace, jnp.asarray(-1, int), log_moves, scores, reverse=True)
    return BestPath(path, tops.sum())


def _random_paths(num_draws: int, chain: Chain, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    total, log_filtered = forward(chain, lambda log_steps, laws: (log_steps.sum(), laws))
    uniforms = jax.random.uniform(key, (len(log_filtered), num_draws), log_filtered.dtype)

    def retrace(following: jax.Array, log_move: jax.Array, inputs: Any) -> Any:
        log_law, uniform = inputs
        scores = log_law + jnp.where(following[:, None] < 0, 0, log_move.T[following])
        states = pick(jnp.exp(scores - scores.max(1, keepdims=True)), uniform)
        return states, states

    start, log_moves = jnp.full(num_draws, -1, int), safe_log(chain.transition)
    _, paths = scan_moves(retrace, start, log_moves, (log_filtered, uniforms), reverse=True)
    return paths.T, total
