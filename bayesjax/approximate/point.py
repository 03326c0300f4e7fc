"""Maximum likelihood and maximum a posteriori estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from bayesjax.approximate import report
from bayesjax.approximate.mode import MAX_DENSE, Mode
from bayesjax.approximate.objective import Objective
from bayesjax.approximate.peaks import find_peaks
from bayesjax.arrays import PyTree
from bayesjax.diagnostics.judged import Judged, warn_if_untrusted
from bayesjax.diagnostics.summary import Summary
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ModelError, citing
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target, build_target
from bayesjax.trees import map_leaves

_DENSE_BY_DEFAULT = 1000
_STEP = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class PointEstimate(Judged):
    """A maximum, its standard errors, and whether to trust them.

    Attributes:
        method: "mle" or "map".
        log_density: The value of what was maximised, with no Jacobian.
        num_gradients: Every gradient computed, those for the Hessian included.
    """

    method: str
    log_density: float
    num_gradients: int
    target: Target
    verdict: Verdict
    _mode: Mode
    _bounded: np.ndarray

    @property
    def unconstrained(self) -> np.ndarray:
        return self._mode.point.position

    @cached_property
    def estimate(self) -> Any:
        """The parameters' pytree on the natural scale, with NumPy leaves."""
        return self.target.constrain(self.unconstrained.copy())

    @property
    def num_parameters(self) -> int:
        """The number of free values. A simplex of k entries has k - 1."""
        return self.target.dimension

    @cached_property
    def log_likelihood(self) -> float | None:
        """At the estimate. None for the MAP of a plain function, which has no separate prior."""
        if self.method == "mle":
            return self.log_density
        if self.target.log_likelihood is None:
            return None
        with computing_in(self.target.dtype):
            return Objective(self.target, "likelihood")(self.unconstrained).value

    @cached_property
    def on_boundary(self) -> tuple[str, ...]:
        """The entries whose estimate is the edge of their constraint."""
        return _boundary_names(self.target, self._mode)

    @cached_property
    def standard_error(self) -> Any:
        """Like `estimate`, from the observed information. NaN for entries on the boundary."""
        return map_leaves(lambda _, slopes: np.sqrt(np.sum(slopes**2, axis=0)), self._slopes)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Between the scalars of `estimate`, in the order of the rows of `summary()`."""
        named = self.target.named(self._slopes)
        slopes = report.as_columns(named, len(next(iter(named.values()))))
        return slopes.T @ slopes

    def summary(self, probs: Sequence[float] = (0.025, 0.975)) -> Summary:
        """Each scalar's estimate, standard error and Wald limits at `probs`."""
        levels = report.quantile_levels(probs)
        named = self.target.named(self.estimate)
        centre = report.as_columns(named, 1)[0]
        error = np.full_like(centre, np.nan)
        if self._mode.factor is not None:
            error = report.as_columns(self.target.named(self.standard_error), 1)[0]
        scores = [NormalDist().inv_cdf(p) if 0 < p < 1 else (p - 0.5) * np.inf for p in levels]
        values = np.column_stack([centre, error, centre[:, None] + np.outer(error, scores)])
        shapes = {name: np.shape(value) for name, value in named.items()}
        return report.Table(shapes, ("estimate", "se"), levels, values)

    @cached_property
    def _slopes(self) -> Any:
        """The delta method: how each natural value moves along each column of the factor."""
        factor, target = self._mode.factor, self.target
        if factor is None:
            reason = self._mode.failure or "The Hessian was skipped; pass standard_errors=True."
            raise ModelError(f"This estimate has no standard errors. {reason}")
        columns = factor.T if factor.size else np.zeros((1, target.dimension))
        widths = np.abs(columns[:, self._bounded]).max(axis=1, initial=1.0)
        steps = _STEP / widths
        ends = self.unconstrained + np.multiply.outer([1, -1], steps[:, None] * columns)
        slopes = map_leaves(
            lambda _, x: (np.subtract(*x, dtype=float).T / (2 * steps)).T, target.constrain(ends)
        )
        named, masks = target.named(slopes), target.layout.split(self._mode.boundary.coordinates)
        for name, mask in zip(target.layout.slices, masks, strict=True):
            if name in named and mask.any():
                is_entrywise = mask.shape == named[name].shape[1:]
                named[name][:, mask if is_entrywise else mask.any(axis=-1)] = np.nan
        return slopes

    def __repr__(self) -> str:
        quantity = "log likelihood" if self.method == "mle" else "log density"
        return (
            f"{self.method.upper()} in {self.num_parameters:,} dimensions ({quantity} "
            f"{self.log_density:.8g}; {self.num_gradients:,} gradients)\n{self.verdict}"
        )


