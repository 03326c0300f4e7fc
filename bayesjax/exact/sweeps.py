"""The recursions of a hidden Markov model, on checked arrays.

Rescaled probabilities are fast, but a state whose probability underflows is lost, though later
observations may favour it. The fast pass therefore checks itself, and is redone in logs if need be.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.numerics.logs import log_sum, or_zero, safe_log
from bayesjax.numerics.small import times


class Chain(NamedTuple):
    initial: jax.Array
    transition: jax.Array
    log_emissions: jax.Array

    def log_weights(self) -> jax.Array:
        """The log emissions, with the first state's law folded in."""
        is_first = jnp.arange(len(self.log_emissions))[:, None] == 0
        return self.log_emissions + jnp.where(is_first, safe_log(self.initial), 0)


class Sweep(NamedTuple):
    log_steps: jax.Array
    """The log density of each observation given the earlier ones."""
    filtered: jax.Array
    smoothed: jax.Array
    log_first_future: jax.Array
    """By first state: the log density of the later observations, less their log steps."""
    transition_gradient: jax.Array


def scan_moves(
    step: Callable[..., Any], start: Any, moves: jax.Array, inputs: Any, reverse: bool = False
) -> Any:
    """Scans `step(carry, move, input)` over time, where `move` leads on from that time."""
    if moves.ndim == 2:
        return lax.scan(lambda carry, x: step(carry, moves, x), start, inputs, reverse=reverse)
    padded = jnp.concatenate([moves, jnp.ones((1, *moves.shape[1:]), moves.dtype)])
    return lax.scan(lambda carry, x: step(carry, *x), start, (padded, inputs), reverse=reverse)


def sweep(chain: Chain) -> Sweep:
    fast = _rescaled_forward(chain)
    return lax.cond(fast.is_exact, lambda: _rescaled_sweep(chain, fast), lambda: _log_sweep(chain))


def forward(chain: Chain, keep: Callable[[jax.Array, jax.Array], Any]) -> Any:
    """`keep(log_steps, log_filtered)`. What it leaves out is never computed."""
    fast = _rescaled_forward(chain)
    kept = keep(fast.log_steps, safe_log(fast.filtered))
    return lax.cond(fast.is_exact, lambda: kept, lambda: keep(*_log_forward(chain)))


@jax.custom_jvp
def log_likelihood(chain: Chain) -> jax.Array:
    return forward(chain, lambda log_steps, _: log_steps.sum())


@log_likelihood.defjvp
def _log_likelihood_jvp(primals: tuple[Chain], tangents: tuple[Chain]) -> Any:
    """The backward pass is the gradient, and holds where a probability is 0 too."""
    (chain,), (change,) = primals, tangents
    result = sweep(chain)
    log_first = chain.log_emissions[0] + result.log_first_future - or_zero(result.log_steps[0])
    gradient = Chain(_capped_exp(log_first, 1), result.transition_gradient, result.smoothed)
    slope = sum((part * step).sum() for part, step in zip(gradient, change, strict=True))
    return result.log_steps.sum(), jnp.asarray(slope)


class _Rescaled(NamedTuple):
    log_steps: jax.Array
    filtered: jax.Array
    likelihoods: jax.Array
    is_exact: jax.Array


def _least_safe(dtype: Any) -> float:
    return float((jnp.finfo(dtype).tiny / jnp.finfo(dtype).eps) ** 0.25)


