"""The posterior of one to three parameters by quadrature."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesjax.approximate import report
from bayesjax.approximate.meshes import Mesh, around, cell_widths, chosen_mesh
from bayesjax.approximate.objective import Objective
from bayesjax.approximate.peaks import find_peaks
from bayesjax.arguments import whole_number
from bayesjax.arrays import PyTree
from bayesjax.diagnostics.judged import Judged, warn_if_untrusted
from bayesjax.diagnostics.summary import Summary
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ModelError
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target, build_target

_NODES = {1: 2001, 2: 301, 3: 81}
_PASSES = 3
# Subgrids of every second node may differ by this much in their share of the mass.
_MOST_IMBALANCE = 0.05
_MOST_BEYOND = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class GridPosterior(Judged):
    """The posterior as probabilities on a grid, which has one axis for each parameter.

    Attributes:
        nodes: The parameters' pytree on the natural scale. Each leaf starts with the grid's axes.
        probabilities: The mass of each node. They sum to 1.
        log_evidence: The log of the density's integral.
    """

    nodes: Any
    probabilities: np.ndarray
    log_evidence: float
    verdict: Verdict
    _named: dict[str, np.ndarray]

    def marginal(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of one scalar, named as in `summary()`, and its density at each."""
        labels = report.labels(self._shapes)
        if name not in labels:
            raise ModelError(f"There is no scalar {name!r}. Choose from {', '.join(labels[:8])}.")
        values, masses = self._merged(self._columns[:, labels.index(name)])
        if not 1 < len(values) <= max(self.probabilities.shape):
            raise ModelError(f"{name!r} does not follow one axis of the grid. Use summary().")
        widths = cell_widths(values)
        return values, masses / np.where(widths > 0, widths, np.inf)

    def summary(self, probs: Sequence[float] = report.PROBS) -> Summary:
        """Mean, spread and the quantiles at `probs` of every scalar."""
        levels, rows = report.quantile_levels(probs), []
        for values, masses in map(self._merged, self._columns.T):
            values, masses = values[masses > 0], masses[masses > 0]
            mean = masses @ values
            below = np.cumsum(masses) - masses / 2
            below[0], below[-1] = 0, 1
            sd = np.linalg.norm(np.sqrt(masses) * (values - mean))
            rows.append([mean, sd, *np.interp(levels, below, values)])
        return report.Table(self._shapes, ("mean", "sd"), levels, np.array(rows))

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: x.shape[self.probabilities.ndim :] for name, x in self._named.items()}

    @functools.cached_property
    def _columns(self) -> np.ndarray:
        return report.as_columns(self._named, self.probabilities.size)

    def _merged(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, places = np.unique(column, return_inverse=True)
        return values, np.bincount(places, self.probabilities.ravel())

    def __repr__(self) -> str:
        size = " x ".join(map(str, self.probabilities.shape))
        return f"Posterior on {size} nodes (log evidence {self.log_evidence:.8g})\n{self.verdict}"


def grid_posterior(
    model: Any,
    init: PyTree = None,
    *,
    data: Any = None,
    constraints: Any = None,
    grid: Mapping[str, Any] | Any = None,
    num_nodes: int | None = None,
) -> GridPosterior:
    """The posterior and its evidence by the trapezoid rule.

    Args:
        model: A `Model`, or `logdensity(params)`, or `logdensity(params, data)`.
        init: Where to start looking for the mode. A `Model` or a `grid` needs none.
        data: Any pytree.
        constraints: Entries of `bj.constraints`, in the structure of the parameters.
        grid: The rising nodes of each scalar parameter on the natural scale, evenly spaced or
            not. By default, up to three dimensions get nodes that fan out from the mode.
        num_nodes: Along each axis of the default grid.

    Raises:
        ModelError: If the input cannot be used, or the posterior is improper.

    Warns:
        ConvergenceWarning: If the grid is too coarse, or cuts off part of the posterior.
    """
    with np.errstate(all="ignore"):
        if grid is None:
            target = build_target(model, init, data=data, constraints=constraints)
            mesh = _default_mesh(target, num_nodes)
        elif init is not None or num_nodes is not None:
            raise ModelError("`grid` fixes the nodes, so leave out `init` and `num_nodes`.")
        else:
            mesh = chosen_mesh(model, grid, data, constraints)
        target, points = mesh.target, mesh.points()
        probabilities, log_evidence = _normalise(mesh)
        verdict = report.judge(target, [_cut_off(mesh), _too_coarse(probabilities)])
    nodes = target.constrain(points)
    result = GridPosterior(nodes, probabilities, log_evidence, verdict, target.named(nodes))
    return warn_if_untrusted(result)


def _default_mesh(target: Target, num_nodes: int | None) -> Mesh:
    report.refuse_discrete(target, "grid_posterior")
    if target.dimension not in _NODES:
        raise ModelError(
            f"The default grid is limited to {len(_NODES)} dimensions, and the model has "
            f"{target.dimension}. Use bj.laplace or bj.sample."
        )
    count = _NODES[target.dimension] if num_nodes is None else num_nodes
    count = whole_number("num_nodes", count, 5)
    objective, singular = Objective(target), None
    search = functools.partial(find_peaks, objective, is_exact=False, by_mass=True)
    with computing_in(target.dtype):
        try:
            peaks = search(hessian=True)
        except ModelError as error:
            # A flat top, as of a uniform density, is no obstacle if the mass ends somewhere.
            peaks, singular = search(hessian=False), error
    tops = np.array([mode.point.position for mode in (peaks.best, *peaks.rivals)])
    centre, spread = tops.mean(axis=0), peaks.best.sd + tops.std(axis=0)
    for _ in range(_PASSES):
        mesh = around(target, centre, spread, objective.bounded, count)
        if singular is not None and _cut_off(mesh):
            raise singular
        probabilities = _normalise(mesh)[0]
        if peaks.rivals or not _too_coarse(probabilities):
            break
        centre, spread = _middle_and_spread(mesh, probabilities)
    return mesh


def _normalise(mesh: Mesh) -> tuple[np.ndarray, float]:
    top = mesh.log_masses.max()
    masses = np.exp(mesh.log_masses - top)
    return masses / masses.sum(), float(top + math.log(masses.sum()))


def _along(array: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1).sum(axis=1)


def _middle_and_spread(mesh: Mesh, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    quantiles = []
    for axis, nodes in enumerate(mesh.axes):
        masses = _along(probabilities, axis)
        quantiles.append(np.interp([0.16, 0.5, 0.84], np.cumsum(masses) - masses / 2, nodes))
    low, middle, high = np.transpose(quantiles)
    return middle, (high - low) / 2


def _cut_off(mesh: Mesh) -> str | None:
    axes = np.flatnonzero(mesh.beyond > _MOST_BEYOND).tolist()
    if not axes:
        return None
    return (
        f"The grid cuts off the posterior of {', '.join(map(mesh.target.coordinate_name, axes))}. "
        "Pass a wider `grid`, declare its bounds in `constraints`, or check that it is proper."
    )


def _too_coarse(probabilities: np.ndarray) -> str | None:
    halves = [slice(0, None, 2), slice(1, None, 2)]
    shares = [
        probabilities[index].sum() for index in itertools.product(halves, repeat=probabilities.ndim)
    ]
    if np.abs(np.array(shares) * len(shares) - 1).max() <= _MOST_IMBALANCE:
        return None
    return (
        "The grid is too coarse: the answer changes when every second node is dropped. Put more "
        "nodes where the posterior is, or use bj.sample."
    )
