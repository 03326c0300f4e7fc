"""Where each parameter lies in the unconstrained vector, and the maps to and from it."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesjax.arrays import is_real, to_array
from bayesjax.distributions.constraints import Array, Constraint, Shape, real
from bayesjax.errors import ModelError
from bayesjax.models.frames import open_frames
from bayesjax.trees import (
    Path,
    display_name,
    entry_name,
    leaves_by_path,
    map_leaves,
    suggest_name,
)


@dataclass(frozen=True)
class Parameter:
    """One leaf of the user's pytree."""

    path: Path
    name: str
    shape: Shape
    constraint: Constraint
    free_shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.free_shape)


class Layout:
    """The parameters side by side in one vector, in the order in which they were written."""

    def __init__(self, tree: Any, shapes: dict[Path, Shape], constraints: Any) -> None:
        chosen = _match_constraints(constraints, list(shapes))
        self.parameters = [_parameter(path, shapes[path], chosen[path]) for path in shapes]
        self._template = map_leaves(lambda path, leaf: object(), tree)
        self._ends = list(itertools.accumulate(parameter.size for parameter in self.parameters))
        self.dimension = self._ends[-1] if self._ends else 0
        if not self.dimension:
            raise ModelError(
                "There is nothing to sample: the parameters hold no free values. Give `init` "
                "a starting value for each, such as {'mu': 0.0, 'beta': np.zeros(3)}."
            )
        names = [parameter.name for parameter in self.parameters]
        if len(set(names)) < len(names):
            repeated = max(names, key=names.count)
            raise ModelError(f"Two parameters are both shown as '{repeated}'. Rename one.")

    def split(self, x: Array) -> list[Array]:
        """The free values of each parameter, from vectors of shape (..., dimension)."""
        xp = x.__array_namespace__()
        parts = xp.split(x, self._ends[:-1], axis=-1) if len(self._ends) > 1 else [x]
        return [
            part
            if len(parameter.free_shape) == 1
            else part.reshape((*x.shape[:-1], *parameter.free_shape))
            for parameter, part in zip(self.parameters, parts, strict=True)
        ]

    def constrain(self, parts: list[Array]) -> Any:
        """The user's pytree on the natural scale, from the result of `split`."""
        values = {
            parameter.path: parameter.constraint.constrain(free)
            for parameter, free in zip(self.parameters, parts, strict=True)
        }
        return map_leaves(values.get, self._template)

    def log_jacobians(self, parts: list[Array]) -> list[Array]:
        """One term for each constrained parameter, from the result of `split`."""
        return [
            parameter.constraint.log_jacobian(free)
            for parameter, free in zip(self.parameters, parts, strict=True)
            if parameter.constraint is not real
        ]

    def named(self, tree: Any) -> dict[str, Any]:
        """The leaves of a pytree like the user's, by display name, in the order written."""
        leaves = leaves_by_path(tree)
        return {parameter.name: leaves[parameter.path] for parameter in self.parameters}

    @property
    def slices(self) -> dict[str, slice]:
        """The coordinates of each parameter."""
        pairs = zip(self.parameters, self._ends, strict=True)
        return {parameter.name: slice(end - parameter.size, end) for parameter, end in pairs}

    def coordinate_name(self, coordinate: int) -> str:
        """The entry behind a coordinate, or its vector or matrix if entries share coordinates."""
        position = int(np.searchsorted(self._ends, coordinate, side="right"))
        parameter = self.parameters[position]
        offset = coordinate - (self._ends[position] - parameter.size)
        index = np.unravel_index(offset, parameter.free_shape)
        if parameter.free_shape != parameter.shape:
            index = index[:-1]
        return entry_name(parameter.name, index)


def lay_out(init: Any, starts: Any, constraints: Any) -> tuple[Layout, np.ndarray]:
    """The layout, and the unconstrained `starts` or else `init` as rows of a matrix."""
    if init is None and starts is None:
        raise ModelError(
            "The parameters are unknown. Give `init`, one value for each such as {'mu': 0.0}, "
            "or `starts`, the same with a leading axis for the chains."
        )
    init, starts = open_frames(init, dict), open_frames(starts, dict)
    values = read_values(init, "init")
    shapes = {path: value.shape for path, value in values.items()}
    if starts is not None:
        values = read_values(starts, "starts")
        start_shapes = shapes_of_one_chain(values)
        if init is None:
            shapes = start_shapes
        elif start_shapes != shapes:
            raise ModelError(
                f"`starts` must be `init` with a leading axis for the chains. `init` holds "
                f"{_list_shapes(shapes)}, and one chain of `starts` {_list_shapes(start_shapes)}."
            )
    layout = Layout(starts if init is None else init, shapes, constraints)
    columns = [_unconstrain(p, values[p.path], starts is not None) for p in layout.parameters]
    return layout, np.concat(columns, axis=1)


