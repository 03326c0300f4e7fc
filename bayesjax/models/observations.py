"""A Model's data: matching it to the variables, masks, and the shapes of observations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import is_real, to_array
from bayesjax.distributions import ops
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.ops import Shape
from bayesjax.errors import ModelError
from bayesjax.models.frames import refuse_lazy
from bayesjax.models.graph import Node
from bayesjax.trees import suggest_name


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Masked:
    """Observations with gaps. The mask is data, so other gaps need no other program."""

    values: Any  # zero in the gaps
    seen: Any
    order: Any  # flat positions, those of the gaps first

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def to_numpy(self) -> np.ma.MaskedArray:
        return np.ma.MaskedArray(self.values, ~self.seen)

    def seen_events(self, event_ndim: int) -> Any:
        """Which vectors or matrices have no gap."""
        return self.seen.all(axis=tuple(range(-event_ndim, 0))) if event_ndim else self.seen

    def filled(self, gaps: Any) -> jax.Array:
        """The observations, with the vector `gaps` in their gaps."""
        flat = jnp.ravel(self.values).astype(gaps.dtype)
        return flat.at[self.order[: len(gaps)]].set(gaps, unique_indices=True).reshape(self.shape)


def gaps_name(name: str) -> str:
    """What a fit calls the missing entries of an observed variable."""
    return f"{name}_missing"


def read_data(
    nodes: dict[str, Node], data: Any, *, batched: bool = False, also: Iterable[str] = ()
) -> dict[str, Any]:
    """The entries of a dict or data frame that the model reads. A dict may also hold `also`."""
    wanted = [*nodes, *(name for node in nodes.values() for name in node.inputs)]
    refuse_lazy(data)
    if hasattr(data, "columns"):
        entries = {name: data[name] for name in data.columns if name in wanted}
        offered = list(data.columns)
    elif data is None or isinstance(data, Mapping):
        entries = dict(data or {})
        offered = list(entries)
    else:
        raise ModelError(
            f"`data` is a {type(data).__name__}. A Model takes a dict or a data frame, whose "
            "names are those of its variables and of the arguments of their functions."
        )
    for name in entries:
        if name not in wanted and name not in also:
            unfilled = [known for known in wanted if known not in entries]
            raise ModelError(
                f"`data` names '{name}', which the model does not use. "
                f"{suggest_name(name, unfilled or wanted)} Correct it or leave it out."
            )
    _require_arguments(nodes, entries, offered)
    observed = {
        name: _observation(name, entries[name], batched) for name in nodes if name in entries
    }
    return entries | observed


def _require_arguments(nodes: dict[str, Node], entries: dict[str, Any], offered: list) -> None:
    for node in nodes.values():
        for argument in node.arguments:
            name = argument.name
            if name not in nodes and name not in entries and argument.default is argument.empty:
                raise ModelError(
                    f"The function for '{node.name}' takes '{name}', which is neither a variable "
                    f"nor in `data`. {suggest_name(name, [*nodes, *offered])}"
                )


def require_measured(nodes: dict[str, Node], given: Mapping[str, Any]) -> None:
    """Raise if a variable whose shape sets that of its own ancestor is not given."""
    for node in nodes.values():
        for name in node.measured:
            if name not in given:
                raise ModelError(
                    f"The model has a cycle: '{node.name}' takes its size from '{name}', which "
                    f"depends on it. Give '{name}' in `data`, or in `shapes` to simulate it."
                )


def _observation(name: str, value: Any, batched: bool) -> Any:
    if isinstance(value, jax.core.Tracer | Masked):
        return value
    is_masked = isinstance(value, np.ma.MaskedArray)
    array = to_array(
        value.filled(0) if is_masked else list(value) if type(value) is tuple else value
    )
    if array is None or not is_real(array):
        raise ModelError(
            f"data '{name}' is {value!r:.60}, and observations must be an array of numbers. Turn "
            "text or categories into codes from 0, as np.unique(..., return_inverse=True) does."
        )
    if not is_masked:
        return array
    seen = ~np.ma.getmaskarray(value)
    rows = seen.reshape(len(seen), -1) if batched and seen.ndim else seen.ravel()
    return Masked(array, seen, np.argsort(rows, axis=-1, kind="stable"))


def require_shape(name: str, distribution: Distribution, shape: Shape) -> None:
    """Raise unless each entry of an array of `shape` meets one member of `distribution`."""
    own, event = distribution.shape, distribution.event_shape
    sizes = zip(reversed(own), reversed(shape), strict=False)
    fits = len(own) <= len(shape) and all(size in (1, wanted) for size, wanted in sizes)
    if not fits or shape[len(shape) - len(event) :] != event:
        is_column = 1 in (*own, *shape) or len(set(own)) < len(own)
        hint = (
            "A column of shape (n, 1) and a vector of shape (n,) would form all n * n pairs: "
            "flatten the column with .ravel()."
            if is_column
            else "Check the lengths of the data. `.iid(n)` adds an axis in front."
        )
        raise ModelError(
            f"'{name}' has shape {shape} in `data`, but its {type(distribution).__name__} "
            f"distribution has shape {own}, which does not broadcast to that. {hint}"
        )


def observed_terms(distribution: Distribution, given: Any, *, checked: bool = True) -> Any:
    """The log density of each observation, and zero for masked ones."""
    log_prob = distribution.log_prob if checked else distribution.unchecked_log_prob
    if not isinstance(given, Masked):
        return log_prob(given)
    event = distribution.event_shape
    seen = given.seen_events(len(event))
    stand_in = distribution.support.member(event)
    return jnp.where(
        seen, log_prob(jnp.where(ops.with_axes(seen, len(event)), given.values, stand_in)), 0
    )


def as_argument(distribution: Distribution, value: Any) -> Any:
    """`value` as the user's functions get it: whole numbers as integers, the rest as floats."""
    kind = int if distribution.is_discrete else float
    if not hasattr(value, "dtype"):
        return kind(value) if np.isfinite(value) else value
    if jnp.issubdtype(value.dtype, np.integer if kind is int else np.floating):
        return value
    with np.errstate(invalid="ignore"):
        return value.astype(kind)


def draw(distribution: Distribution, key: jax.Array, shape: Shape) -> jax.Array:
    """Independent draws, at a shape that the distribution's own broadcasts to."""
    own = (1,) * (len(shape) - len(distribution.shape)) + distribution.shape
    spread = [axis for axis in range(len(shape)) if own[axis] != shape[axis]]
    leading = tuple(shape[axis] for axis in spread)
    rest = tuple(size for axis, size in enumerate(shape) if axis not in spread)
    draws = distribution.sample(key, leading).reshape(leading + rest)
    if distribution.is_discrete and draws.dtype.kind == "f":
        draws = jnp.where(jnp.isnan(draws), -1, draws)
    return as_argument(distribution, jnp.moveaxis(draws, range(len(spread)), spread))
