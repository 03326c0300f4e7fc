"""The densities that SMC passes through: all that is settled, times a power of what is new."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesjax.arrays import Array
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.models.broadcasts import broadcast_warnings
from bayesjax.models.model import Model
from bayesjax.models.target import Target
from bayesjax.montecarlo import laws
from bayesjax.montecarlo.proposals import is_model, target_with_prior
from bayesjax.montecarlo.staging import Stage

Function = Callable[[jax.Array], jax.Array]
_LONE_NAME = "x"


class Terms(NamedTuple):
    """The two parts of a bridge, at each particle. Gradients are None if the moves need none."""

    base: Array
    likelihood: Array
    base_gradient: Array
    likelihood_gradient: Array


@pytree_dataclass
class Bridge:
    """log prior + the earlier batches' log likelihoods + temperature · the new batch's."""

    log_prior: Function
    earlier: tuple[tuple[Function, Array], ...]
    """Stacks of likelihoods that share a program, with 1 for each that counts and 0 for padding."""
    likelihood: Function
    temperature: Array

    @classmethod
    def to_last_of(cls, log_prior: Function, likelihoods: Sequence[Function]) -> "Bridge":
        alike: dict[Any, list[Function]] = {}
        for likelihood in likelihoods[:-1]:
            leaves, structure = jax.tree.flatten(likelihood)
            alike.setdefault((structure, *map(np.shape, leaves)), []).append(likelihood)
        return cls(log_prior, tuple(map(_stack, alike.values())), likelihoods[-1], np.float64(0))

    def base(self, x: jax.Array) -> jax.Array:
        terms = jax.vmap(lambda likelihood, weight: weight * likelihood(x))
        return sum((terms(*stack).sum() for stack in self.earlier), self.log_prior(x))

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.base(x) + self.temperature * self.likelihood(x)


def _stack(likelihoods: list[Function]) -> tuple[Function, np.ndarray]:
    """Padded to a power of two, so that a stream of n batches compiles log2(n) times."""
    size = 1 << (len(likelihoods) - 1).bit_length()
    padded = likelihoods + likelihoods[-1:] * (size - len(likelihoods))
    stacked = jax.tree.map(lambda *leaves: np.stack(list(map(np.asarray, leaves))), *padded)
    return stacked, 1.0 * (np.arange(size) < len(likelihoods))


@dataclass(frozen=True)
class Batch:
    """One batch of data. `target` gives the prior and the names, and may know nothing of it."""

    target: Target
    likelihood: Function
    gaps: str  # a sentence on data that are not finite, or nothing
    warnings: tuple[str, ...]
    is_lone: bool = False  # the prior is one distribution, and the draws one array

    def unwrap(self, named: dict[str, Any]) -> Any:
        return named[_LONE_NAME] if self.is_lone else named


def read_batch(source: Any, prior: Any, data: Any) -> Batch:
    """`source` is a model, or a log likelihood that comes with a `prior`."""
    if is_model(source):
        if prior is not None:
            raise ModelError("A model has its own prior. Pass its data as `data=`.")
        target: Any = target_with_prior(source, data)
        return Batch(target, target.log_likelihood, "", target.warnings)
    if prior is None:
        raise ModelError(
            "SMC starts from the prior, so it needs a bj.Model, or a log likelihood and a prior: "
            "bj.smc(log_likelihood, {'mu': bj.distributions.Normal(0, 5)})."
        )
    is_lone = laws.is_distribution(prior)
    target = prior_target({_LONE_NAME: prior} if is_lone else prior)
    stage = Stage(data)
    example = stage.output_shapes(target.natural)
    lifted: Any = stage.lift_density(source, example[_LONE_NAME] if is_lone else example)
    likelihood = Partial(_of_lone_value if is_lone else _of_values, lifted, target.natural)
    warnings = broadcast_warnings(lifted.program)
    return Batch(target, likelihood, stage.describe_gaps(), warnings, is_lone)


def prior_target(prior: Any) -> Target:
    """From a `Model` with no data, or a dict of what a `Model` takes."""
    if not is_model(prior):
        if not isinstance(prior, Mapping) or not all(isinstance(name, str) for name in prior):
            raise ModelError(
                f"prior is {prior!r:.60}; it must be a dict of named distributions from "
                "bj.distributions, or a bj.Model."
            )
        prior = Model(**prior)
    target = target_with_prior(prior, None)
    if any(site.kind == "factor" for site in target.sites):
        raise ModelError("A prior with a Factor cannot be drawn from. Move it to the likelihood.")
    return target


def _of_values(likelihood: Any, natural: Any, x: jax.Array) -> jax.Array:
    return likelihood(natural(x))


def _of_lone_value(likelihood: Any, natural: Any, x: jax.Array) -> jax.Array:
    return likelihood(natural(x)[_LONE_NAME])


def usable_force(gradient: Array, is_discrete: Array, xp: Any = jnp) -> Array:
    """HMC is exact under any force, so where the gradient is undefined there may be none."""
    return xp.where(xp.isfinite(gradient) & ~is_discrete, gradient, 0)
