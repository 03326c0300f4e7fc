"""A density evaluated on a product grid: the user's, or one that fans out from the mode."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayesjax.approximate import report
from bayesjax.arrays import is_real, to_array
from bayesjax.errors import ModelError
from bayesjax.models.layout import lay_out
from bayesjax.models.model import Model
from bayesjax.models.recording import map_points
from bayesjax.models.target import Target, build_target
from bayesjax.trees import suggest_name

_MAX_NODES = 2e7
# How far the default grid reaches: in standard deviations, and on a log or logit scale.
_REACH = {1: 1e6, 2: 1e3, 3: 30.0}
_BOUNDED_REACH = 60.0


class Mesh(NamedTuple):
    target: Target
    axes: list[np.ndarray]  # of the target's vector
    log_masses: np.ndarray
    beyond: np.ndarray  # for each axis, the marginal density just outside it over the highest

    def points(self) -> np.ndarray:
        return _product(self.axes)


def cell_widths(nodes: np.ndarray) -> np.ndarray:
    """The weights of the trapezoid rule."""
    return np.diff(np.concat([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]]))


def around(
    target: Target, centre: np.ndarray, spread: np.ndarray, bounded: np.ndarray, count: int
) -> Mesh:
    """Nodes at centre + spread · sinh(u) for even steps of u, which suit any kind of tail."""
    _refuse_oversized([count] * len(centre))
    reach = np.minimum(_REACH[len(centre)], np.where(bounded, _BOUNDED_REACH / spread, np.inf))
    steps = np.outer(np.asinh(reach), np.linspace(-1, 1, count + 2))
    padded = centre[:, None] + spread[:, None] * np.sinh(steps)
    widths = spread[:, None] * np.cosh(steps[:, 1:-1]) * (steps[:, 1:2] - steps[:, :1])
    values = _evaluate(target, list(padded))
    # Far out, values overflow or round onto their bounds.
    values[~np.isfinite(values)] = -np.inf
    return _mesh(target, list(padded), list(widths), values)


def chosen_mesh(source: Any, grid: Any, data: Any, constraints: Any) -> Mesh:
    is_named = isinstance(grid, Mapping)
    axes = [_read_axis(*item) for item in (grid.items() if is_named else [("x", grid)])]
    _refuse_oversized([len(nodes) for nodes in axes])
    middles = [nodes[len(nodes) // 2] for nodes in axes]
    middle = dict(zip(grid, middles, strict=True)) if is_named else middles[0]
    if hasattr(source, "to_target"):
        source, data = _natural_density(source, middle, data, constraints), data or {}
    target = build_target(source, middle, data=data, gradient=False)
    padded = [np.concat([[2 * x[0] - x[1]], x, [2 * x[-1] - x[-2]]]) for x in axes]
    values = _evaluate(target, padded)
    for axis, parameter in enumerate(lay_out(middle, None, constraints)[0].parameters):
        nodes, along = padded[axis], np.moveaxis(values, axis, 0)
        along[(nodes < parameter.constraint.low) | (nodes > parameter.constraint.high)] = -np.inf
        # At an end of the range, NaN is the likes of 0 · log 0 or a scale of 0.
        ends = [0, 1, -2, -1]
        along[ends] = np.where(np.isnan(along[ends]), -np.inf, along[ends])
    inner = values[(slice(1, -1),) * len(axes)]
    if (is_bad := ~(inner < np.inf)).any():
        node = _product(axes)[tuple(np.argwhere(is_bad)[0])]
        raise ModelError(f"A node of `grid` is not valid. {target.explain_bad_start(node)}")
    return _mesh(target, padded, [cell_widths(nodes) for nodes in axes], values)


def _natural_density(model: Any, middle: Any, data: Any, constraints: Any) -> Any:
    """A `Model` as a plain function, so that nodes may lie on or past the ends of a support."""
    if not (isinstance(model, Model) and isinstance(middle, dict)):
        raise ModelError(
            "`grid` needs a function, or a bj.Model and a dict of nodes. Leave it out."
        )
    target = build_target(model, data=data, constraints=constraints, gradient=False)
    report.refuse_discrete(target, "grid_posterior")
    shapes = {parameter.name: parameter.shape for parameter in target.layout.parameters}
    for name in middle.keys() - shapes.keys():
        raise ModelError(
            f"`grid` names {name!r}, which is not a parameter. {suggest_name(str(name), shapes)}"
        )
    for name, shape in shapes.items():
        if shape or name not in middle:
            found = f"has shape {shape}" if shape else "is missing"
            raise ModelError(
                f"`grid` must hold every parameter, all scalars, and {name!r} {found}."
            )

    def log_density(params: dict[str, Any], data: Any) -> Any:
        terms = jnp.stack([term.sum() for term in model.log_probs({**data, **params}).values()])
        return jnp.where((terms == -jnp.inf).any(), -jnp.inf, terms.sum())

    return log_density


def _read_axis(name: Any, given: Any) -> np.ndarray:
    nodes = to_array(given)
    if nodes is not None and is_real(nodes) and nodes.ndim == 1 and len(nodes) > 2:
        nodes = nodes.astype(np.float64)
        if np.isfinite(nodes).all() and (np.diff(nodes) > 0).all():
            return nodes
    raise ModelError(
        f"The grid for {name!r} is {given!r:.60}; it must be three or more finite numbers in "
        "rising order, such as np.linspace(0, 1, 101)."
    )


def _refuse_oversized(counts: list[int]) -> None:
    if (total := math.prod(count + 2 for count in counts)) > _MAX_NODES:
        raise ModelError(
            f"The grid needs {total:,} evaluations, and the limit is {_MAX_NODES:,.0f}. Use fewer "
            "nodes, or bj.sample."
        )


def _product(axes: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1)


def _evaluate(target: Target, axes: list[np.ndarray]) -> np.ndarray:
    return map_points(target.lift(target.joint.log_density, target.points[0]), _product(axes))


def _mesh(
    target: Target, padded: list[np.ndarray], widths: list[np.ndarray], values: np.ndarray
) -> Mesh:
    """`padded` and `values` have one more node at each end of each axis than the mesh."""
    axes, inner = [nodes[1:-1] for nodes in padded], (slice(1, -1),) * len(padded)
    if (top := values[inner].max()) == -np.inf:
        node = np.array([nodes[len(nodes) // 2] for nodes in axes])
        raise ModelError(f"No node of the grid has any mass. {target.explain_bad_start(node)}")
    beyond = []
    for axis in range(len(axes)):
        marginal = np.exp(np.moveaxis(values, axis, 0)[(slice(None), *inner[1:])] - top)
        for others in reversed(widths[:axis] + widths[axis + 1 :]):
            marginal = marginal @ others
        beyond.append(marginal[[0, -1]].max() / marginal[1:-1].max())
    log_widths = functools.reduce(np.add.outer, map(np.log, widths))
    return Mesh(target, axes, values[inner] + log_widths, np.array(beyond))
