"""The method of moments."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax import distributions as dist
from bayesjax.approximate.mode import find_modes
from bayesjax.approximate.objective import Objective
from bayesjax.arrays import Array, PyTree, is_real, is_traced, namespace, to_array
from bayesjax.errors import ModelError
from bayesjax.models.data import describe_non_finite
from bayesjax.models.layout import lay_out
from bayesjax.models.precision import computing_in
from bayesjax.models.target import build_target

# The search treats a mismatch of this share of a moment's spread as one standard deviation.
_UNIT = 1e-2
_MOST_MISMATCH = 1e-6


def _beta(mean: Array, variance: Array) -> dict[str, Array]:
    total = mean * (1 - mean) / variance - 1
    return {"a": mean * total, "b": (1 - mean) * total}


def _log_normal(mean: Array, variance: Array) -> dict[str, Array]:
    xp = namespace(mean)
    square = xp.log1p(variance / mean**2)
    return {"loc": xp.log(mean) - square / 2, "scale": xp.sqrt(square)}


# From the mean m and the variance v to the constructor's arguments.
_SOLVED: dict[type, Callable[[Array, Array], dict[str, Array]]] = {
    dist.Bernoulli: lambda m, v: {"probs": m},
    dist.Beta: _beta,
    dist.Exponential: lambda m, v: {"rate": 1 / m},
    dist.Gamma: lambda m, v: {"concentration": m**2 / v, "rate": m / v},
    dist.GammaPoisson: lambda m, v: {"concentration": m**2 / (v - m), "rate": m / (v - m)},
    dist.InverseGamma: lambda m, v: {"concentration": m**2 / v + 2, "rate": m**3 / v + m},
    dist.Laplace: lambda m, v: {"loc": m, "scale": (v / 2) ** 0.5},
    dist.Logistic: lambda m, v: {"loc": m, "scale": (3 * v) ** 0.5 / np.pi},
    dist.LogNormal: _log_normal,
    dist.NegativeBinomial: lambda m, v: {"total_count": m**2 / (v - m), "mean": m},
    dist.Normal: lambda m, v: {"loc": m, "scale": v**0.5},
    dist.Poisson: lambda m, v: {"rate": m},
    dist.Uniform: lambda m, v: {"low": m - (3 * v) ** 0.5, "high": m + (3 * v) ** 0.5},
}


def method_of_moments(
    family: Any, init: PyTree = None, *, data: Any, constraints: Any = None
) -> PyTree:
    """The parameters at which the first moments equal those of `data` (variance divisor n).

    Args:
        family: A class of `bj.distributions`, for the closed form. That gives the constructor's
            arguments as a dict, fits each column apart, and works under `jit` and `vmap`. Or
            `family(params)`, solved numerically. It returns a distribution, for one or two
            parameters, or else the raw moments E[y], E[y²], ..., one for each parameter.
        init: Where the numerical search starts.
        data: Independent observations along the first axis.
        constraints: Entries of `bj.constraints`, in the structure of `init`.

    Raises:
        ModelError: If the input cannot be used, or no member of the family has these moments.
    """
    values = data if is_traced(data) else _read_observations(data)
    if isinstance(family, type) and family in _SOLVED:
        return _closed_form(family, values)
    if isinstance(family, type) or not callable(family) or hasattr(family, "to_target"):
        raise ModelError(
            f"family is {family!r:.60}. Pass a function of the parameters that returns a "
            f"distribution or its moments, or one of {', '.join(c.__name__ for c in _SOLVED)}."
        )
    if is_traced(data) or values.ndim > 1:
        raise ModelError("The numerical method of moments takes one vector of data, outside jit.")
    return _solve(family, init, values, constraints)


def _read_observations(data: Any) -> np.ndarray:
    values = to_array(data)
    if values is None or not is_real(values) or not values.ndim or not values.size:
        raise ModelError(f"data is {data!r:.60}; it must be an array of observations.")
    if gap := describe_non_finite("data", values):
        raise ModelError(f"{gap}. Drop or fill such entries.")
    return values.astype(np.float64)


def _closed_form(family: type, values: Array) -> dict[str, Array]:
    mean, variance = values.mean(axis=0), values.var(axis=0)
    with np.errstate(all="ignore"):
        params = _SOLVED[family](mean, variance)
    if is_traced(values):
        return params
    try:
        law = family(**params)
    except ModelError as error:
        raise ModelError(
            f"No {family.__name__} has the mean {mean} and variance {variance} of the data, so "
            f"choose another family. {error}"
        ) from None
    # A moment estimate of a uniform's ends may well leave an observation outside them.
    if family is not dist.Uniform:
        _check_support(law.support, values, family.__name__)
    return params


def _check_support(support: Any, values: np.ndarray, name: str) -> None:
    if not (inside := np.asarray(support.contains(values))).all():
        index = np.argwhere(~inside)[0]
        raise ModelError(
            f"data{index.tolist()} is {values[*index]:g}, but a value of a {name} must be "
            f"{support.requirement}. Correct it, or choose another family."
        )


def _solve(family: Callable, init: PyTree, values: np.ndarray, constraints: Any) -> PyTree:
    count = lay_out(init, None, constraints)[0].dimension
    powers = values[:, None] ** np.arange(1, max(count, 2) + 1)
    spreads = np.where(powers.std(axis=0) > 0, powers.std(axis=0), 1)
    sample = {
        "raw": np.stack([powers.mean(axis=0), spreads]),
        "central": np.array([[values.mean(), values.var()], [spreads[0], spreads[0] ** 2]]),
    }

    def closeness(params: PyTree, sample: dict[str, jax.Array]) -> jax.Array:
        moments, kind = family(params), "raw"
        if isinstance(moments, dist.Distribution):
            moments, kind = [moments.mean, moments.variance][:count], "central"
        moments = jnp.ravel(jnp.asarray(moments))
        if len(moments) != count:
            raise ModelError(
                f"family gives {len(moments)} moments for {count} parameters. Return the raw "
                f"moments E[y], E[y²], ... up to order {count}."
            )
        wanted, spread = sample[kind][:, :count]
        return -jnp.sum(((moments - wanted) / (_UNIT * spread)) ** 2) / 2

    target = build_target(closeness, init, data=sample, constraints=constraints)
    problem = (
        f"The moment equations have no single solution near `init`, for data of mean "
        f"{values.mean():.6g} and variance {values.var():.6g}. Try another start or family."
    )
    with computing_in(target.dtype), np.errstate(all="ignore"):
        try:
            (mode,) = find_modes(Objective(target, "natural"), is_exact=False, hessian=True)
        except ModelError as error:
            raise ModelError(problem) from error
    if mode.failure or _UNIT * np.sqrt(2 * abs(mode.point.value)) > _MOST_MISMATCH:
        raise ModelError(problem)
    return target.constrain(mode.point.position)
