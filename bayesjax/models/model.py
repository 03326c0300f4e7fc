"""Models written as named distributions."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arguments import as_key
from bayesjax.distributions import ops
from bayesjax.distributions.base import Distribution
from bayesjax.errors import ModelError
from bayesjax.models import observations
from bayesjax.models.binding import bind_model
from bayesjax.models.data import Data
from bayesjax.models.failures import VariableFailure, explain_failure
from bayesjax.models.graph import Factor, Node, build_graph, walk
from bayesjax.models.indices import require_valid_indices
from bayesjax.models.observations import Masked, gaps_name
from bayesjax.models.target import Target
from bayesjax.trees import suggest_name

__all__ = ["Factor", "Model"]


class Model:
    """Named distributions, whose functions name their parents or data as arguments.

        Model(mu=Normal(0, 5), y=lambda mu, sigma: Normal(mu, sigma))

    A variable that `data` names is observed, and the others are sampled. A function may instead
    return an array, which is a derived quantity, or a `Factor`. The order does not matter.
    """

    def __init__(self, /, **variables: Distribution | Factor | Callable[..., Any]) -> None:
        if not variables:
            raise ModelError("The model is empty. Name its variables: Model(mu=Normal(0, 1)).")
        self.variables = variables
        self.nodes = build_graph(variables)

    def __repr__(self) -> str:
        def show(node: Node) -> str:
            if not callable(node.definition):
                return f"{node.name}={node.definition!r}"
            return f"{node.name}=f({', '.join(argument.name for argument in node.arguments)})"

        return f"Model({', '.join(show(self.nodes[name]) for name in self.variables)})"

    def simulate(
        self, key: Any, data: Any = None, *, shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> dict[str, jax.Array]:
        """One draw of every variable and masked entry that `data` lacks, and the derived values.

        It is pure, and so works under `jit` and `vmap`. `shapes` gives the shape of a variable
        whose distribution is to be broadcast, as it would be over observations.
        """
        given, shapes = self.read_values(data), dict(shapes or {})
        for name in shapes.keys() - self.nodes.keys():
            raise ModelError(f"`shapes` names '{name}'. {suggest_name(name, self.nodes)}")
        key, kept, drawn = as_key(key), set(), set()

        def settle(node: Node, distribution: Distribution) -> Any:
            value = given.get(node.name)
            if value is not None and not isinstance(value, Masked):
                kept.add(node.name)
                return observations.as_argument(distribution, value)
            shape = tuple(
                shapes.get(node.name, distribution.shape) if value is None else value.shape
            )
            observations.require_shape(node.name, distribution, shape)
            drawn.add(node.name)
            own_key = jax.random.fold_in(key, node.position)
            draws = node.attempt(observations.draw, distribution, own_key, shape)
            if value is None:
                return draws
            ndim = len(distribution.event_shape)
            seen = ops.with_axes(value.seen_events(ndim), ndim)
            return jnp.where(seen, value.values, draws).astype(draws.dtype)

        sizes = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()}
        values = self.walk(sizes | given, settle)
        hidden = {name for name in values if name.startswith("_")} - drawn
        return {
            name: jnp.asarray(values[name])
            for name in self.variables
            if name not in kept | hidden and not isinstance(values[name], Factor)
        }

    def log_probs(self, data: Any) -> dict[str, jax.Array]:
        """The log density of each entry of each variable, and the terms of each `Factor`.

        `data` holds the value of every variable, on the natural scale, and any other data. Masked
        entries get zero. It is pure, and so works under `jit`, `vmap` and `grad`.
        """
        given, terms = self.read_values(data), {}

        def settle(node: Node, distribution: Distribution) -> Any:
            if node.name not in given:
                raise ModelError(f"log_probs needs a value for '{node.name}'. Add it to `data`.")
            value = given[node.name]
            observations.require_shape(node.name, distribution, np.shape(value))
            terms[node.name] = node.attempt(observations.observed_terms, distribution, value)
            if isinstance(value, Masked):
                gaps = given.get(gaps_name(node.name))
                if gaps is not None:
                    value = value.filled(jnp.asarray(gaps))
                elif any(node.name in other.parents for other in self.nodes.values()):
                    value = _without_gaps(node.name, value)
                else:
                    value = value.values
            return observations.as_argument(distribution, value)

        values = self.walk(given, settle)
        terms |= {name: v.log_density for name, v in values.items() if isinstance(v, Factor)}
        return {name: jnp.asarray(terms[name]) for name in self.variables if name in terms}

    def to_target(self, init: Any = None, **options: Any) -> Target:
        """What `build_target` calls."""
        (target,) = bind_model(self, init, batched=False, **options)
        if isinstance(target, ModelError):
            raise target
        return target

    def to_targets(self, init: Any = None, **options: Any) -> list[Target | ModelError]:
        """What `build_targets` calls."""
        return bind_model(self, init, batched=True, **options)

    def read_values(self, data: Any) -> dict[str, Any]:
        """Checked copies of `data`, as `walk` takes them."""
        entries = observations.read_data(self.nodes, data, also=list(map(gaps_name, self.nodes)))
        numbers = Data(entries)
        arrays = {path: x if x.ndim else x.item() for path, x in numbers.arrays.items()}
        return numbers.rebuild(arrays)

    def walk(self, given: dict[str, Any], settle: Callable) -> dict[str, Any]:
        """Every value, parents first. `settle(node, distribution)` gives a variable's."""
        observations.require_measured(self.nodes, given)
        try:
            return walk(self.nodes, given, settle, _evaluate_checked)
        except VariableFailure as error:
            raise ModelError(explain_failure(error, [], Data(None))) from error.__cause__


def _without_gaps(name: str, value: Masked) -> Any:
    if isinstance(value.seen, jax.core.Tracer):
        return jnp.where(value.seen, value.values, np.nan)
    if not value.seen.all():
        raise ModelError(
            f"Other variables read the masked entries of '{name}'. Add their values to `data` as "
            f"'{gaps_name(name)}'."
        )
    return value.values


def _evaluate_checked(node: Node, values: Mapping[str, Any]) -> Any:
    def contents(arguments: dict[str, Any]) -> Any:
        result = _evaluate_with_any_arrays(node, arguments)
        return result.log_density if isinstance(result, Factor) else result

    arguments = {p.name: values[p.name] for p in node.arguments if p.name in values}
    require_valid_indices(contents, arguments)
    return _evaluate_with_any_arrays(node, arguments)


def _evaluate_with_any_arrays(node: Node, values: Mapping[str, Any]) -> Any:
    """NumPy data arrive as JAX arrays, unless the function needs them to be concrete."""

    def converted(kinds: str) -> dict[str, Any]:
        def convert(leaf: Any) -> Any:
            is_wanted = isinstance(leaf, np.ndarray) and leaf.dtype.kind in kinds
            return jnp.asarray(leaf) if is_wanted else leaf

        return jax.tree.map(convert, dict(values))

    for kinds in ("biuf", "f"):
        try:
            return node.evaluate(converted(kinds))
        except VariableFailure:
            continue
    return node.evaluate(values)