def read_values(tree: Any, argument: str) -> dict[Path, np.ndarray]:
    """The leaves of `init` or `starts`, as float64 arrays."""
    values = {}
    for path, leaf in leaves_by_path(tree).items():
        array = to_array(leaf)
        if array is None or not is_real(array):
            raise ModelError(
                f"'{display_name(path)}' in `{argument}` is {leaf!r:.60}. Parameters must be real "
                "numbers or arrays of them; pass anything else in `data`."
            )
        values[path] = array.astype(np.float64)
    return values


def shapes_of_one_chain(starts: dict[Path, np.ndarray]) -> dict[Path, Shape]:
    """The shapes behind the leading axis, which all of `starts` must share."""
    counts = {value.shape[:1] for value in starts.values()}
    if len(counts) > 1 or counts & {(), (0,)}:
        found = _list_shapes({path: value.shape for path, value in starts.items()})
        raise ModelError(
            "Every array in `starts` needs a leading axis with one entry for each chain, but it "
            f"holds {found}. To give a single point, use `init`."
        )
    return {path: value.shape[1:] for path, value in starts.items()}


def _list_shapes(shapes: dict[Path, Shape]) -> str:
    return ", ".join(f"'{display_name(path)}' of shape {shape}" for path, shape in shapes.items())


def _match_constraints(constraints: Any, paths: list[Path]) -> dict[Path, Constraint]:
    """The constraint of each parameter, which may be given for any subtree that holds it."""
    subtrees: dict[str, list[Path]] = {}
    for path in paths:
        for depth in range(1, len(path) + 1):
            subtrees.setdefault(display_name(path[:depth]), []).append(path)
        if not path:
            subtrees[display_name(path)] = [path]
    chosen = dict.fromkeys(paths, real)
    for path, constraint in leaves_by_path(constraints).items():
        name = display_name(path)
        if not isinstance(constraint, Constraint):
            raise ModelError(
                f"The constraint for '{name}' is {constraint!r:.60}. Use one from "
                "bayesjax.constraints, such as positive or interval(0, 10)."
            )
        if path and name not in subtrees:
            raise ModelError(_unknown_parameter(path, subtrees))
        chosen.update(dict.fromkeys(subtrees[name] if path else paths, constraint))
    return chosen


def _unknown_parameter(path: Path, subtrees: dict[str, list[Path]]) -> str:
    name, parent = display_name(path), display_name(path[:-1])
    if subtrees.get(parent) == [path[:-1]]:
        remedy = (
            f"'{parent}' is one array, which takes one constraint. Give its bounds as arrays, or "
            "split it into a dict of parameters."
        )
    else:
        remedy = suggest_name(name, subtrees)
    return f"`constraints` names '{name}', which is not a parameter. {remedy}"


def _parameter(path: Path, shape: Shape, constraint: Constraint) -> Parameter:
    name = display_name(path)
    try:
        return Parameter(path, name, shape, constraint, constraint.free_shape(shape))
    except ModelError as error:
        raise ModelError(f"The constraint {constraint} does not suit '{name}': {error}.") from None


def _unconstrain(parameter: Parameter, value: np.ndarray, has_chains: bool) -> np.ndarray:
    """Check the starting values of one parameter, and return a row of free values per chain."""
    constraint = parameter.constraint
    value = value if has_chains else value[None]
    valid, requirement = np.isfinite(value), "finite"
    if valid.all():
        valid = constraint.contains(value)
        requirement = f"{constraint.requirement}, as its constraint is {constraint}"
    if not valid.all():
        chain, *index = np.argwhere(~valid)[0]
        found = np.array2string(value[chain, *index], threshold=16)
        source = f"chain {chain} of `starts`" if has_chains else "`init`"
        raise ModelError(
            f"{entry_name(parameter.name, index)} is {found} in {source}. "
            f"Start from a value that is {requirement}."
        )
    return constraint.unconstrain(value).reshape(len(value), parameter.size)