def mle(
    model: Any,
    init: PyTree = None,
    *,
    data: Any = None,
    constraints: Any = None,
    starts: PyTree = None,
    standard_errors: bool | None = None,
) -> PointEstimate:
    """The maximum of the likelihood, with standard errors.

    A `Model`'s priors are left out, though their supports still bound the search. A plain
    function is taken to be the log likelihood. The arguments are those of `map_estimate`.
    """
    target = build_target(model, init, starts=starts, data=data, constraints=constraints)
    result = _maximise(target, "mle", starts is not None, standard_errors)
    return warn_if_untrusted(result)


def map_estimate(
    model: Any,
    init: PyTree = None,
    *,
    data: Any = None,
    constraints: Any = None,
    starts: PyTree = None,
    standard_errors: bool | None = None,
) -> PointEstimate:
    """The mode of the posterior on the natural scale, with standard errors.

    Args:
        model: A `Model`, or `logdensity(params)`, or `logdensity(params, data)`.
        init: Where to start, on the natural scale. A `Model` needs none.
        data: Any pytree. New data of the same shapes reuse the compiled program.
        constraints: Entries of `bj.constraints`, in the structure of `init`.
        starts: In place of `init`, several starts along a leading axis. The best end is kept,
            and no other peak is looked for.
        standard_errors: Whether to measure the Hessian, which also confirms the maximum. It
            takes two gradients a dimension, and is the default up to 1000 dimensions.

    Raises:
        ModelError: If the input cannot be used, there is no maximum, or the Hessian is singular.

    Warns:
        ConvergenceWarning: If the maximum is not confirmed, lies on a boundary, or has a rival.
    """
    target = build_target(model, init, starts=starts, data=data, constraints=constraints)
    result = _maximise(target, "map", starts is not None, standard_errors)
    return warn_if_untrusted(result)


def _maximise(
    target: Target, method: str, is_exact: bool, standard_errors: bool | None
) -> PointEstimate:
    report.refuse_discrete(target, "mle" if method == "mle" else "map_estimate")
    hessian = _wants_hessian(standard_errors, target.dimension)
    objective = Objective(target, "likelihood" if method == "mle" else "natural")
    with computing_in(target.dtype), np.errstate(all="ignore"), citing(target.warnings):
        peaks = find_peaks(objective, is_exact=is_exact, hessian=hessian, by_mass=False)
    mode = peaks.best
    faults, notes = [mode.failure, *peaks.faults(objective)], []
    if edge := _boundary_names(target, mode):
        faults.append(
            f"The maximum lies on the boundary for {objective.names(mode.boundary.coordinates)}. "
            f"The estimate is that limit, with no standard error; the other standard errors hold "
            f"{'it' if len(edge) == 1 else 'those entries'} fixed. For an interval, use bj.sample."
        )
    elif not mode.failure:
        faults += target.precision_problems(mode.point.position, mode.sd, mode.point.value)
    if not hessian and standard_errors is None:
        notes.append(
            f"Above {_DENSE_BY_DEFAULT:,} dimensions the Hessian is skipped, so there are no "
            "standard errors and a flat direction would go unnoticed."
        )
    verdict = report.judge(target, faults, notes)
    return PointEstimate(
        method, mode.point.value, objective.num_gradients, target, verdict, mode, objective.bounded
    )


def _wants_hessian(standard_errors: bool | None, dimension: int) -> bool:
    if standard_errors is None:
        return dimension <= _DENSE_BY_DEFAULT
    if not isinstance(standard_errors, bool | np.bool_):
        raise ModelError(f"standard_errors is {standard_errors!r}; it must be True, False or None.")
    if standard_errors and dimension > MAX_DENSE:
        raise ModelError(
            f"Standard errors need a dense Hessian, which is limited to {MAX_DENSE:,} dimensions, "
            f"and the model has {dimension:,}. Pass standard_errors=False."
        )
    return bool(standard_errors)


def _boundary_names(target: Target, mode: Mode) -> tuple[str, ...]:
    coordinates = np.flatnonzero(mode.boundary.coordinates).tolist()
    return tuple(dict.fromkeys(map(target.coordinate_name, coordinates)))
