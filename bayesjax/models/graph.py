"""The variables of a Model, who reads whom, and the one walk through them."""

import dataclasses
import dis
import graphlib
import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayesjax.arrays import is_real
from bayesjax.distributions.base import Distribution
from bayesjax.errors import ModelError
from bayesjax.models.failures import VariableFailure
from bayesjax.models.precision import is_width_clash

_SHAPE_ATTRIBUTES = ("shape", "size", "ndim")


@dataclass(frozen=True, eq=False)
class Factor:
    """A free term of a Model's log density. The entries of an array are summed.

    It counts as likelihood, and has no pointwise terms and no draws.
    """

    log_density: Any


@dataclass(frozen=True)
class Node:
    """One name in a Model. `measured` are arguments that it reads for their shapes alone."""

    name: str
    definition: Any
    arguments: tuple[inspect.Parameter, ...]
    parents: tuple[str, ...]
    measured: tuple[str, ...] = ()
    position: int = 0

    @property
    def inputs(self) -> tuple[str, ...]:
        """The arguments that come from the data."""
        return tuple(p.name for p in self.arguments if p.name not in self.parents + self.measured)

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The distribution, factor or derived value, given the parents and the data."""
        if not callable(self.definition):
            return self.definition
        given = {p.name: values.get(p.name, p.default) for p in self.arguments}
        for name in self.measured:
            given[name] = jax.ShapeDtypeStruct(np.shape(given[name]), np.float32)
        leading = [given.pop(p.name) for p in self.arguments if p.kind is p.POSITIONAL_ONLY]
        result = self.attempt(self.definition, *leading, **given)
        _check_result(self.name, result)
        return result

    def attempt(self, function: Callable, /, *args: Any, **kwargs: Any) -> Any:
        """Call code of the user's, and lay any failure to this variable."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if is_width_clash(error):
                raise
            raise VariableFailure(self.name, self.position, _text_hint(kwargs)) from error


def build_graph(definitions: dict[str, Any]) -> dict[str, Node]:
    """The nodes by name, parents first, and otherwise in the order written."""
    nodes = {name: _node(name, definition, definitions) for name, definition in definitions.items()}
    while cycle := _find_cycle(nodes):
        edges = zip(cycle, cycle[1:], strict=False)
        edge = next((e for e in edges if _only_measures(nodes[e[1]].definition, e[0])), None)
        if edge is None:
            raise ModelError(
                f"The model has a cycle: {' -> '.join(cycle)}. No variable may depend on itself. "
                "To read earlier observations, pass them in `data` under another name, or write "
                "the likelihood as a Factor."
            )
        parent, child = edge[0], nodes[edge[1]]
        others = tuple(name for name in child.parents if name != parent)
        measured = (*child.measured, parent)
        nodes[child.name] = dataclasses.replace(child, parents=others, measured=measured)
    order = enumerate(_parents_first(nodes))
    return {name: dataclasses.replace(nodes[name], position=place) for place, name in order}


def walk(
    nodes: dict[str, Node],
    data: Mapping[str, Any],
    settle: Callable[[Node, Distribution], Any],
    evaluate: Callable[[Node, Mapping[str, Any]], Any] = Node.evaluate,
) -> dict[str, Any]:
    """The value of every node, where `settle` gives that of each one with a distribution."""
    values = dict(data)
    for name, node in nodes.items():
        result = evaluate(node, values)
        values[name] = settle(node, result) if isinstance(result, Distribution) else result
    return {name: values[name] for name in nodes}


def _node(name: str, definition: Any, names: Mapping[str, Any]) -> Node:
    if isinstance(definition, Distribution | Factor):
        return Node(name, definition, (), ())
    if isinstance(definition, type) or hasattr(definition, "log_prob") or not callable(definition):
        raise ModelError(
            f"'{name}' is {definition!r:.60}. It must be one of bayesjax.distributions, such as "
            "Normal(0, 1), or a function of other variables and data. Pass constants in `data`."
        )
    try:
        arguments = tuple(inspect.signature(definition).parameters.values())
    except ValueError:
        arguments = None
    if arguments is None or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in arguments):
        raise ModelError(
            f"The function for '{name}' must name each variable and entry of the data that it "
            "reads, as in `lambda mu, x: ...`."
        )
    return Node(name, definition, arguments, tuple(p.name for p in arguments if p.name in names))


def _find_cycle(nodes: dict[str, Node]) -> list[str]:
    try:
        graphlib.TopologicalSorter({name: node.parents for name, node in nodes.items()}).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def _parents_first(nodes: dict[str, Node]) -> Iterator[str]:
    waiting = dict(nodes)
    while waiting:
        name = next(n for n, node in waiting.items() if waiting.keys().isdisjoint(node.parents))
        del waiting[name]
        yield name


def _only_measures(function: Any, name: str) -> bool:
    """Whether `name` occurs only as `len(name)`, `name.shape` and the like.

    That is no dependence. The function then gets a stand-in with no values, so a mistake here
    can only end in an error.
    """
    if not inspect.isfunction(function):
        return False
    steps = [step for step in dis.get_instructions(function) if step.opname != "PUSH_NULL"]
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        loaded = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if ("LOAD_FAST" in step.opname or step.opname in ("LOAD_DEREF", "LOAD_CLOSURE")) and (
            name in loaded
        ):
            by_attribute = after.opname == "LOAD_ATTR" and after.argval in _SHAPE_ATTRIBUTES
            by_call = before.argval in ("len", *_SHAPE_ATTRIBUTES) and "CALL" in after.opname
            if loaded.index(name) < len(loaded) - 1 or not (by_attribute or by_call):
                return False
    return True


def _is_numeric(value: Any) -> bool:
    is_array = isinstance(value, jax.Array | np.ndarray | np.generic)
    return is_real(value) if is_array else isinstance(value, numbers.Real)


def _check_result(name: str, result: Any) -> None:
    value = result.log_density if isinstance(result, Factor) else result
    is_private = name.startswith("_") and value is result and result is not None
    if not (isinstance(result, Distribution) or is_private or _is_numeric(value)):
        hint = " Is `return` missing?" if result is None else ""
        raise ModelError(
            f"The function for '{name}' returned {result!r:.60}. It must return one of "
            f"bayesjax.distributions, a number or array, or a Factor of one.{hint}"
        )


def _text_hint(arguments: dict[str, Any]) -> str:
    for name, value in arguments.items():
        if isinstance(value, np.ndarray) and not is_real(value):
            return (
                f"data '{name}' holds text or categories, which cannot serve as numbers or "
                f"indices. Pass codes from 0, such as np.unique({name}, return_inverse=True)[1]."
            )
    return ""