def _rescaled_forward(chain: Chain) -> _Rescaled:
    """Exact while each move, prediction and total is 0 or above `least`.

    Weights are raised to least² × eps. That moves a prediction by one rounding error at most, and
    leaves no product that can underflow, so a 0 is a true one.
    """
    log_weights = chain.log_weights()
    least = _least_safe(log_weights.dtype)
    shifts = lax.stop_gradient(or_zero(log_weights.max(1)))
    floor = least**2 * jnp.finfo(log_weights.dtype).eps
    weights = jnp.maximum(jnp.exp(log_weights - shifts[:, None]), floor * (log_weights > -jnp.inf))

    def step(carry: Any, move: jax.Array, weight: jax.Array) -> Any:
        predicted, lowest = carry
        joint = predicted * weight
        total = jnp.maximum(joint.sum(), least)
        lowest = jnp.minimum(lowest, jnp.where(predicted == 0, 1, lax.stop_gradient(predicted)))
        return (times(joint, move) / total, lowest), (total, joint / total)

    ones = jnp.ones_like(weights[0])
    (_, lowest), (totals, filtered) = scan_moves(step, (ones, ones), chain.transition, weights)
    has_safe_moves = jnp.all((chain.transition == 0) | (chain.transition > least))
    is_exact = has_safe_moves & (jnp.minimum(lowest.min(), totals.min()) > least)
    return _Rescaled(jnp.log(totals) + shifts, filtered, weights / totals[:, None], is_exact)


def _rescaled_sweep(chain: Chain, fast: _Rescaled) -> Sweep:
    log_steps, filtered, likelihoods, _ = fast
    # Only a state that cannot be reached has a future this large.
    cap = 2 / _least_safe(filtered.dtype)

    def step(future: jax.Array, move: jax.Array, likelihood: jax.Array) -> Any:
        return jnp.minimum(times(move, likelihood * future), cap), future

    first, later = _scan_back(step, jnp.ones_like(filtered[0]), chain.transition, likelihoods)
    futures = jnp.concatenate([first[None], later])
    pairs = "ti,tj->ij" if chain.transition.ndim == 2 else "ti,tj->tij"
    gradient = jnp.einsum(pairs, filtered[:-1], likelihoods[1:] * later, precision="highest")
    return Sweep(log_steps, filtered, filtered * futures, safe_log(first), gradient)


def _log_forward(chain: Chain) -> tuple[jax.Array, jax.Array]:
    def step(predicted: jax.Array, log_move: jax.Array, log_weight: jax.Array) -> Any:
        joint = predicted + log_weight
        total = log_sum(joint)
        filtered = joint - or_zero(total)
        return log_sum(filtered[:, None] + log_move, 0), (total, filtered)

    start = jnp.zeros_like(chain.initial)
    return scan_moves(step, start, safe_log(chain.transition), chain.log_weights())[1]


def _log_sweep(chain: Chain) -> Sweep:
    log_steps, log_filtered = _log_forward(chain)
    log_likelihoods = chain.log_emissions - or_zero(log_steps)[:, None]
    log_moves = safe_log(chain.transition)

    def step(future: jax.Array, log_move: jax.Array, log_likelihood: jax.Array) -> Any:
        return log_sum(log_move + (log_likelihood + future)), future

    first, later = _scan_back(step, jnp.zeros_like(chain.initial), log_moves, log_likelihoods)
    smoothed = jnp.exp(log_filtered + jnp.concatenate([first[None], later]))
    ends = log_filtered[:-1], log_likelihoods[1:] + later

    def pair(before: jax.Array, after: jax.Array) -> jax.Array:
        return _capped_exp(before[..., None] + after[..., None, :], len(log_steps))

    if log_moves.ndim == 3:
        gradient = pair(*ends)
    else:
        start = jnp.zeros_like(log_moves)
        gradient, _ = lax.scan(lambda total, x: (total + pair(*x), None), start, ends)
    return Sweep(log_steps, jnp.exp(log_filtered), smoothed, first, gradient)


def _scan_back(step: Callable[..., Any], start: Any, moves: jax.Array, inputs: jax.Array) -> Any:
    """Scans from the last time to the second, with the move that leads to each."""
    if moves.ndim == 2:
        return scan_moves(step, start, moves, inputs[1:], reverse=True)
    return lax.scan(lambda carry, x: step(carry, *x), start, (moves, inputs[1:]), reverse=True)


def _capped_exp(log_x: jax.Array, num_terms: int) -> jax.Array:
    """The slope at a probability of 0 can overflow, and the chain rule would make that NaN."""
    cap = float(np.log(jnp.finfo(log_x.dtype).max / (16 * num_terms)))
    return jnp.exp(jnp.minimum(log_x, cap))
