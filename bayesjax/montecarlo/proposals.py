"""Draws from a proposal, each with the log of the target's density over the proposal's."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.arrays import PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass, static
from bayesjax.models.staging import Stage
from bayesjax.models.target import Target, build_target
from bayesjax.montecarlo import laws
from bayesjax.trees import suggest_name


@pytree_dataclass
class FromLaw:
    """If the law `is_prior`, the density is a likelihood, and is itself the ratio."""

    law: PyTree
    density: Callable[[PyTree], jax.Array]
    is_prior: bool = static()

    def draw(self, key: jax.Array, count: int) -> tuple[PyTree, jax.Array]:
        draws = laws.draw_many(self.law, key, count)
        return draws, jax.lax.optimization_barrier(jax.vmap(self.log_ratio)(draws))

    def log_ratio(self, value: PyTree) -> jax.Array:
        return self.density(value) - (0 if self.is_prior else laws.log_prob(self.law, value))


@pytree_dataclass
class FromPrior:
    """The prior and likelihood of a model."""

    draw_prior: Callable[[jax.Array], jax.Array]
    log_likelihood: Callable[[jax.Array], jax.Array]
    natural: Callable[[jax.Array], dict[str, jax.Array]]

    def draw(self, key: jax.Array, count: int) -> tuple[PyTree, jax.Array]:
        points = jax.vmap(self.draw_prior)(laws.many_keys(key, count))
        return jax.vmap(self.natural)(points), jax.vmap(self.log_likelihood)(points)


Proposals = FromLaw | FromPrior


def is_model(source: Any) -> bool:
    return hasattr(source, "to_target")


def target_with_prior(model: Any, data: Any) -> Target:
    target = build_target(model, data=data, gradient=False)
    if target.draw_prior is None or target.log_likelihood is None:
        raise ModelError(
            "This method starts from draws of the prior, and the model gives none. Every "
            "unobserved variable needs a proper prior; without one, there is no evidence either."
        )
    return target


def propose(stage: Stage, source: Any, law: Any, data: Any, *, is_prior: bool) -> Proposals:
    """`source` is a model, a distribution or a log density. A model needs no `law`."""
    name = "prior" if is_prior else "proposal"
    if is_model(source) and law is None:
        target: Any = target_with_prior(source, data)
        return FromPrior(target.draw_prior, target.log_likelihood, target.natural)
    law = laws.checked_law(name, law)
    example = laws.example_of(law)
    if is_model(source):
        if is_prior:
            raise ModelError("A model has its own prior. Give `prior` only with a log likelihood.")
        return FromLaw(law, _model_density(stage, source, data, example), False)
    if laws.members(source) and all(map(laws.is_distribution, laws.members(source))):
        if laws.example_of(source) != example:
            raise ModelError(
                f"The {name} draws {example}, and the target {laws.example_of(source)}. Give "
                "them the same names, shapes and kinds of value."
            )
        return FromLaw(law, jax.tree_util.Partial(laws.log_prob, source), is_prior)
    return FromLaw(law, stage.lift_density(source, example), is_prior)


def _model_density(stage: Stage, model: Any, data: Any, example: Any) -> Callable[..., jax.Array]:
    if not hasattr(model, "log_probs") or not isinstance(example, Mapping):
        raise ModelError("A proposal for a model must be a dict of distributions, for a bj.Model.")
    if not stage.is_traced:
        parameters = build_target(model, data=data, gradient=False).layout.parameters
        names = [parameter.name for parameter in parameters]
        for name in example.keys() - names:
            raise ModelError(
                f"The proposal's '{name}' is no parameter. {suggest_name(name, names)}"
            )
        for name in names - example.keys():
            raise ModelError(f"The proposal leaves out '{name}'. Give it a distribution.")

    def joint(data: Any, values: dict[str, jax.Array]) -> jax.Array:
        terms = model.log_probs({**{name: data[name] for name in data or ()}, **values})
        return sum(map(jnp.sum, terms.values()), jnp.zeros(()))

    return stage.lift(joint, model, example)


def no_density_error(stage: Stage, count: int) -> ModelError:
    return ModelError(
        f"The log density is NaN or -inf at all {count:,} points drawn.{stage.describe_gaps()} "
        "Check the data against the support of their distribution, look for the log of a negative "
        "number, and draw from a distribution that covers the target."
    )
