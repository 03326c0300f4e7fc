"""State-space models, and what one particle does under one."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesjax import streams
from bayesjax.arrays import Array, PyTree
from bayesjax.distributions import MultivariateNormal
from bayesjax.errors import ModelError
from bayesjax.kernels.accept import select
from bayesjax.kernels.base import pytree_dataclass, static
from bayesjax.models.staging import Stage
from bayesjax.montecarlo import laws
from bayesjax.trees import suggest_name

# What each part of a model may ask for, besides parameters.
_OFFERED = {
    "initial": ("key",),
    "transition": ("state", "t", "key"),
    "observation": ("state", "t", "y"),
    "proposal": ("state", "t", "y"),
    "initial_proposal": ("y",),
}
_RESERVED = ("state", "t", "y", "key")


@dataclass(frozen=True, eq=False)
class StateSpaceModel:
    """A hidden Markov process and its observations.

    Each part is a distribution, a dict of independent ones, or a function that returns either for
    one particle. A function's arguments name what it needs: `state`, the step `t`, the current
    observation `y`, or any entry of `params`.

    Attributes:
        initial: Of the state at step 0, which the first observation sees.
        transition: Of the state at step `t`, given the `state` before. This and `initial` may take
            a `key` and return a draw instead, which rules out proposals and smoothing.
        observation: Of `y` given `state`. It may take `y` and return a log density instead.
        proposal: Stands in for `transition` when `y` is seen, which makes the filter guided.
        initial_proposal: The same for `initial`.
    """

    initial: Any
    transition: Any
    observation: Any
    proposal: Any = None
    initial_proposal: Any = None


@pytree_dataclass
class _Part:
    function: Callable[[dict[str, Any]], Any]
    needs: tuple[str, ...] = static()

    def __call__(self, values: Mapping[str, Any]) -> Any:
        return self.function({name: values[name] for name in self.needs})


class Moment(NamedTuple):
    """One step of the series, and the values of any parameters that are being sampled."""

    t: Array
    y: Array
    free: dict[str, Array]


@pytree_dataclass
class Dynamics:
    """A `StateSpaceModel` with its parameters, as an argument of a compiled program."""

    parts: dict[str, _Part]
    state_structure: Any = static()
    state_types: tuple[jax.ShapeDtypeStruct, ...] = static()

    @property
    def example(self) -> PyTree:
        return jax.tree.unflatten(self.state_structure, self.state_types)

    def propagate(
        self, before: PyTree, moment: Moment, key: jax.Array, count: int
    ) -> tuple[PyTree, jax.Array]:
        """New states and their log weights. `before` is None at step 0."""
        names = ("initial", "initial_proposal") if before is None else ("transition", "proposal")
        is_seen = ~jnp.isnan(moment.y).any()

        def one(before: PyTree, noise: Any, key: jax.Array) -> tuple[PyTree, jax.Array]:
            values = {**moment.free, "state": before, "t": moment.t, "key": key}
            law = self.parts[names[0]](values)
            state, correction = laws.draw_one(names[0], law, noise, self.example), jnp.zeros(())
            if names[1] in self.parts:
                guide = self.parts[names[1]]({**values, "y": jnp.where(is_seen, moment.y, 0)})
                guided = laws.draw_one(names[1], guide, noise, self.example)
                ratio = _score(names[0], law, guided) - _score(names[1], guide, guided)
                state, correction = select(is_seen, (guided, ratio), (state, correction))
            log_weight = correction + self._log_observation(state, moment)
            return state, jnp.where(correction == -np.inf, -np.inf, log_weight)

        noise = laws.noise_for(self.example, streams.fold(key, 0), count)
        return jax.vmap(one)(before, noise, laws.many_keys(streams.fold(key, 1), count))

    def log_transition(self, before: PyTree, state: PyTree, t: Array) -> jax.Array:
        values = {"state": before, "t": t, "key": streams.fold(jax.random.key(0), 0)}
        return _score("transition", self.parts["transition"](values), state)

    def _log_observation(self, state: PyTree, moment: Moment) -> jax.Array:
        is_seen = ~jnp.isnan(moment.y)
        y = jnp.where(is_seen.any(), moment.y, 0)
        law = self.parts["observation"]({**moment.free, "state": state, "t": moment.t, "y": y})
        if laws.is_distribution(law):
            return _log_seen(law, moment.y, is_seen)
        if "y" not in self.parts["observation"].needs or not isinstance(law, jax.Array):
            raise ModelError(
                "observation must return one distribution, or take `y` and return its log density."
            )
        if law.size != 1:
            raise ModelError(f"observation returned shape {law.shape}. Sum its terms with jnp.sum.")
        return jnp.where(is_seen.any(), law.reshape(()), 0)


def _score(name: str, law: PyTree, value: PyTree) -> jax.Array:
    if not all(map(laws.is_distribution, laws.members(law))):
        raise ModelError(
            f"{name} returns a value, and proposals and smoothing need its density. Return a "
            "distribution for every part of the state."
        )
    return laws.log_prob(law, value)


def _log_seen(law: Any, y: jax.Array, is_seen: jax.Array) -> jax.Array:
    """The log density of the entries of `y` that are not missing."""
    sizes = zip(reversed(law.shape), reversed((1,) * len(law.shape) + y.shape), strict=False)
    if any(size not in (1, given) for size, given in sizes):
        raise ModelError(
            f"Each step of the observations has shape {y.shape}, but the observation's "
            f"distribution draws shape {law.shape}. Steps go along the first axis."
        )
    y, axes = jnp.where(is_seen, y, 0), tuple(range(-len(law.event_shape), 0))
    if type(law) is MultivariateNormal:
        # A missing entry becomes an independent standard normal at zero, whose term is known.
        is_pair = is_seen[..., :, None] & is_seen[..., None, :]
        covariance = jnp.where(is_pair, law.covariance_matrix, jnp.eye(y.shape[-1]))
        terms = MultivariateNormal(0.0, covariance).log_prob(jnp.where(is_seen, y - law.loc, 0))
        return jnp.sum(terms) + jnp.sum(~is_seen) * math.log(math.tau) / 2
    terms = jnp.where(is_seen.all(axes), law.log_prob(y), np.nan)
    return jnp.sum(jnp.where(is_seen.any(axes), terms, 0))


def prepare(stage: Stage, model: Any, params: Any, y: Array, free: Any = None) -> Dynamics:
    """Checks and lifts `model`. `y` is one observation, and `free` describes sampled parameters."""
    fixed, free = list(params or ()), free or {}
    for name in [*fixed, *free]:
        if name in _RESERVED or (name in free and name in fixed):
            raise ModelError(f"The name '{name}' is taken twice, or by the filter. Rename it.")
    given = {role: part for role, part in vars(model).items() if role in _OFFERED}
    given = {role: part for role, part in given.items() if part is not None or "prop" not in role}
    needs = {role: _needs(role, part, [*fixed, *free]) for role, part in given.items()}
    used = [name for names in needs.values() for name in names]
    for name in (name for name in [*fixed, *free] if name not in used):
        raise ModelError(f"No part of the model takes '{name}'. {suggest_name(name, used)}")

    examples = {**free, "t": 0, "y": y}
    if "key" in used:
        examples["key"] = jax.eval_shape(jax.random.key, 0)
    first: list[PyTree] = []
    parts = {}
    for role, part in given.items():
        seen = first if role == "initial" else []
        parts[role] = _lift_part(stage, role, part, needs[role], examples, seen)
        examples["state"] = first[-1]
    types, structure = jax.tree.flatten(first[-1])
    return Dynamics(parts, structure, tuple(types))


def _needs(role: str, part: Any, parameters: list[str]) -> tuple[str, ...]:
    if not callable(part):
        laws.checked_law(role, part)
        return ()
    known = [*_OFFERED[role], *parameters]
    arguments = inspect.signature(part).parameters
    for name, argument in arguments.items():
        if name not in known and argument.default is argument.empty:
            raise ModelError(
                f"{role} takes '{name}', which is neither in `params` nor one of "
                f"{', '.join(_OFFERED[role])}. {suggest_name(name, known)}"
            )
    return tuple(name for name in arguments if name in known)


def _lift_part(
    stage: Stage, role: str, part: Any, needs: tuple[str, ...], examples: Any, seen: list[PyTree]
) -> _Part:
    """Adds the shapes of what the initial part draws to `seen`."""
    if not callable(part):
        seen.append(laws.example_of(part))
        return _Part(Partial(_constant, part), ())

    def call(params: Any, values: dict[str, Any]) -> Any:
        result = part(**{name: values[name] if name in values else params[name] for name in needs})
        if result is None:
            raise ModelError(f"{role} returned None. Is `return` missing?")
        if role == "initial":
            seen.append(laws.example_of(result))
        return result

    inputs = {name: examples[name] for name in needs if name in examples}
    lifted = stage.lift(call, part, inputs)
    if stage.is_traced and role == "initial":
        jax.eval_shape(lifted, inputs)
    return _Part(lifted, tuple(inputs))


def _constant(law: PyTree, _: Any) -> PyTree:
    return law
