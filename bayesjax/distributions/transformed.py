"""A change of variables by any monotone map."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array, is_traced
from bayesjax.distributions.base import Distribution, require_distribution
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.scalar_sets import Constraint, between, show
from bayesjax.distributions.tails import Tails
from bayesjax.errors import ModelError

# Free values of the base's support, at which the two maps are tried.
_PROBES = (-1.0, 0.5, 1.0)


class Transformed(Distribution):
    """The law of `forward(z)`, for z from `base`. It always computes in JAX.

    Args:
        base: A continuous distribution of scalars.
        forward: A strictly monotone JAX function, which acts entry by entry.
        inverse: Its inverse. The density's Jacobian comes from the derivative of this.
        support: The range of `forward`, from `bj.constraints`. By default it lies between the
            images of the base's ends, which must then be known while tracing.
    """

    def __init__(
        self,
        base: Distribution,
        forward: Callable[[Array], Array],
        inverse: Callable[[Array], Array],
        *,
        support: Constraint | None = None,
    ) -> None:
        require_distribution("Transformed's base", base)._require_scalar("a transformed form")
        if base.is_discrete:
            raise ModelError(f"Transformed's base is {base}; it must be continuous.")
        _require_traceable("forward", forward, base.batch_shape)
        _require_traceable("inverse", inverse, base.batch_shape)
        self._forward, self._inverse = forward, inverse
        with jax.ensure_compile_time_eval():
            points = _points_in(base.support)
            _require_inverse(forward, inverse, points)
            self._image_shape = np.shape(forward(points[0]))
            self._support = _range_of(forward, base.support) if support is None else support
        if not isinstance(self._support, Constraint) or self._support.event_ndim:
            raise ModelError(
                f"Transformed's support is {support!r:.60}; it must be a set of scalars from "
                "bj.constraints, such as positive."
            )
        super().__init__(base=base)

    @property
    def support(self) -> Constraint:
        return self._support

    def _batch_shapes(self) -> list[Shape]:
        return [self.base.batch_shape, self._image_shape]

    def _log_density(self, value: Array) -> Array:
        value = jnp.asarray(value)
        point, slope = jax.jvp(self._inverse, (value,), (jnp.ones_like(value),))
        return self.base.log_prob(point) + jnp.log(abs(slope))

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return self._forward(self.base._valid_draws(key, shape))

    def _log_tails(self, value: Array) -> Tails:
        return self._oriented(*self.base.log_tails(self._inverse(jnp.asarray(value))))

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        return self._forward(self.base._quantile(*self._oriented(log_below, log_above)))

    def _oriented(self, below: Array, above: Array) -> Tails:
        """A falling map swaps the tails."""
        first, *_, last = _points_in(self.base.support)
        rises = (self._forward(last) > self._forward(first)) == (last > first)
        return jnp.where(rises, below, above), jnp.where(rises, above, below)


def _points_in(support: Constraint) -> list[jax.Array]:
    return [support.constrain(jnp.asarray(free, float)) for free in _PROBES]


def _require_traceable(name: str, function: Callable, shape: Shape) -> None:
    try:
        jax.eval_shape(lambda x: function(x), jax.ShapeDtypeStruct(shape, jnp.result_type(float)))
    except TypeError as error:
        raise ModelError(
            f"Transformed's {name} is {function!r:.60}; it must be a JAX function of one array, "
            "such as jnp.exp."
        ) from error


def _require_inverse(forward: Callable, inverse: Callable, points: list[Array]) -> None:
    images = [forward(point) for point in points]
    returned = [inverse(image) for image in images]
    if is_traced(returned):
        return
    steps = np.sign(np.diff(np.nan_to_num(images), axis=0))
    for point, image, back in zip(points, images, returned, strict=True):
        # Where `forward` rounds many points to one, any of them will do.
        is_undone = np.isclose(back, point, rtol=0.01) | np.equal(forward(back), image)
        if not np.all(is_undone & (steps[0] * steps[1] >= 0)):
            raise ModelError(
                f"Transformed's inverse(forward(z)) is {show(back)} at z = {show(point)}. Give a "
                "strictly monotone forward, and then its inverse."
            )


def _range_of(forward: Callable, support: Constraint) -> Constraint:
    ends = [forward(jnp.asarray(end, float)) for end in (support.low, support.high)]
    if not is_traced(ends):
        first, last = (np.asarray(end, float) for end in ends)
        low, high = np.minimum(first, last), np.maximum(first, last)
        if np.all(low < high):
            return between(*(x if x.ndim else float(x) for x in (low, high)), closed=False)
    raise ModelError(
        f"Transformed cannot tell its range, since forward takes the ends of {support} to "
        f"{show(ends[0])} and {show(ends[1])}. Pass support=, such as bj.constraints.positive."
    )
