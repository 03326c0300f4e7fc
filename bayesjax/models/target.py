"""The Target: all that an inference method knows about a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bayesjax.errors import ModelError
from bayesjax.models import precision
from bayesjax.models.arrays import is_key
from bayesjax.models.broadcasts import broadcast_warnings
from bayesjax.models.compiled import compile_once
from bayesjax.models.data import Data, data_name, describe_non_finite
from bayesjax.models.density import Density
from bayesjax.models.layout import Layout, lay_out
from bayesjax.models.program import Trace
from bayesjax.models.tracing import trace_density
from bayesjax.models.trees import entry_name, leaves_by_path


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """A log density on an unconstrained vector, and the way back to the user's parameters."""

    density: Density
    layout: Layout
    points: np.ndarray  # `init` or `starts`, unconstrained: (1 or chains, dimension)
    inputs: tuple[tuple[str, Any], ...]  # the arrays that the density reads, named and as given
    notes: tuple[str, ...]  # worth knowing about the fit
    warnings: tuple[str, ...]  # reasons not to trust it

    @property
    def dimension(self) -> int:
        return self.layout.dimension

    @property
    def dtype(self) -> np.dtype:
        return self.density.dtype

    @property
    def fixed(self) -> dict[str, np.ndarray]:
        """Masks of the entries that are constant by construction, for names that have some."""
        masks = {p.name: p.constraint.fixed(p.shape) for p in self.layout.parameters}
        return {name: mask for name, mask in masks.items() if mask.any()}

    def constrain(self, x: ArrayLike) -> Any:
        """The user's pytree from (..., dimension). Unconstrained leaves are views of `x`."""
        with np.errstate(all="ignore"):
            return self.layout.constrain(self.layout.split(np.asarray(x)))

    def named(self, tree: Any) -> dict[str, Any]:
        """The leaves of a pytree like the user's, by display name, in the order written."""
        leaves = leaves_by_path(tree)
        return {parameter.name: leaves[parameter.path] for parameter in self.layout.parameters}

    def coordinate_name(self, coordinate: int) -> str:
        """What messages call an unconstrained coordinate."""
        return self.layout.coordinate_name(coordinate)

    def explain_bad_start(self, x: ArrayLike) -> str:
        """Why the density or its gradient is not finite at `x`. This may compile."""
        x = np.array(x, self.dtype)
        with precision.computing_in(self.dtype):
            evaluate = compile_once(Density.value_and_grad, self.density, x)
            value, gradient = jax.device_get(evaluate(self.density, x))
        broken = np.flatnonzero(~np.isfinite(gradient)).tolist()
        if np.isfinite(value) and not broken:
            return f"The log density and its gradient are finite at {self._describe_point(x)}."
        if np.isfinite(value):
            names = ", ".join(dict.fromkeys(map(self.coordinate_name, broken[:3])))
            symptom = f"The gradient with respect to {names} is {_spell(gradient[broken[0]])}"
            cause = _BAD_GRADIENT
        else:
            symptom = f"The log density is {_spell(value)}"
            cause = _BAD_VALUES[_spell(value)]
        return " ".join([f"{symptom} at {self._describe_point(x)}.", *self._data_gaps(), cause])

    def precision_problems(
        self, x: ArrayLike, scale: ArrayLike, log_density: float = 0.0
    ) -> list[str]:
        """Where float32 rounding is comparable to the posterior. This compiles nothing.

        `x` is a typical unconstrained point, `scale` the standard deviation of each coordinate,
        and `log_density` a typical value of the density.
        """
        width = self.density.program.input.dtype
        x, scale = np.asarray(x, np.float64), np.asarray(scale, np.float64)
        centres = self.named(self.constrain(x))
        shifted = self.named(self.constrain(x + scale))
        problems: list[str | None] = []
        with np.errstate(all="ignore"):
            spreads = {name: np.abs(shifted[name] - centres[name]) for name in centres}
            centre, spread = (np.concat(list(d.values()), axis=None) for d in (centres, spreads))
            varies = spread > 0
            for name, array in self.inputs:
                problems.append(
                    precision.rounded_data_problem(
                        name, np.asarray(array), width, centre[varies], spread[varies]
                    )
                )
            if width == precision.FLOAT32:
                if names := self._too_fine_for_float32(x, scale, centres, spreads):
                    problems.append(precision.coarse_parameters_problem(names))
                problems.append(precision.noisy_density_problem(log_density))
        return list(dict.fromkeys(filter(None, problems)))

    def _too_fine_for_float32(
        self, x: np.ndarray, scale: np.ndarray, centres: dict[str, Any], spreads: dict[str, Any]
    ) -> list[str]:
        coordinates = np.flatnonzero(precision.too_fine_for_float32(x, scale)).tolist()
        names = [self.coordinate_name(coordinate) for coordinate in coordinates]
        # A distant bound can make the natural scale coarse where the unconstrained one is not.
        for parameter in self.layout.parameters:
            if not parameter.constraint.event_ndim:
                name = parameter.name
                mask = precision.too_fine_for_float32(centres[name], spreads[name])
                names += [entry_name(name, index) for index in np.argwhere(mask)]
        return list(dict.fromkeys(names))

    def _describe_point(self, x: np.ndarray) -> str:
        values = list(self.named(self.constrain(x)).items())
        shown = [
            f"{name} = {np.array2string(np.ravel(v) if v.ndim else v, precision=4, threshold=5)}"
            for name, v in values[:6]
        ]
        return ", ".join(shown + ["..."] * (len(values) > 6))

    def _data_gaps(self) -> list[str]:
        gaps = [describe_non_finite(name, np.asarray(array)) for name, array in self.inputs]
        found = "; ".join(dict.fromkeys(filter(None, gaps)))
        return [f"The likely cause is that {found}. {_BAD_DATA}"] if found else []


