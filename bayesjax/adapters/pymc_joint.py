"""A PyMC model, with the present values of its data, as a Joint."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from bayesjax.adapters.foreign import Evaluation, ForeignJoint, require_matching_shapes
from bayesjax.adapters.pymc_graphs import GraphReader
from bayesjax.adapters.pytensor_walk import Walk
from bayesjax.errors import ModelError
from bayesjax.models.data import Data


class PyMCJoint(ForeignJoint):
    """It closes over its own copy of the data, on which NumPy does all the work it can."""

    def __init__(self, reader: GraphReader, dtype: np.dtype) -> None:
        model = reader.model
        self.code, self._reader, self._graphs = type(self), reader, reader.graphs()
        self._draws, self.has_factors = reader.prior_draws(), bool(self._graphs.factors)
        given = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        sources: list[Any] = [*self._graphs.data.values(), *graph_inputs([*model.free_RVs, *given])]
        self._data = {x: x.get_value() for x in sources if _is_shared_array(x)}
        for variable, source in self._graphs.data.items():
            self._data[variable] = np.array(self._data.get(source, getattr(source, "data", None)))
        observed = zip(
            model.observed_RVs, self._in_numpy({}, model.observed_RVs, given), strict=True
        )
        self._given = {rv: np.array(value) for rv, value in observed}
        self.observations = {rv.name: value for rv, value in self._given.items()}
        self._start = next(self._starts({}))
        self._lay_out()
        predictors = set(graph_inputs([*model.basic_RVs, *model.deterministics, *model.potentials]))
        self.numbers = Data({x.name: x.get_value() for x in model.data_vars if x in predictors})
        self.dims = {name: _axis_names(name, x) for name, x in model.named_vars_to_dims.items()}
        self.coords = {name: _labels(x) for name, x in model.coords.items() if x is not None}

    def evaluate(self, data: Any, free: dict[str, jax.Array]) -> Evaluation:
        graphs = self._graphs
        walk = Walk(self._data | {graphs.free[name]: x for name, x in free.items()}, self._data)
        groups = graphs.values, graphs.jacobians, graphs.priors, graphs.pointwise, graphs.factors
        values, jacobians, priors, pointwise, factors = (
            {name: _named(name, walk.in_jax, output) for name, output in group.items()}
            for group in groups
        )
        for name, terms in pointwise.items():
            require_matching_shapes(name, self.observations[name].shape[: terms.ndim], terms.shape)
        return Evaluation(values, list(jacobians.values()), priors, pointwise, factors, {})

    def find_starts(self, target: Any, chosen: dict[str, np.ndarray]) -> np.ndarray:
        if not chosen:
            return np.concat(self._start, axis=None)[None]
        return np.array([np.concat(start, axis=None) for start in self._starts(chosen)])

    @cached_property
    def draw_prior(self) -> Callable | None:  # type: ignore[override]
        """None unless PyTensor can draw every latent variable in JAX."""
        if self._draws is not None:
            with contextlib.suppress(Exception), jax.enable_x64(True):
                jax.eval_shape(lambda: self._draw(None, jax.random.key(0)))
                return self._draw
        return None

    def _draw(self, data: Any, key: jax.Array) -> jax.Array:
        known = self._data | self._given
        draws = Walk(known, known, key).in_jax(self._draws or [])
        return jnp.concatenate([draw.ravel() for draw in draws])

    def _starts(self, chosen: dict[str, np.ndarray]) -> Iterator[list[Any]]:
        """The unconstrained value of each variable, for each chain or else once."""
        inputs, outputs = self._reader.start(chosen)
        for row in zip(*chosen.values(), strict=True) if chosen else [()]:
            values = dict(zip(chosen, map(np.array, row), strict=True))
            try:
                start = Walk(self._data | {inputs[n]: x for n, x in values.items()})(outputs)
            except Exception:  # some starts need a shape that only a loop of random draws gives
                start = self._reader.compiled_start(values)
            yield start

    def _lay_out(self) -> None:
        graphs = self._graphs
        start = dict(zip(graphs.free.values(), self._start, strict=True))
        values = self._in_numpy(
            start, self._reader.model.free_RVs, [graphs.values[name] for name in graphs.free]
        )
        shapes = {
            name: (np.shape(value), np.shape(free))
            for name, value, free in zip(graphs.free, values, self._start, strict=True)
        }
        self.lay_out(shapes, [name for name in graphs.values if name not in shapes])

    def _in_numpy(self, values: dict, variables: list, outputs: list) -> list[Any]:
        walk = Walk(self._data | values)
        return [_named(rv.name, walk, x) for rv, x in zip(variables, outputs, strict=True)]


def _axis_names(name: str, dims: Any) -> list[str]:
    """PyMC lets an axis have no name, or that of another. ArviZ does not."""
    return [
        f"{name}_dim_{axis}" if dim is None or dim in dims[:axis] else dim
        for axis, dim in enumerate(dims)
    ]


def _labels(coordinates: tuple) -> list[Any]:
    return [str(label) if isinstance(label, tuple) else label for label in coordinates]


def _is_shared_array(variable: Any) -> bool:
    return isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType)


def _named(name: str, walk: Callable, output: Any) -> Any:
    """`output` from `walk`, with `name` in any error."""
    try:
        return walk([output])[0]
    except ModelError as error:
        raise ModelError(f"For '{name}': {error}") from error.__cause__
    except (IndexError, NotImplementedError, TypeError, ValueError) as error:
        raise ModelError(f"Computing '{name}' raised {type(error).__name__}: {error}") from error
