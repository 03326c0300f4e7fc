"""What to tell the user about a bad start, or about too few digits."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bayesjax.models import precision
from bayesjax.models.compiled import compile_once
from bayesjax.models.data import describe_non_finite
from bayesjax.models.density import Density
from bayesjax.trees import entry_name

if TYPE_CHECKING:
    from bayesjax.models.target import Target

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


def evaluate_at(target: "Target", x: np.ndarray, differentiate: bool = False) -> tuple[Any, Any]:
    """The density at one point, and its gradient or else zeros. This may compile.

    `differentiate` asks for the gradient of a density that was traced without one.
    """
    has_gradient = differentiate or target.density.has_gradient
    function = Density.value_and_grad if has_gradient else Density.__call__
    with precision.computing_in(target.dtype):
        result = jax.device_get(compile_once(function, target.density, x)(target.density, x))
    return result if has_gradient else (result, np.zeros_like(x))


def is_differentiable(density: Callable[[Any], Any], x: np.ndarray) -> bool:
    """Of a density that is a pytree. It is traced, and not run."""
    try:
        jax.eval_shape(lambda density, x: jax.grad(density)(x), density, x)
    except (ValueError, TypeError, NotImplementedError):
        return False
    return True


def explain_bad_start(target: "Target", x: np.ndarray) -> str:
    """Why the density or its gradient is not finite at `x`."""
    value, gradient = evaluate_at(target, x)
    broken = np.flatnonzero(~np.isfinite(gradient)).tolist()
    point = _describe_point(target, x)
    if np.isfinite(value) and not broken:
        return f"The log density and its gradient are finite at {point}."
    if np.isfinite(value):
        names = ", ".join(dict.fromkeys(map(target.coordinate_name, broken[:3])))
        symptom = f"The gradient with respect to {names} is {spell(gradient[broken[0]])}"
        cause = _BAD_GRADIENT
    else:
        symptom = f"The log density is {spell(value)}"
        cause = target.joint.blame(target, x) or _BAD_VALUES[spell(value)]
    return " ".join([f"{symptom} at {point}.", *_data_gaps(target), cause])


def precision_problems(
    target: "Target", x: np.ndarray, scale: np.ndarray, log_density: float
) -> list[str]:
    """Where float32 rounding is comparable to the posterior."""
    width = target.density.program.input.dtype
    arrays = [(name, np.asarray(array)) for name, array in target.inputs]
    if width == precision.FLOAT64 and all(array.itemsize == 8 for _, array in arrays):
        return []
    centres, shifted = _sampled_values(target, x), _sampled_values(target, x + scale)
    with np.errstate(all="ignore"):
        spreads = {name: np.abs(shifted[name] - centres[name]) for name in centres}
        centre, spread = (np.concat(list(d.values()), axis=None) for d in (centres, spreads))
        varies = spread > 0
        problems = [
            precision.rounded_data_problem(name, array, width, centre[varies], spread[varies])
            for name, array in arrays
        ]
        if width == precision.FLOAT32:
            if names := _too_fine_for_float32(target, x, scale, centres, spreads):
                problems.append(precision.coarse_parameters_problem(names))
            problems.append(precision.noisy_density_problem(log_density))
    return list(dict.fromkeys(filter(None, problems)))


def spell(value: Any) -> str:
    """A number as messages show it."""
    return "NaN" if np.isnan(value) else str(value.item())


def _too_fine_for_float32(
    target: "Target", x: np.ndarray, scale: np.ndarray, centres: dict, spreads: dict
) -> list[str]:
    coarse = precision.too_fine_for_float32(x, scale) & ~target.discrete
    names = [target.coordinate_name(coordinate) for coordinate in np.flatnonzero(coarse).tolist()]
    # A distant bound can make the natural scale coarse where the unconstrained one is not.
    for parameter in target.layout.parameters:
        name = parameter.name
        if (
            name in centres
            and centres[name].dtype.kind == "f"
            and not parameter.constraint.event_ndim
        ):
            mask = precision.too_fine_for_float32(centres[name], spreads[name])
            names += [entry_name(name, index) for index in np.argwhere(mask)]
    return list(dict.fromkeys(names))


def _sampled_values(target: "Target", x: np.ndarray) -> dict[str, np.ndarray]:
    values = target.named(target.constrain(x))
    return {name: value for name, value in values.items() if name not in target.derived}


def _describe_point(target: "Target", x: np.ndarray) -> str:
    values = list(_sampled_values(target, x).items())
    shown = [
        f"{name} = {np.array2string(np.ravel(v) if v.ndim else v, precision=4, threshold=5)}"
        for name, v in values[:6]
    ]
    return ", ".join(shown + ["..."] * (len(values) > 6))


def _data_gaps(target: "Target") -> list[str]:
    gaps = [describe_non_finite(name, np.asarray(array)) for name, array in target.inputs]
    found = "; ".join(dict.fromkeys(filter(None, gaps)))
    return [f"The likely cause is that {found}. {_BAD_DATA}"] if found else []
