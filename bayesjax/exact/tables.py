"""Joint and conditional laws of a few discrete variables, by name."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from bayesjax.arguments import as_key, whole_number
from bayesjax.arrays import Array, is_traced, namespace
from bayesjax.diagnostics.tables import as_text
from bayesjax.errors import ModelError
from bayesjax.exact.information import entropy, kl_divergence
from bayesjax.exact.labels import TOO_LARGE, as_values, distinct, merged_variables, place_of
from bayesjax.numerics.calls import alike
from bayesjax.numerics.inputs import as_law, require_room
from bayesjax.trees import suggest_name

Quantity = str | Callable[..., Any]
_SHOWN_ROWS = 40


@jax.tree_util.register_pytree_node_class
class Table:
    """The law of named discrete variables: `Table({"coin": ["heads", "tails"]}, [0.4, 0.6])`.

    `variables` gives each name its values, or a count n for 0 to n - 1. `probs` has one axis a
    variable, in that order, and is uniform if left out. With `given`, the table is a conditional
    law, and sums to 1 for each value of those variables. `a * b` is the chain rule.

    A quantity is a variable's name, or a function of arrays whose arguments name variables.
    """

    variables: dict[str, tuple[Any, ...]]
    probs: Array
    conditions: tuple[str, ...]

    def __init__(
        self, variables: Mapping[str, Any], probs: Any = None, *, given: str | Sequence[str] = ()
    ) -> None:
        if not isinstance(variables, Mapping) or not variables:
            raise ModelError(f"variables is {variables!r:.60}; pass a dict, as in {{'a': [0, 1]}}.")
        self.variables = {name: as_values(name, values) for name, values in variables.items()}
        self.conditions = self._known(given)
        shape = tuple(map(len, self.variables.values()))
        require_room("The table", math.prod(shape), TOO_LARGE)
        free = self._axes_besides(self.conditions)
        if probs is None:
            probs = np.full(shape, 1 / math.prod(shape[axis] for axis in free))
        self.probs = as_law("probs", probs, free, shape)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.variables)

    def marginal(self, *names: str) -> "Table":
        """The law of `names`, in that order, with the other variables summed out."""
        kept = self._known((*(c for c in self.conditions if c not in names), *names))
        summed = self.probs.sum(self._axes_besides(kept))
        left = [name for name in self.names if name in kept]
        probs = summed.transpose([left.index(name) for name in kept])
        return _table({name: self.variables[name] for name in kept}, probs, self.conditions)

    def given(self, evidence: Mapping[str, Any] | None = None, /, **values: Any) -> "Table":
        """The law of the other variables once these values are seen: Bayes' rule."""
        seen = {**(evidence or {}), **values}
        self._known(tuple(seen))
        places = {name: place_of(name, self.variables[name], seen[name]) for name in seen}
        part = self.probs[tuple(places.get(name, slice(None)) for name in self.names)]
        variables = {name: self.variables[name] for name in self.names if name not in seen}
        conditions = tuple(name for name in self.conditions if name not in seen)
        return _table(variables, part, conditions)._normalised(str(seen))

    def conditional(self, *names: str) -> "Table":
        """The law of the other variables for every value of `names`."""
        conditions = self._known((*(c for c in self.conditions if c not in names), *names))
        table = _table(self.variables, self.probs, conditions)
        return table._normalised(f"Some value of {', '.join(conditions)}")

    def __mul__(self, other: "Table") -> "Table":
        if not isinstance(other, Table):
            return NotImplemented
        variables = merged_variables([self, other])
        mine, theirs = (set(table.names) - set(table.conditions) for table in (self, other))
        if mine & theirs:
            raise ModelError(
                f"Both tables give the law of {sorted(mine & theirs)}. Make one conditional with "
                "given=, or rename the variable."
            )
        if mine & set(other.conditions) and theirs & set(self.conditions):
            raise ModelError("Each table is conditional on the other. Multiply parents first.")
        require_room("The product", math.prod(map(len, variables.values())), TOO_LARGE)
        left, right = alike(self._spread(variables), other._spread(variables))
        return _table(variables, left * right, [n for n in variables if n not in mine | theirs])

    def derive(self, **quantities: Callable[..., Any]) -> "Table":
        """The joint law with new variables that are functions of the present ones."""
        table = self
        for name, function in quantities.items():
            if name in table.variables:
                raise ModelError(f"The table has a variable '{name}' already. Use another name.")
            values, places = distinct(table._evaluate(function))
            require_room("The table", table.probs.size * len(values), TOO_LARGE)
            probs = table.probs[..., None] * (places[..., None] == np.arange(len(values)))
            table = _table({**table.variables, name: values}, probs, table.conditions)
        return table

    def expectation(self, quantity: Quantity) -> Array:
        return self._average(self._numbers(quantity))

    def probability(self, event: Callable[..., Any] | None = None, /, **values: Any) -> Array:
        """The probability that `event` holds and the named variables have these values."""
        holds = np.asarray(True if event is None else self._evaluate(event), bool)
        for name in self._known(tuple(values)):
            value = self.variables[name][place_of(name, self.variables[name], values[name])]
            holds = holds & (self._evaluate(name) == value)
        return self._average(holds)

    def covariance(self, first: Quantity, second: Quantity) -> Array:
        one, two = self._numbers(first), self._numbers(second)
        return self._average((one - self._average(one)) * (two - self._average(two)))

    def variance(self, quantity: Quantity) -> Array:
        return self.covariance(quantity, quantity)

    def entropy(self) -> Array:
        """Of all the variables together, in nats."""
        return entropy(self._joint().reshape(-1))

    def mutual_information(
        self,
        first: str | Sequence[str],
        second: str | Sequence[str],
        given: str | Sequence[str] = (),
    ) -> Array:
        """In nats. Each argument is a name or several."""
        joint, product = self._joint_and_product(first, second, given)
        return kl_divergence(joint.reshape(-1), product.reshape(-1))

    def are_independent(
        self,
        first: str | Sequence[str],
        second: str | Sequence[str],
        given: str | Sequence[str] = (),
    ) -> Any:
        """Whether the joint law is the product of the marginals in every cell, up to rounding."""
        joint, product = self._joint_and_product(first, second, given)
        return (abs(joint - product) <= np.finfo(joint.dtype).eps ** 0.6 * product).all()

    def sample(self, key: Any, num_draws: int) -> dict[str, np.ndarray]:
        """Independent draws of every variable."""
        probs = np.asarray(self._joint())
        rng = np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))
        cells = rng.choice(probs.size, whole_number("num_draws", num_draws, 1), p=probs.ravel())
        places = zip(self.names, np.unravel_index(cells, probs.shape), strict=True)
        return {name: self._evaluate(name).ravel()[place] for name, place in places}

    def __repr__(self) -> str:
        if not isinstance(self.probs, np.ndarray | np.generic):
            return f"Table({', '.join(self.names)})"
        rows = [[*self.names, "p"]]
        for index, _ in zip(np.ndindex(self.probs.shape), range(_SHOWN_ROWS), strict=False):
            cell = (values[i] for values, i in zip(self.variables.values(), index, strict=True))
            rows.append([*map(str, cell), f"{self.probs[index]:.6g}"])
        notes = [f"given {', '.join(self.conditions)}"] if self.conditions else []
        if self.probs.size > _SHOWN_ROWS:
            notes.append(f"{self.probs.size - _SHOWN_ROWS:,} more rows")
        return as_text(rows, "; ".join(notes))

    def tree_flatten(self) -> tuple[tuple[Array], Any]:
        return (self.probs,), (tuple(self.variables.items()), self.conditions)

    @classmethod
    def tree_unflatten(cls, labels: Any, leaves: tuple[Array]) -> "Table":
        return _table(dict(labels[0]), leaves[0], labels[1])

    def _known(self, names: str | Sequence[str]) -> tuple[str, ...]:
        names = (names,) if isinstance(names, str) else tuple(names)
        for name in names:
            if not isinstance(name, str) or name not in self.variables:
                raise ModelError(f"No variable is named {name!r}. {suggest_name(name, self.names)}")
            if names.count(name) > 1:
                raise ModelError(f"'{name}' is named twice. Name each variable once.")
        return names

    def _axes_besides(self, names: Sequence[str]) -> tuple[int, ...]:
        return tuple(axis for axis, name in enumerate(self.names) if name not in names)

    def _normalised(self, condition: str) -> "Table":
        totals = self.probs.sum(self._axes_besides(self.conditions), keepdims=True)
        if not is_traced(totals) and not np.all(totals):
            raise ModelError(
                f"{condition} has probability 0, so nothing follows from it. Condition on a "
                "possible value with .given()."
            )
        return _table(self.variables, self.probs / totals, self.conditions)

    def _spread(self, variables: Mapping[str, Any]) -> Array:
        """`probs`, ready to broadcast over the axes of a larger table."""
        order = [self.names.index(name) for name in variables if name in self.variables]
        shape = [len(self.variables.get(name, [None])) for name in variables]
        return self.probs.transpose(order).reshape(shape)

    def _joint(self) -> Array:
        if self.conditions:
            raise ModelError(
                f"The table is conditional on {', '.join(self.conditions)}. Multiply it by their "
                "law, or fix their values with .given()."
            )
        return self.probs

    def _evaluate(self, quantity: Quantity) -> Array:
        if not callable(quantity):
            values = self.variables[self._known([quantity])[0]]
            is_mixed = len({isinstance(value, str) for value in values}) > 1
            array = np.array(values, object if is_mixed else None)
            return array.reshape([-1 if name == quantity else 1 for name in self.names])
        arguments = inspect.signature(quantity).parameters.values()
        names = [a.name for a in arguments if a.default is a.empty or a.name in self.variables]
        result = quantity(**{name: self._evaluate(name) for name in names})
        result = result if is_traced(result) else np.asarray(result)
        if result.ndim not in (0, len(self.names)):
            raise ModelError(f"The function gave shape {result.shape}; it must act elementwise.")
        return result

    def _numbers(self, quantity: Quantity) -> Array:
        values = self._evaluate(quantity)
        if values.dtype.kind not in "biuf":
            raise ModelError(
                f"{quantity!r} has values such as {values.flat[0]!r}; an average needs numbers. "
                "Pass a function that gives one for each value."
            )
        return values

    def _average(self, values: Array) -> Array:
        probs, values = alike(self._joint(), values)
        xp = namespace(probs)
        # What happens with probability 0 does not count, even if it is infinite.
        return (probs * xp.where((probs == 0) & ~xp.isfinite(values), 0, values)).sum()

    def _joint_and_product(self, *groups: str | Sequence[str]) -> tuple[Array, Array]:
        self._joint()
        names = [self._known(group) for group in groups]
        sizes = [math.prod(len(self.variables[name]) for name in group) for group in names]
        joint = self.marginal(*(name for group in names for name in group)).probs.reshape(sizes)
        totals = joint.sum((0, 1))
        second = joint.sum(0) / namespace(totals).where(totals == 0, 1, totals)
        return joint, joint.sum(1, keepdims=True) * second


