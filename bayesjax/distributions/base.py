"""What every distribution shares: parameters, shapes, masks and checks."""

import copy
import functools
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arguments import as_key, whole_number
from bayesjax.arrays import Array, is_traced, is_tracer
from bayesjax.distributions import ops
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.parameters import Domain, as_floats, require, unseen_by_jax
from bayesjax.distributions.scalar_sets import Constraint, real, show
from bayesjax.distributions.tails import Tails, search_quantile
from bayesjax.errors import ModelError


class Distribution:
    """A batch of independent distributions of one family, and a pytree of their parameters.

    `parameters` holds them as given, each also an attribute. They broadcast to `batch_shape` but
    are never stored at that shape, so a term in a shared parameter is computed once. Concrete
    parameters are kept in NumPy. A result is a JAX array if any input to it is, else NumPy.

    A subclass declares `domains` and `support`, and implements `_log_density` and `_draw`;
    `_moments`, `_log_tails` and `_quantile` are optional.
    """

    domains: ClassVar[dict[str, Domain]] = {}
    # Parameters whose invalid values make `_log_density` NaN or -inf with no check.
    _self_checking: ClassVar[tuple[str, ...]] = ()
    _sizes: Shape = ()

    def __init__(self, **parameters: Any) -> None:
        self._given = {name: self._read(name, value) for name, value in parameters.items()}
        self._check()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def __getattr__(self, name: str) -> Any:
        try:
            return unseen_by_jax(self.__dict__["_given"][name])
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}") from None

    def __repr__(self) -> str:
        shown = (
            f"{name}={show(value) if name in self.domains else value}"
            for name, value in self.parameters.items()
        )
        copies = f".iid({', '.join(map(str, self._sizes))})" if self._sizes else ""
        return f"{type(self).__name__}({', '.join(shown)}){copies}"

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: unseen_by_jax(value) for name, value in self._given.items()}

    @property
    def support(self) -> Constraint:
        """The set of possible values. Its bounds are traced if the parameters behind them are."""
        return real

    @property
    def is_discrete(self) -> bool:
        return self.support.is_discrete

    @property
    def batch_shape(self) -> Shape:
        return self._sizes + ops.joint_shape(*self._batch_shapes())

    @property
    def event_shape(self) -> Shape:
        return ()

    @property
    def shape(self) -> Shape:
        """The shape of one draw."""
        return self.batch_shape + self.event_shape

    @property
    def mean(self) -> Array:
        """Of each entry; NaN where there is none."""
        return self._moment(0)

    @property
    def variance(self) -> Array:
        """Of each entry; inf or NaN where there is none."""
        return self._moment(1)

    def iid(self, *sizes: int) -> Self:
        """Independent copies, along new leading axes of the batch."""
        copies = copy.copy(self)
        copies._sizes = tuple(whole_number("A size in iid", n, 0) for n in sizes) + self._sizes
        return copies

    def requirements(self) -> dict[str, tuple[Array, str]]:
        """For each parameter, where it is valid, and words that complete "it must be"."""
        return {name: self._requirement(name) for name in self.parameters if name in self.domains}

    def log_prob(self, value: Any) -> Array:
        """The log density or mass of each member of the batch; -inf outside the support."""
        value, support = self._value(value), self.support
        if support is real:
            return self.unchecked_log_prob(value)
        inside = support.contains(value)
        if not ops.in_jax(inside) and np.all(inside):
            return self.unchecked_log_prob(value)
        # A value outside must not reach the formula: its NaN would leak into the gradient.
        member = support.member(self.event_shape)
        if isinstance(member, np.ndarray) and not isinstance(value, float):
            member = member.astype(value.dtype)
        value = ops.where(ops.with_axes(inside, support.event_ndim), value, member)
        return ops.where(inside, self.unchecked_log_prob(value), -math.inf)

    def unchecked_log_prob(self, value: Any) -> Array:
        """`log_prob` of values known to be in the support. Invalid parameters still give NaN."""
        value = self._value(value)
        with np.errstate(all="ignore"):
            terms = self._log_density(value)
        terms = self._void_invalid(terms, skip=self._self_checking)
        points = np.shape(value)[: np.ndim(value) - len(self.event_shape)]
        return _as_array(ops.broadcast(terms, ops.joint_shape(points, self.batch_shape)))

    def sample(self, key: Any, shape: Shape | int = ()) -> jax.Array:
        """Draws of shape `shape + batch_shape + event_shape`."""
        sizes = shape if isinstance(shape, tuple | list) else (shape,)
        shape = tuple(whole_number("A size in shape", size, 0) for size in sizes) + self.batch_shape
        if is_tracer(key) or is_traced(self):
            return self._valid_draws(as_key(key), shape)
        return _compiled_sample(self, as_key(key), shape)

    def cdf(self, value: Any) -> Array:
        """P(X <= value)."""
        return ops.exp(self.log_cdf(value))

    def log_cdf(self, value: Any) -> Array:
        """log P(X <= value), for a left-censored observation."""
        return self._over_batch(self.log_tails(value)[0])

    def log_survival(self, value: Any) -> Array:
        """log P(X > value), for a right-censored observation."""
        return self._over_batch(self.log_tails(value)[1])

    def log_tails(self, value: Any) -> Tails:
        """`log_cdf` and `log_survival` together, not broadcast to the batch."""
        self._require_scalar("a CDF")
        value, support = self._value(value), self.support
        if support.is_discrete:
            value = ops.floor(value)
        under = value < support.low if support.is_discrete else value <= support.low
        over = value >= support.high
        with np.errstate(all="ignore"):
            below, above = self._log_tails(ops.where(under | over, support.member(()), value))
        below = ops.where(under, -math.inf, ops.where(over, 0.0, below))
        above = ops.where(under, 0.0, ops.where(over, -math.inf, above))
        return self._void_invalid(below), self._void_invalid(above)

    def icdf(self, prob: Any) -> Array:
        """The smallest value whose CDF reaches `prob`; NaN for a `prob` outside [0, 1]."""
        self._require_scalar("quantiles")
        prob, support = self._value(prob), self.support
        is_inner = (prob > 0) & (prob < 1)
        inner = ops.where(is_inner, prob, 0.5)
        with np.errstate(all="ignore"):
            value = self._quantile(ops.log(inner), ops.log1p(-inner))
        end = ops.where(prob == 0, support.low, ops.where(prob == 1, support.high, math.nan))
        return self._over_batch(self._void_invalid(ops.where(is_inner, value, end)))

    def _log_density(self, value: Array) -> Array:
        raise NotImplementedError

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        """`shape` ends with the batch shape, and leaves out the event shape."""
        raise NotImplementedError

    def _moments(self) -> tuple[Array, Array]:
        raise ModelError(f"{type(self).__name__} has no formula for its moments. Average draws.")

    def _log_tails(self, value: Array) -> Tails:
        raise ModelError(f"{type(self).__name__} has no formula for its CDF.")

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        """The value with these tails. Both are given, since only the smaller one is precise."""
        return search_quantile(self, log_below, log_above)

    def _requirement(self, name: str) -> tuple[Array, str]:
        domain = self.domains[name]
        return domain.holds(self.parameters[name]), domain.wanted

    def _batch_shapes(self) -> list[Shape]:
        return [
            np.shape(value)[: np.ndim(value) - self.domains[name].ndim]
            for name, value in self._given.items()
            if name in self.domains
        ]

    @property
    def _dtype(self) -> np.dtype:
        return jnp.result_type(float, *jax.tree.leaves(self))

    def _void_invalid(self, values: Array, event_ndim: int = 0, skip: tuple = ()) -> Array:
        """Apply the checks that had to wait, because their parameters are traced."""
        for name, value in self.parameters.items():
            if name in self.domains and name not in skip and ops.in_jax(value):
                holds = ops.with_axes(self._requirement(name)[0], event_ndim)
                values = ops.void_unless(holds, values)
        return values

    def _read(self, name: str, value: Any) -> Any:
        if name not in self.domains:
            return value
        label, ndim = f"{type(self).__name__}'s {name}", self.domains[name].ndim
        array = as_floats(label, value)
        if np.ndim(array) < ndim or (ndim and not array.shape[-1]):
            kind = "a vector" if ndim == 1 else "a matrix"
            raise ModelError(f"{label} has shape {np.shape(array)}; it must be {kind}.")
        # The caller may go on to change their array, and the checks would no longer hold.
        return array.copy() if isinstance(array, np.ndarray) else array

    def _check(self) -> None:
        owner = type(self).__name__
        try:
            ops.joint_shape(*self._batch_shapes())
        except ValueError:
            shapes = ", ".join(
                f"{name} {getattr(value, 'shape', ())}" for name, value in self.parameters.items()
            )
            raise ModelError(f"The shapes of {owner}'s {shapes} do not broadcast.") from None
        for name, value in self.parameters.items():
            if name in self.domains and not is_tracer(value):
                holds, wanted = self._requirement(name)
                require(f"{owner}'s {name}", value, holds, wanted, self.domains[name].ndim)

    def _value(self, value: Any) -> Array:
        if isinstance(value, jax.Array):
            is_floating = jnp.issubdtype(value.dtype, np.floating)
            value = value if is_floating else value.astype(self._dtype)
        else:
            value = as_floats("The value", value)
            if type(value) is float and not is_traced(self):
                value = np.float64(value)
        shape, event = np.shape(value), self.event_shape
        points = shape[: len(shape) - len(event)]
        sizes = zip(reversed(points), reversed(self.batch_shape), strict=False)
        if points + event != shape or any(a != b and 1 not in (a, b) for a, b in sizes):
            raise ModelError(
                f"A value of shape {shape} does not suit this {type(self).__name__}, whose draws "
                f"have shape {self.shape}."
            )
        return value

    def _valid_draws(self, key: jax.Array, shape: Shape) -> jax.Array:
        return self._void_invalid(self._draw(key, shape), len(self.event_shape))

    def _moment(self, order: int) -> Array:
        with np.errstate(all="ignore"):
            moment = self._void_invalid(self._moments()[order], len(self.event_shape))
        return _as_array(ops.broadcast(moment, self.shape))

    def _over_batch(self, result: Array) -> Array:
        return _as_array(ops.broadcast(result, self.batch_shape))

    def _require_scalar(self, what: str) -> None:
        if self.event_shape:
            raise ModelError(
                f"Only distributions of scalars have {what}, and this {type(self).__name__} "
                f"draws values of shape {self.event_shape}."
            )

    def _flatten(self) -> tuple[list[tuple[Any, Any]], Any]:
        children = [(jax.tree_util.GetAttrKey(name), x) for name, x in self.parameters.items()]
        settings = tuple(item for item in vars(self).items() if item[0] != "_given")
        return children, (tuple(self.parameters), settings)

    @classmethod
    def _unflatten(cls, structure: Any, children: Any) -> Self:
        names, settings = structure
        result = object.__new__(cls)
        vars(result).update(settings, _given=dict(zip(names, children, strict=True)))
        return result


def require_distribution(name: str, value: Any) -> Distribution:
    if not isinstance(value, Distribution):
        raise ModelError(f"{name} is {value!r:.60}; it must be a distribution, such as Normal().")
    return value


@functools.partial(jax.jit, static_argnums=2)
def _compiled_sample(distribution: Distribution, key: jax.Array, shape: Shape) -> jax.Array:
    return distribution._valid_draws(key, shape)


def _as_array(result: Array) -> Array:
    return result if ops.in_jax(result) else np.asarray(result)[()]
