"""What a front end supplies so that a Target can be made from it."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.models.failures import as_scalar, check_signature
from bayesjax.models.layout import Layout


class Terms(NamedTuple):
    """The parts of a log density at one point. Each list holds arrays, to be summed."""

    values: dict[str, Any]  # what a fit records, on the natural scale
    jacobians: list[Any]
    priors: list[Any]  # on the natural scale
    pointwise: dict[str, Any]  # by observed variable, with zeros where it is masked
    factors: list[Any]  # count as likelihood, though they belong to no observation


class Joint:
    """A model as a JAX function of `(data, x)`, where `x` is the flat unconstrained vector.

    A front end overrides `terms`, and sets what else it knows. Its
    `to_target(init, *, starts, data, constraints, dtype, gradient)` then returns
    `assemble_target(joint, ...)`, which does the tracing, float widths and reuse of programs.

    Attributes:
        layout: The blocks of `x`. One whose transform only `terms` knows is `real` here.
        code: Any object that stands for the user's code from one fit to the next.
        recorded: The keys of `Terms.values`, in order, or None if `layout` alone gives the draws.
        derived: Those of `recorded` that are functions of the others.
        discrete: The names of the blocks of `x` that hold whole numbers.
        has_prior: Whether `terms` tells the prior from the likelihood.
        draw_prior: `(data, key) -> x`, or None if the prior cannot be drawn from.
        sketch: Equal for joints whose code computes alike, or None if that is unknown.
        dims, coords: The model's own names for the axes of its variables, and labels for those.
    """

    layout: Layout
    code: Any
    recorded: tuple[str, ...] | None = None
    derived: tuple[str, ...] = ()
    discrete: tuple[str, ...] = ()
    sites: tuple[Any, ...] = ()
    has_prior = True
    draw_prior: Callable[[Any, jax.Array], jax.Array] | None = None
    sketch: Hashable = None
    dims: Mapping[str, Any] = {}
    coords: Mapping[str, Any] = {}

    def terms(self, data: Any, x: jax.Array) -> Terms:
        """Every part of the density. What a caller does not use is dropped from its program."""
        raise NotImplementedError

    def observed(self, data: Any) -> dict[str, np.ndarray]:
        """The observations behind `Terms.pointwise`, from NumPy data. They may be masked."""
        return {}

    def as_given(self, data: Any) -> Any:
        """NumPy data in the form that the user would pass, where the front end changed that."""
        return data

    def blame(self, target: Any, x: np.ndarray) -> str | None:
        """Which term is not finite at `x`, if the front end can tell."""
        return None

    def is_as_sketched(self, numbers: Any, dtype: np.dtype) -> bool:
        """Whether the user's code, traced afresh, is sure to compute what it did."""
        return False

    def log_density(self, data: Any, x: jax.Array) -> jax.Array:
        return self.parts(data, x)[0]

    def log_jacobian(self, data: Any, x: jax.Array) -> jax.Array:
        return total(self.terms(data, x).jacobians, x)

    def parts(self, data: Any, x: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
        """The log density, and the Target's other functions.

        One trace serves them all, so they agree even if what the model closes over changes later.
        """
        return self.add_up(self.terms(data, x), x)

    def add_up(self, terms: Terms, x: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
        """`parts`, from the terms at `x`."""
        jacobian = total(terms.jacobians, x)
        prior = total([*terms.priors, jacobian] if terms.jacobians else terms.priors, x)
        likelihood = total([*terms.pointwise.values(), *terms.factors], x)
        parts = {"natural": terms.values, "log_jacobian": jacobian}
        if self.has_prior:
            parts |= {"log_prior": prior, "log_likelihood": likelihood}
            parts |= {"pointwise": terms.pointwise} if terms.pointwise else {}
        return likelihood + prior if terms.priors or terms.jacobians else likelihood, parts


def total(terms: Iterable[Any], like: jax.Array) -> jax.Array:
    """The sum of all entries of `terms`, in the float width of `like`."""
    sums = [term.sum() if np.ndim(term) else term for term in terms]
    return jnp.asarray(functools.reduce(operator.add, sums) if sums else 0, like.dtype)


class FunctionJoint(Joint):
    """`logdensity(params)`, or `logdensity(params, data)`."""

    has_prior = False

    def __init__(self, logdensity: Callable, layout: Layout, has_data: bool) -> None:
        if isinstance(logdensity, jax.stages.Wrapped):
            # A `jit` around it all would only freeze what the function closes over.
            logdensity = getattr(logdensity, "__wrapped__", logdensity)
        check_signature(logdensity, has_data)
        function = getattr(logdensity, "func", logdensity)
        self.code = getattr(function, "__code__", type(function))
        self.layout = layout
        self._logdensity = logdensity
        self._has_data = has_data

    def terms(self, data: Any, x: jax.Array) -> Terms:
        parts = self.layout.split(x)
        params = self.layout.constrain(parts)
        values = self.layout.named(params)
        value = as_scalar(self._logdensity(params, *[data] * self._has_data))
        return Terms(values, self.layout.log_jacobians(parts), [], {}, [value])