def sum_of(*tables: Table, name: str = "total") -> Table:
    """The law of the sum of independent variables, one from each table. A table may repeat."""
    values: np.ndarray = np.zeros(1, int)
    probs: Array = np.ones(1)
    for table in tables:
        if not isinstance(table, Table) or len(table.names) != 1:
            raise ModelError("sum_of takes tables of one variable each. Take .marginal() first.")
        require_room("The sum", len(values) * table.probs.size, "Round the values to a grid")
        terms, (probs, added) = table._numbers(table.names[0]), alike(probs, table._joint())
        if _is_range(values) and _is_range(terms):
            values = np.append(values + terms[0], values[-1] + terms[1:])
            probs = namespace(probs).convolve(probs, added)
            continue
        sums, places = distinct(np.add.outer(values, terms))
        values, pairs, places = np.array(sums), (probs[:, None] * added).ravel(), places.ravel()
        if isinstance(pairs, np.ndarray):
            probs = np.bincount(places, pairs)
        else:
            probs = jax.ops.segment_sum(pairs, places, len(values))
    return _table({name: tuple(values.tolist())}, probs, ())


def _is_range(values: np.ndarray) -> bool:
    counted = values[0] + np.arange(len(values))
    return float(values[0]).is_integer() and np.array_equal(values, counted)


def _table(variables: dict[str, Any], probs: Array, conditions: Sequence[str]) -> Table:
    table = object.__new__(Table)
    table.variables, table.probs, table.conditions = variables, probs, tuple(conditions)
    return table
