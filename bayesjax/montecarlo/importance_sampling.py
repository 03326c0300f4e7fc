"""Self-normalised importance sampling, with Pareto smoothing."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.diagnostics.judged import JudgedLazily, warn_if_untrusted
from bayesjax.diagnostics.problems import Problem
from bayesjax.diagnostics.weights import (
    Smoothed,
    ess_of_weights,
    k_hat_limit,
    pareto_k_hat,
    pareto_smooth,
)
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.models.staging import Sizes, Stage, batch_size
from bayesjax.montecarlo import laws
from bayesjax.montecarlo.direct import in_batches
from bayesjax.montecarlo.inputs import key_argument, require_memory, unwrap_key
from bayesjax.montecarlo.integration import Estimate, estimate, lift_integrand, spread_of, weighted
from bayesjax.montecarlo.proposals import Proposals, no_density_error, propose
from bayesjax.montecarlo.resampling import resample

MIN_ESS = 100
# Past this ESS, no few weights can sway the estimate, whatever shape a fit gives their tail.
_SURE_SHARE = 0.5


@pytree_dataclass
class ImportanceSample(JudgedLazily):
    """Weighted draws, along a leading axis.

    Attributes:
        log_weights: The log of target over proposal, neither smoothed nor normalised.
        num_undefined: Draws where the density was NaN, and which were given a weight of zero.
    """

    draws: PyTree
    log_weights: Array
    num_undefined: Array

    @cached_property
    def _smoothed(self) -> Smoothed:
        return pareto_smooth(self._by_draw)

    @property
    def _by_draw(self) -> Array:
        # A result that left a `vmap` has its problems on the leading axes.
        return namespace(self.log_weights).moveaxis(self.log_weights, -1, 0)

    @cached_property
    def k_hat(self) -> Array:
        """The Pareto shape of the largest weights. Estimates are unreliable above 0.7."""
        return pareto_k_hat(self._by_draw)

    @property
    def ess(self) -> Array:
        """(Σw)² / Σw² of the raw weights."""
        return self._totals[0]

    @property
    def log_evidence(self) -> Array:
        """The log of the mean raw weight, which estimates the target's total mass."""
        return self._totals[1]

    @cached_property
    def _totals(self) -> tuple[Array, Array]:
        xp, top = namespace(self.log_weights), self._by_draw.max(axis=0)
        weights = xp.exp(self._by_draw - top)
        return ess_of_weights(weights), top + xp.log(xp.mean(weights, axis=0))

    @property
    def log_evidence_se(self) -> Array:
        return abs(1 / self.ess - 1 / len(self._by_draw)) ** 0.5

    def expectation(
        self, function: Callable[[PyTree], Any] = lambda draw: draw, *, smooth: bool = True
    ) -> Estimate:
        """The target's mean of a function of one draw: Σwf / Σw, which has a bias of order 1/n."""
        stage = Stage(None, self)
        example = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), self.draws)
        integrand = lift_integrand(stage, function, example)
        log_weights = self._smoothed.log_weights if smooth else self.log_weights
        sizes = Sizes((batch_size(integrand, len(log_weights)),))
        return warn_if_untrusted(stage.run(_average, integrand, self.draws, log_weights, sizes))

    def resample(self, num_draws: int | None = None, *, key: Any = 0) -> PyTree:
        """Draws of equal weight, by systematic resampling of the smoothed weights."""
        chosen = resample(self._smoothed.log_weights, key=key, num_draws=num_draws)
        return jax.tree.map(lambda leaf: leaf[chosen], self.draws)

    def _problems(self) -> Iterator[Problem]:
        count, ess, k_hat = len(self._by_draw), np.min(self.ess), np.max(self.k_hat)
        if not ess >= MIN_ESS:
            yield Problem(
                f"The weights have collapsed: their ESS is {ess:.1f} of {count:,} draws. Bring the "
                "proposal nearer to the target, raise num_draws, or use bj.smc."
            )
        if k_hat > k_hat_limit(count) and not (math.isinf(k_hat) and ess > _SURE_SHARE * count):
            yield Problem(
                f"The weights have a heavy tail: k-hat is {k_hat:.2f}, over the limit of "
                f"{k_hat_limit(count):.2f}. Give the proposal wider tails, or use bj.smc."
            )
        if undefined := np.max(self.num_undefined):
            text = f"The density was NaN at {undefined:,} of {count:,} draws, and taken to be zero."
            yield Problem(text, is_fatal=False)

    def __repr__(self) -> str:
        return (
            f"ImportanceSample of {len(self._by_draw):,} draws: ESS {self.ess}, k-hat {self.k_hat}"
        )


def importance(
    model: Any,
    proposal: Any = None,
    *,
    num_draws: int = 10_000,
    data: Any = None,
    key: Any = 0,
) -> ImportanceSample:
    """Draws of `proposal`, weighted to stand for `model`.

    Args:
        model: A function of one draw, a distribution or a `Model`. It needs no normalising.
        proposal: A distribution, or a dict of independent ones. It must cover the target, with
            tails at least as heavy. For a `Model` it is the prior by default.
    """
    count, words = whole_number("num_draws", num_draws, 2), key_argument(key)
    stage = Stage(data, words, model, proposal)
    proposals = propose(stage, model, proposal, data, is_prior=False)
    result = stage.run(_weigh, proposals, Sizes((count, batch_size(proposals, count))), words)
    if not stage.is_traced and result.log_weights.max() == -np.inf:
        raise no_density_error(stage, count)
    if not stage.is_traced and result.log_weights.max() == np.inf:
        raise ModelError("The log density is +inf at some draws. Look for a pole or an overflow.")
    return warn_if_untrusted(result)


def _weigh(proposals: Proposals, sizes: Sizes, words: jax.Array) -> ImportanceSample:
    key, (count, batch) = unwrap_key(words), sizes
    draws, log_weights = in_batches(lambda key: proposals.draw(key, batch), key, sizes)
    require_memory(f"{count:,} draws", laws.count_numbers(draws), "Lower num_draws")
    is_undefined = jnp.isnan(log_weights)
    return ImportanceSample(
        draws, jnp.where(is_undefined, -np.inf, log_weights), is_undefined.sum()
    )


def _average(integrand: Any, draws: PyTree, log_weights: jax.Array, sizes: Sizes) -> Estimate:
    weights = jax.nn.softmax(log_weights)
    values = jax.lax.map(integrand, draws, batch_size=sizes[0])
    value = jnp.sum(weighted(weights, values), axis=0)
    scale, square, fourth = spread_of(weighted(weights * len(weights), values - value))
    return estimate(value, scale, square, fourth, len(weights), len(weights) ** 2.0)
