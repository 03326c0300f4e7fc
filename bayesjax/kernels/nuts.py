"""The No-U-Turn sampler, as one flat loop with one gradient a trip.

Points are numbered in the order they are reached, the origin being 0. Adding point n completes
one subtree for each trailing 1 in the binary form of n, so the tree is built like a binary
counter: `pending[level]` is the finished subtree that waits for its sibling. The path always
moves forward; to grow at the other end, the two ends swap and all momenta change sign.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from bayesjax.errors import ModelError
from bayesjax.kernels.accept import acceptance_probability, select
from bayesjax.kernels.arguments import hamiltonian_fields
from bayesjax.kernels.base import LogDensity, pytree_dataclass
from bayesjax.kernels.hamiltonian import Choice, Draw, Hamiltonian, Path, is_broken
from bayesjax.kernels.integrator import Point
from bayesjax.kernels.metrics import Metric
from bayesjax.streams import stream_seed, uniform_stream


class Span(NamedTuple):
    """The momenta of a subtree: at its two ends, and summed."""

    first: jax.Array
    last: jax.Array
    total: jax.Array


class Candidate(NamedTuple):
    """A draw from some points in proportion to their weights, and the log of their total weight."""

    draw: Draw
    log_weight: jax.Array


class Tree(NamedTuple):
    seed: jax.Array
    back: Point
    """The other end, facing away from the front."""
    pending: Span
    chosen: Candidate
    """From the doublings that are complete."""
    growing: Candidate
    """From the doubling under way."""
    moved: jax.Array
    total_acceptance: jax.Array
    stopped: jax.Array
    """The path turned or broke, as opposed to reaching the depth cap."""


def _turns(total: jax.Array, one_end: jax.Array, other_end: jax.Array) -> jax.Array:
    return (jnp.sum(total * one_end) <= 0) | (jnp.sum(total * other_end) <= 0)


def _join(left: Span, right: Span) -> tuple[Span, jax.Array]:
    """Two adjacent subtrees as one, and whether it holds a U-turn."""
    joined = Span(left.first, right.last, left.total + right.total)
    # Each half is also checked with one point of the other. Without that, a path that has come
    # full circle passes, and runs on to the depth cap.
    return joined, (
        _turns(joined.total, left.first, right.last)
        | _turns(left.total + right.first, left.first, right.first)
        | _turns(right.total + left.last, left.last, right.last)
    )


def _close_subtrees(
    pending: Span, momentum: jax.Array, index: jax.Array
) -> tuple[jax.Array, Span, jax.Array]:
    """Joins point `index` to the subtrees it completes, up to the first that turns.

    Returns the level reached, the subtree there, and whether it turns.
    """
    Carry = tuple[jax.Array, Span, jax.Array]

    def has_sibling(carry: Carry) -> jax.Array:
        level, _, turned = carry
        return ((index >> level) & 1 == 1) & ~turned

    def join_sibling(carry: Carry) -> Carry:
        level, span, _ = carry
        return level + 1, *_join(Span(*(rows[level] for rows in pending)), span)

    leaf = Span(momentum, momentum, momentum)
    return lax.while_loop(has_sibling, join_sibling, (jnp.int32(0), leaf, jnp.bool_(False)))


@pytree_dataclass
class NUTS(Hamiltonian):
    """Doubles the path until it turns, and draws from it in proportion to the density."""

    max_depth: int = dataclasses.field(metadata={"static": True})

    def open_rule(self, path: Path) -> Tree:
        # The momentum is symmetric, so the first doubling need not toss for its direction.
        momenta = jnp.tile(path.front.momentum, (self.max_depth + 1, 1))
        zero, no = jnp.zeros_like(path.energy), jnp.bool_(False)
        return Tree(
            seed=stream_seed(path.noise.uniforms[0], path.noise.uniforms[1]),
            back=path.front.reversed(),
            pending=Span(momenta, momenta, momenta),
            chosen=Candidate(path.origin, zero),
            growing=Candidate(path.origin, zero - np.inf),
            moved=no,
            total_acceptance=zero,
            stopped=no,
        )

    def apply_rule(self, path: Path) -> Path:
        tree, index = path.rule, path.num_steps
        for_leaf, for_doubling, for_direction = uniform_stream(
            tree.seed, 3 * index + np.arange(3), path.energy.dtype
        )
        level, span, turned = _close_subtrees(tree.pending, path.front.momentum, index)
        broken = is_broken(path.energy, path.origin.energy)
        # A turn below the top level, or a broken point, discards the whole doubling.
        doubled = (index + 1 == 1 << level) & ~broken
        stopped = turned | broken

        log_weight = path.origin.energy - path.energy
        total = jnp.logaddexp(tree.growing.log_weight, log_weight)
        takes_leaf = for_leaf < acceptance_probability(log_weight - total)
        growing = select(takes_leaf, Draw.at(path.front, path.energy), tree.growing.draw)
        # Favouring the newer half keeps the target and moves further (Betancourt 2017, A.3.2).
        jumps = doubled & (for_doubling < acceptance_probability(total - tree.chosen.log_weight))
        chosen = Candidate(
            select(jumps, growing, tree.chosen.draw),
            jnp.logaddexp(tree.chosen.log_weight, jnp.where(doubled, total, -np.inf)),
        )

        swaps = doubled & ~stopped & (for_direction < 0.5)
        span = select(swaps, Span(-span.last, -span.first, -span.total), span)
        tree = tree._replace(
            back=select(swaps, path.front, tree.back),
            pending=jax.tree.map(lambda rows, row: rows.at[level].set(row), tree.pending, span),
            chosen=chosen,
            growing=Candidate(growing, jnp.where(doubled, -np.inf, total)),
            moved=tree.moved | jumps,
            total_acceptance=tree.total_acceptance + acceptance_probability(log_weight),
            stopped=stopped,
        )
        return path._replace(
            front=select(swaps, path.rule.back, path.front),
            paused=stopped | (level == self.max_depth),
            rule=tree,
        )

    def choose(self, path: Path) -> Choice:
        tree = path.rule
        acceptance = tree.total_acceptance / path.num_steps.astype(path.energy.dtype)
        end = path.front.log_density, path.energy
        return Choice(tree.chosen.draw, tree.moved, acceptance, *end, hit_max_steps=~tree.stopped)


def nuts(
    logdensity: LogDensity,
    step_size: ArrayLike = 0.1,
    *,
    metric: Metric | None = None,
    max_depth: int = 10,
    split: bool = False,
) -> NUTS:
    """Multinomial NUTS (Hoffman and Gelman 2014; Betancourt 2017).

    Preserves `logdensity` and costs at most `2**max_depth - 1` gradients a draw. The other
    arguments are those of `hmc`.
    """
    if not (isinstance(max_depth, int) and 1 <= max_depth <= 20):
        raise ModelError(f"max_depth is {max_depth!r}; it must be a Python int from 1 to 20.")
    fields = hamiltonian_fields(logdensity, step_size, metric, split)
    return NUTS(**fields, max_depth=max_depth)