_BAD_DATA = "Drop or fill such entries before they enter any arithmetic. If that is not it:"
_BAD_GRADIENT = (
    "The density itself is finite. A common trap is jnp.where around sqrt, log or a division, "
    "since the branch that is not taken still spoils the gradient. Make its argument safe too: "
    "jnp.where(ok, jnp.sqrt(jnp.where(ok, x, 1)), 0)."
)
_BAD_VALUES = {
    "NaN": (
        "Look for the log or square root of a negative number, such as a scale with no entry in "
        "`constraints`, and for observations outside the support of their distribution."
    ),
    "-inf": (
        "A parameter or an observation lies outside the support, or a probability underflowed. "
        "Declare bounds in `constraints`, check the data, or start nearer to the posterior."
    ),
    "inf": "The density has a pole there, or a term overflowed. Start from another point.",
}


def build_target(
    logdensity: Callable,
    init: Any = None,
    *,
    starts: Any = None,
    data: Any = None,
    constraints: Any = None,
    dtype: DTypeLike = np.float64,
) -> Target:
    """Check and trace `logdensity(params)`, or `logdensity(params, data)`. Compiles nothing.

    `init` is one point on the natural scale, and `starts` one for each chain along a leading
    axis. `constraints` mirrors their structure, and may leave out any part of it.
    """
    width = precision.float_width(dtype)
    layout, points = lay_out(init, starts, constraints)
    if np.abs(points).max() > np.finfo(width).max:
        raise ModelError(f"A starting value is too large for {width}. Rescale the parameter.")
    given = Data(data)
    with precision.computing_in(width):
        trace = trace_density(logdensity, layout, given, width)
        constants = tuple(jax.device_put(trace.constants))
    return Target(
        density=Density(constants, trace.program, width),
        layout=layout,
        points=points.astype(width),
        inputs=_name_inputs(trace, given),
        notes=() if trace.program.input.dtype == width else (precision.NARROWED_NOTE,),
        warnings=broadcast_warnings(trace.program),
    )


def _name_inputs(trace: Trace, data: Data) -> tuple[tuple[str, Any], ...]:
    labelled: list[tuple[Any, Any]] = list(zip(trace.labels, trace.constants, strict=True))
    labelled += [(None, constant) for constant in trace.embedded]
    return tuple(
        (f"a closed-over array of shape {array.shape}", array)
        if path is None
        else (data_name(path), data.arrays[path])
        for path, array in labelled
        if not is_key(array)
    )


def _spell(value: Any) -> str:
    return "NaN" if np.isnan(value) else str(float(value))
