"""The densities that SMC passes through: all that is settled, times a power of what is new."""

import contextlib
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
from bayesjax.models.staging import Stage, evaluate
from bayesjax.models.target import Target, build_target
from bayesjax.montecarlo import laws
from bayesjax.montecarlo.proposals import is_model, target_with_prior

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


def require_same_prior(first: Target, new: Target, positions: np.ndarray) -> None:
    shapes = [{p.name: p.shape for p in target.layout.parameters} for target in (first, new)]
    if list(shapes[0].items()) != list(shapes[1].items()):
        raise ModelError(
            f"Batches must share their parameters, but the first has {shapes[0]} and this one "
            f"{shapes[1]}. Fit all the data at once."
        )
    some = positions[:: max(1, len(positions) // 16)]
    old, now = (evaluate(_describe_prior, t.log_prior, t.log_jacobian, some) for t in (first, new))
    if not np.allclose(old, now, rtol=1e-9, equal_nan=True):
        raise ModelError(
            "The prior depends on data that differ in this batch. Batches must share their prior: "
            "pass the same values for what it reads, or fit all the data at once."
        )


def require_no_local_variables(source: Any, target: Target) -> None:
    """A variable for each observation would silently be shared by batches of one length."""
    lengths = {site.shape[0] for site in target.sites if site.observed and site.shape}
    latent = [site for site in target.sites if site.block]
    if not any(site.num_imputed or (site.inputs and lengths & set(site.shape)) for site in latent):
        return

    def doubled(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array, array]) if array.ndim and len(array) in lengths else array

    local = [site.block for site in latent if site.num_imputed]
    arrays = target.numbers.arrays
    data = target.numbers.rebuild({path: doubled(array) for path, array in arrays.items()})
    with contextlib.suppress(ModelError):  # sizes that are written into the model cannot grow
        grown = build_target(source, data=target.joint.as_given(data), gradient=False).sites
        shapes = {site.name: site.shape for site in grown}
        local += [site.name for site in latent if site.shape != shapes[site.name]]
    if local:
        raise ModelError(
            f"Batches must share their parameters, but '{local[0]}' belongs to the observations "
            "of one batch. Sum it out, or fit all the data at once."
        )


def _describe_prior(log_prior: Any, log_jacobian: Any, positions: jax.Array) -> Any:
    return jax.vmap(log_prior)(positions), jax.vmap(log_jacobian)(positions)
