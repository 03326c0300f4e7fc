"""Metropolis-Hastings: propose, evaluate the proposal, accept or stay."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesjax import streams
from bayesjax.arguments import as_key, in_range
from bayesjax.arrays import Array, PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.accept import acceptance_probability, select
from bayesjax.kernels.arguments import function
from bayesjax.kernels.base import Kernel, State, as_arrays, evaluate, pytree_dataclass, static


class MoveInfo(NamedTuple):
    """What happened in one transition of a kernel that uses no gradient."""

    acceptance: Array
    moved: Array
    num_steps: Array
    """Densities evaluated."""
    out_of_support: Array
    """A proposal had a log density that is not finite, and was rejected."""
    hit_pole: Array
    """That log density was +inf."""

    @classmethod
    def blank(cls, dtype: Any) -> "MoveInfo":
        return cls(np.zeros((), dtype), np.False_, np.int32(0), np.False_, np.False_)


class Trial(NamedTuple):
    """The randomness of one proposal and its accept step."""

    proposal: PyTree
    uniform: Array
    key: Array
    """For a density that takes one, and otherwise None."""


@pytree_dataclass
class Metropolis(Kernel):
    """A kernel that evaluates proposals only, and never the state that it is in.

    It is therefore exact when `logdensity(position, key)` is the log of an unbiased estimate
    (Andrieu and Roberts 2009).
    """

    takes_key: bool = static()

    def prepare(self, position: PyTree) -> PyTree:
        """`position` as the kernel holds it, if the kernel can move it."""
        return as_arrays(position, keep_integers=True)

    def init(self, position: PyTree, key: int | jax.Array = 0) -> State:
        """The state of one chain. `key` is for a density that takes one."""
        position = self.prepare(position)
        keys = [as_key(key)] if self.takes_key else []
        return self.resume(position, evaluate(self.logdensity, position, *keys))

    def resume(self, position: PyTree, log_density: jax.Array) -> State:
        return State(self.prepare(position), log_density, None, MoveInfo.blank(log_density.dtype))

    def trial(self, state: State, key: jax.Array, proposal: PyTree) -> Trial:
        """Adds the rest of a trial to the `proposal`'s noise, which is stream 0 of `key`."""
        uniform = streams.uniform(key, 1, (), state.log_density.dtype)
        return Trial(proposal, uniform, streams.fold(key, 2) if self.takes_key else None)

    def judge(self, state: State, position: PyTree, trial: Trial, hastings: Array = 0) -> State:
        """Moves to `position` or stays. `hastings` is log q(back) - log q(forth)."""
        keys = [trial.key] if self.takes_key else []
        log_density = evaluate(self.logdensity, position, *keys)
        acceptance = acceptance_probability(log_density - state.log_density + hastings)
        # An estimate of zero can only be a start, which any valid proposal may leave.
        is_valid = jnp.isfinite(log_density)
        if self.takes_key:
            acceptance = jnp.where(is_valid & (state.log_density == -np.inf), 1, acceptance)
        moved = trial.uniform < acceptance
        info = MoveInfo(acceptance, moved, np.int32(1), ~is_valid, log_density == np.inf)
        return State(*select(moved, (position, log_density), state[:2]), None, info)

    def require_nestable(self) -> None:
        if self.takes_key:
            raise ModelError(
                "A kernel with takes_key=True cannot be given another density, as Gibbs and "
                "tempering do: evaluating its state again would discard the stored estimate."
            )


@pytree_dataclass
class MetropolisHastings(Metropolis):
    """Proposes with the user's function."""

    propose: Callable[..., PyTree]
    log_proposal: Callable[..., jax.Array] | None
    scale: Array

    def noise(self, state: State, key: jax.Array) -> Trial:
        return self.trial(state, key, streams.fold(key, 0))

    def step(self, state: State, noise: Trial) -> State:
        here, dtype = state.position, state.log_density.dtype
        scale = [] if self.scale is None else [jnp.asarray(self.scale, dtype)]
        there = conform("propose", self.propose(noise.proposal, here, *scale), here)
        if self.log_proposal is None:
            return self.judge(state, there, noise)
        back, forth = (
            jnp.sum(self.log_proposal(*pair, *scale)) for pair in ((here, there), (there, here))
        )
        return self.judge(state, there, noise, (back - forth).astype(dtype))


def conform(source: str, value: PyTree, like: PyTree) -> PyTree:
    """What the user's function `source` returned, in the types of `like`."""
    found, wanted = (jax.tree.map(jnp.shape, tree) for tree in (value, like))
    if found != wanted:
        raise ModelError(f"{source} returned the shapes {found}, where {wanted} are needed.")

    def convert(new: Any, old: jax.Array) -> jax.Array:
        is_float = jnp.issubdtype(jnp.result_type(new), jnp.floating)
        if is_float and not jnp.issubdtype(old.dtype, jnp.floating):
            raise ModelError(
                f"{source} returned floats for a value that started as {old.dtype}. Start it as "
                "a float, such as 0.0, or return integers."
            )
        return jnp.asarray(new, old.dtype)

    return jax.tree.map(convert, value, like)


def metropolis_hastings(
    logdensity: Callable[..., jax.Array],
    propose: Callable[..., PyTree],
    log_proposal: Callable[..., jax.Array] | None = None,
    *,
    scale: Any = None,
    takes_key: bool = False,
) -> MetropolisHastings:
    """Metropolis-Hastings (Hastings 1970). Preserves `logdensity`, at one evaluation a draw.

    Args:
        logdensity: A function of any pytree, whose leaves may be integers.
        propose: `propose(key, position)` returns a new position.
        log_proposal: `log_proposal(new, old)` is the log density of proposing `new` from `old`,
            or terms that sum to it. Leave it out only if the proposal is symmetric.
        scale: If given, it is a last argument of both functions, and warm-up tunes it.
        takes_key: The density is `logdensity(position, key)`, the log of an unbiased estimate.
    """
    return MetropolisHastings(
        function("logdensity", logdensity),
        bool(takes_key),
        function("propose", propose, "a key and the position"),
        None if log_proposal is None else function("log_proposal", log_proposal, "two positions"),
        None if scale is None else in_range("scale", scale, 1e-300, 1e300, "positive and finite"),
    )


def _ignoring_position(function: Callable[[Any], Any], argument: Any, _: PyTree) -> Any:
    return function(argument)


def independence(
    logdensity: Callable[..., jax.Array],
    proposal: Any,
    log_proposal: Callable[[PyTree], jax.Array] | None = None,
    *,
    takes_key: bool = False,
) -> MetropolisHastings:
    """Independence Metropolis (Tierney 1994): every proposal comes from one distribution.

    It mixes well only if the proposal's tails are at least as heavy as the target's.

    Args:
        logdensity: As for `metropolis_hastings`, and so is `takes_key`.
        proposal: A distribution with `sample(key)` and `log_prob(position)`, or a function
            `proposal(key)` that returns a position.
        log_proposal: With a function, the log density of what it draws.
    """
    if log_proposal is None and hasattr(proposal, "sample") and hasattr(proposal, "log_prob"):
        proposal, log_proposal = proposal.sample, proposal.log_prob
    return metropolis_hastings(
        logdensity,
        Partial(_ignoring_position, function("proposal", proposal, "a key, or a distribution")),
        Partial(_ignoring_position, function("log_proposal", log_proposal)),
        takes_key=takes_key,
    )
