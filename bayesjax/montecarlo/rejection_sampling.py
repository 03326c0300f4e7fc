"""Rejection sampling: exact, independent draws from under an envelope."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.arguments import in_range, whole_number
from bayesjax.arrays import Array, PyTree
from bayesjax.diagnostics.judged import JudgedLazily
from bayesjax.diagnostics.problems import Problem
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.models.staging import Sizes, Stage, batch_size
from bayesjax.montecarlo import laws
from bayesjax.montecarlo.inputs import key_argument, require_memory, unwrap_key
from bayesjax.montecarlo.proposals import FromLaw, Proposals, no_density_error, propose
from bayesjax.montecarlo.resampling import running_sum

MAX_PROPOSALS = 10**8
_MIN_BATCH = 1024
# Proposals are also stretched by these factors, to try the envelope where they seldom fall.
_STRETCHES = (1.5, 2.0, 3.0, 5.0)
_NUM_PROBES = 512


@pytree_dataclass
class RejectionSample(JudgedLazily):
    """Draws along a leading axis, and what they cost.

    Attributes:
        num_accepted: It includes the surplus of the last batch.
        log_evidence: The log of the target's total mass: the bound times the mean chance to stay.
        log_bound: As given.
        highest_log_ratio: The least that `log_bound` may be, as far as this run can tell.
    """

    draws: PyTree
    num_accepted: Array
    num_proposals: Array
    log_evidence: Array
    log_bound: Array
    highest_log_ratio: Array
    is_complete: Array
    is_bounded: Array

    @property
    def acceptance_rate(self) -> Array:
        return self.num_accepted / self.num_proposals

    @property
    def log_evidence_se(self) -> Array:
        """At most this: the error if each chance to stay were 0 or 1."""
        return ((1 - self.acceptance_rate) / self.num_accepted) ** 0.5

    def _problems(self) -> Iterator[Problem]:
        if not np.all(self.is_bounded):
            yield Problem(
                f"The envelope is broken: log_bound is {np.min(self.log_bound):.6g}, but the log "
                f"of target over proposal reaches {np.max(self.highest_log_ratio):.6g}. Raise "
                "log_bound. If the proposal's tails are lighter than the target's, no bound "
                "holds: widen the proposal."
            )
        elif not np.all(self.is_complete):
            yield Problem(
                f"The acceptance rate is hopeless: {np.min(self.num_accepted):,.0f} of "
                f"{np.max(self.num_proposals):,.0f} proposals were kept, and the highest log "
                f"ratio seen is {np.max(self.highest_log_ratio):.6g} against a log_bound of "
                f"{np.max(self.log_bound):.6g}. Tighten the bound, bring the proposal nearer to "
                "the target, raise max_proposals, or use bj.smc or bj.sample."
            )

    def __repr__(self) -> str:
        return f"RejectionSample: acceptance rate {self.acceptance_rate}"


def rejection(
    logdensity: Any,
    proposal: Any,
    log_bound: Any,
    *,
    num_draws: int = 1000,
    data: Any = None,
    key: Any = 0,
    max_proposals: float = MAX_PROPOSALS,
) -> RejectionSample:
    """Exactly `num_draws` independent draws of `logdensity`, within the proposal's support.

    Args:
        logdensity: A function of one draw, a distribution or a `Model`. It needs no normalising.
        proposal: A distribution, or a dict of independent ones.
        log_bound: log M, where the target is at most M times the proposal's density everywhere.
        max_proposals: The run stops as soon as its rate shows that this many will not do.

    Raises:
        ModelError: If the envelope is broken or the rate hopeless. Under `jit` or `vmap`, float
            draws are NaN instead, and the result has not converged.
    """
    laws.checked_law("proposal", proposal)
    return _sample(logdensity, proposal, False, log_bound, num_draws, data, key, max_proposals)


def rejection_from_prior(
    model: Any,
    prior: Any = None,
    *,
    log_bound: Any,
    num_draws: int = 1000,
    data: Any = None,
    key: Any = 0,
    max_proposals: float = MAX_PROPOSALS,
) -> RejectionSample:
    """Exact posterior draws: draws of the prior, each kept in proportion to its likelihood.

    `model` is a `Model`, or a log likelihood that comes with a `prior`. `log_bound` is at least
    the maximum of the log likelihood. The rest is as for `rejection`.
    """
    return _sample(model, prior, True, log_bound, num_draws, data, key, max_proposals)


def _sample(
    source: Any, law: Any, is_prior: bool, bound: Any, count: int, data: Any, key: Any, limit: Any
) -> RejectionSample:
    bound = in_range("log_bound", bound, -1e300, 1e300, "a finite number")
    limit = in_range("max_proposals", limit, 1, 1e12, "a number from 1 to 1e12")
    count, words = whole_number("num_draws", count, 1), key_argument(key)
    stage = Stage(data, words, law, source, bound, limit)
    proposals = propose(stage, source, law, data, is_prior=is_prior)
    sizes = Sizes((count, batch_size(proposals, max(count, _MIN_BATCH))))
    result = stage.run(_reject, proposals, sizes, bound, limit, words)
    if not stage.is_traced and not result.converged:
        if result.highest_log_ratio == -np.inf:
            raise no_density_error(stage, int(result.num_proposals))
        raise ModelError(result.problems[0])
    return result


class _Progress(NamedTuple):
    draws: PyTree
    accepted: jax.Array
    batches: jax.Array
    chances: jax.Array
    highest: jax.Array


def _reject(
    proposals: Proposals, sizes: Sizes, bound: Array, limit: Array, words: jax.Array
) -> RejectionSample:
    count, batch = sizes
    key, zero = unwrap_key(words), jnp.zeros(())
    ceiling = bound + 1000 * np.finfo(zero.dtype).eps * (1 + abs(bound))

    def goes_on(progress: _Progress) -> jax.Array:
        tried = progress.batches * (zero + batch)
        # A rate that the count so far would fall short of with a chance under 1e-6.
        hoped = progress.accepted + 14 + 5 * jnp.sqrt(zero + progress.accepted)
        has_hope = (tried < limit) & (hoped * limit >= count * tried)
        return (progress.accepted < count) & has_hope & (progress.highest <= ceiling)

    def add_batch(progress: _Progress) -> _Progress:
        batch_key = streams.fold(key, progress.batches + 1)
        draws, log_ratios = proposals.draw(streams.fold(batch_key, 0), batch)
        log_ratios = jnp.where(jnp.isnan(log_ratios), -np.inf, log_ratios)
        chances = jnp.exp(log_ratios - bound)
        is_kept = streams.uniform(batch_key, 1, (batch,), chances.dtype) < chances
        ranks = progress.accepted + running_sum(is_kept.astype(np.int32))
        slots = jnp.where(is_kept, ranks - 1, count)
        kept = jax.tree.map(lambda x, new: x.at[slots].set(new, mode="drop"), progress.draws, draws)
        highest = jnp.maximum(progress.highest, jnp.max(log_ratios))
        total = progress.chances + jnp.sum(chances)
        return _Progress(kept, ranks[-1], progress.batches + 1, total, highest)

    shapes = jax.eval_shape(lambda: proposals.draw(key, 1)[0])
    require_memory(f"{count:,} draws", count * laws.count_numbers(shapes), "Lower num_draws")
    empty = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), shapes)
    highest = _probe_tails(proposals, streams.fold(key, 0), min(batch, _NUM_PROBES))
    start = _Progress(empty, jnp.int32(0), jnp.int32(0), zero, highest)
    end = lax.while_loop(goes_on, add_batch, start)
    is_complete, is_bounded = end.accepted >= count, end.highest <= ceiling
    draws = jax.tree.map(lambda x: _or_invalid(is_complete & is_bounded, x), end.draws)
    tried = end.batches * jnp.asarray(batch, int)
    evidence = bound + jnp.log(end.chances / tried)
    return RejectionSample(
        draws, end.accepted, tried, evidence, bound, end.highest, is_complete, is_bounded
    )


def _or_invalid(is_valid: jax.Array, draws: jax.Array) -> jax.Array:
    return jnp.where(is_valid, draws, np.nan if draws.dtype.kind == "f" else -1)


def _probe_tails(proposals: Proposals, key: jax.Array, count: int) -> jax.Array:
    """The highest log ratio, less its rounding error, at proposals pushed out into the tails."""
    if not isinstance(proposals, FromLaw):
        return jnp.full((), -np.inf, float)
    draws = laws.draw_many(proposals.law, key, count)
    factors = np.resize(_STRETCHES, count)

    def stretch(values: jax.Array) -> jax.Array:
        centre = jnp.mean(values, axis=0)
        moved = centre + jax.vmap(jnp.multiply)(jnp.asarray(factors), values - centre)
        return (moved if values.dtype.kind == "f" else jnp.round(moved)).astype(values.dtype)

    def probe(value: PyTree) -> jax.Array:
        height, log_ratio = laws.log_prob(proposals.law, value), proposals.log_ratio(value)
        log_ratio -= 1000 * np.finfo(height.dtype).eps * abs(height)
        return jnp.where(jnp.isfinite(height) & ~jnp.isnan(log_ratio), log_ratio, -np.inf)

    return jnp.max(jax.vmap(probe)(jax.tree.map(stretch, draws)))
