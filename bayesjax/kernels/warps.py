"""Changes of variables that straighten what a linear metric cannot: funnels and skew.

A layer maps inner coordinates, on which a kernel moves, to outer ones. Each is a bijection
whatever its values, so a poor fit costs speed and never exactness. The derivatives are written
out, since the same code serves the compiled kernel and NumPy's view of a warm-up window.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesjax.arrays import Array, namespace
from bayesjax.kernels.base import Kernel, State, pytree_dataclass

NUM_SCALE_PARENTS, NUM_LOCATION_PARENTS = 2, 3


class Image(NamedTuple):
    """A layer at one inner point."""

    position: Array
    log_jacobian: Array
    """Up to a constant."""
    slope: Array
    """Of each outer coordinate in its own inner one."""
    pull: Callable[[Array], Array]
    push: Callable[[Array], Array]
    """These take the gradient of an outer log density to that of the inner one, and back."""

    @classmethod
    def triangular(
        cls, position: Array, log_jacobian: Array, slope: Array, offset: Callable[[Array], Array]
    ) -> "Image":
        """An offset reads only the gradients of children, which have none of their own."""
        return cls(
            position,
            log_jacobian,
            slope,
            lambda outer: slope * outer + offset(outer),
            lambda inner: (inner - offset(inner / slope)) / slope,
        )


@pytree_dataclass
class Coupling:
    """Standardises each coordinate by its normal law given a few others, which stay as they are.

    With `u` the exponential of a weighted sum of the scale parents, the precision is
    `floor + gain·u²`, and precision times mean is a quadratic in `u` whose coefficients are linear
    in the location parents. That is exact for a normal hierarchy, centred or not, and moves
    between the two forms as the scale changes.
    """

    parents: Array
    """(parent, coordinate): the scale parents, then the location parents."""
    values: Array
    """(value, coordinate): centre, spread, floor, gain, the exponents, the mean's coefficients."""

    NUM_VALUES = 4 + NUM_SCALE_PARENTS + 3 * (1 + NUM_LOCATION_PARENTS)

    def at(self, inner: Array) -> Image:
        xp = namespace(inner)
        centre, spread, _, gain = self.values[:4]
        exponents, weights = self._exponents, self._weights
        u, precision, mean, (linear, quadratic) = self._conditional(inner)
        sd = 1 / xp.sqrt(precision)

        def offset(gradient: Array) -> Array:
            gradient, share = gradient * spread, gain * u * u / precision
            mean_slope = u * (linear + 2 * u * quadratic) / precision
            by_scale = gradient * (mean_slope - share * (2 * mean + sd * inner)) - share
            terms = [exponent * by_scale for exponent in exponents]
            terms += [gradient / precision * (a + u * (b + u * c)) for a, b, c in weights[1:]]
            return _add_at(self.parents, xp.stack(terms, axis=-2))

        slope = spread * sd
        position = centre + spread * mean + slope * inner
        return Image.triangular(position, xp.log(sd).sum(-1), slope, offset)

    def invert(self, outer: Array) -> Array:
        centre, spread = self.values[:2]
        standard = (outer - centre) / spread
        _, precision, mean, _ = self._conditional(standard)
        return (standard - mean) * precision**0.5

    @property
    def _exponents(self) -> Array:
        return self.values[4 : 4 + NUM_SCALE_PARENTS]

    @property
    def _weights(self) -> Array:
        """(constant or location parent, power of u, coordinate)."""
        return self.values[4 + NUM_SCALE_PARENTS :].reshape(1 + NUM_LOCATION_PARENTS, 3, -1)

    def _conditional(self, values: Array) -> tuple[Array, Array, Array, Array]:
        xp = namespace(values)
        parents = xp.take(values, self.parents, axis=-1, mode="clip")
        of_scale, of_location = (
            parents[..., :NUM_SCALE_PARENTS, :],
            parents[..., NUM_SCALE_PARENTS:, :],
        )
        u = xp.exp(sum(of_scale[..., k, :] * row for k, row in enumerate(self._exponents)))
        a, b, c = (
            sum((of_location[..., k, :] * row for k, row in enumerate(rows[1:])), rows[0])
            for rows in self._weights.swapaxes(0, 1)
        )
        precision = self.values[2] + self.values[3] * u * u
        return u, precision, (a + u * (b + u * c)) / precision, (b, c)


@pytree_dataclass
class Skew:
    """The inverse of Yeo and Johnson's (2000) power transform, about a centre and a spread.

    A power of 1 is linear. One of 1.5 suits the exponential left tail of the log of a scale.
    """

    values: Array
    """(value, coordinate): centre, spread and power."""

    def at(self, inner: Array) -> Image:
        xp = namespace(inner)
        centre, spread, _ = self.values
        sign, power = self._side(inner)
        base = 1 + power * sign * inner
        log_slope = (1 / power - 1) * xp.log(base)
        slope = xp.exp(log_slope)
        position = centre + spread * sign * (slope * base - 1)
        log_jacobian = log_slope.sum(-1)
        return Image.triangular(
            position, log_jacobian, spread * slope, lambda _: sign * (1 - power) / base
        )

    def invert(self, outer: Array) -> Array:
        centre, spread, _ = self.values
        standard = (outer - centre) / spread
        sign, power = self._side(standard)
        return sign * ((1 + sign * standard) ** power - 1) / power

    def _side(self, values: Array) -> tuple[Array, Array]:
        sign = 1 - 2 * (values < 0).astype(values.dtype)
        return sign, 1 + sign * (self.values[2] - 1)


@pytree_dataclass
class Rotation:
    """A linear map, `centre + inner @ forward`, with its inverse."""

    centre: Array
    forward: Array
    backward: Array

    def at(self, inner: Array) -> Image:
        pull, push = (lambda g: g @ self.forward.T), (lambda g: g @ self.backward.T)
        return Image(self.centre + inner @ self.forward, 0.0, self.forward.diagonal(), pull, push)

    def invert(self, outer: Array) -> Array:
        return (outer - self.centre) @ self.backward


Layer = Coupling | Rotation | Skew
Warp = tuple[Layer, ...]
"""From the target inwards."""


class Located(NamedTuple):
    """Points of shape (..., coordinate), with the log density and its gradient there."""

    position: Array
    log_density: Array
    gradient: Array


def inwards(warp: Warp, points: Located) -> Located:
    for layer in warp:
        inner = layer.invert(points.position)
        points = Located(inner, *_pulled(layer.at(inner), *points[1:]))
    return points


def outwards(warp: Warp, points: Located) -> Located:
    for layer in reversed(warp):
        image = layer.at(points.position)
        gradient = image.push(points.gradient)
        points = Located(image.position, points.log_density - image.log_jacobian, gradient)
    return points


def images(warp: Warp, inner: Array) -> list[Image]:
    """Each layer's image, from the target inwards."""
    found: list[Image] = []
    for layer in reversed(warp):
        found.insert(0, layer.at(found[0].position if found else inner))
    return found


def describe(warp: Warp) -> str:
    """The end of a sentence about a kernel."""
    if any(isinstance(layer, Coupling) and layer.values[3].any() for layer in warp):
        return ", with a funnel straightened"
    return ", with skew removed" if warp else ""


def _pulled(image: Image, log_density: Array, gradient: Array) -> tuple[Array, Array]:
    return log_density + image.log_jacobian, image.pull(gradient)


def _add_at(indices: Array, terms: Array) -> Array:
    """Sums terms of shape (..., parent, coordinate) into the coordinates that `indices` name."""
    *batch, _, dimension = terms.shape
    if namespace(terms) is not np:
        return jax.numpy.zeros((*batch, dimension), terms.dtype).at[..., indices].add(terms)
    rows = dimension * np.arange(terms.size // indices.size)[:, None, None]
    sums = np.bincount((rows + indices).ravel(), terms.ravel(), rows.size * dimension)
    return sums.reshape(*batch, dimension)


@pytree_dataclass
class WarpedDensity:
    """A target's density in the inner coordinates of `warp`."""

    density: Any
    warp: Warp

    def value_and_grad(self, inner: jax.Array) -> tuple[jax.Array, jax.Array]:
        found = images(jax.tree.map(jax.numpy.asarray, self.warp), inner)
        value, gradient = self.density.value_and_grad(found[0].position)
        for image in found:
            value, gradient = _pulled(image, value, gradient)
        return value, gradient

    def __call__(self, inner: jax.Array) -> jax.Array:
        return self.value_and_grad(inner)[0]


def warp_of(kernel: Kernel) -> Warp:
    return kernel.logdensity.warp if isinstance(kernel.logdensity, WarpedDensity) else ()


@pytree_dataclass
class Warped(Kernel):
    """Runs `inner`, a kernel on a `WarpedDensity`, from and to states in the outer coordinates."""

    inner: Any

    @property
    def step_size(self) -> Array:
        return self.inner.step_size

    def init(self, position: Any) -> State:
        for layer in self.inner.logdensity.warp:
            position = layer.invert(jax.numpy.asarray(position))
        return self._moved(outwards, self.inner.init(position))

    def noise(self, state: State, key: jax.Array) -> Any:
        return self.inner.noise(state, key)

    def step(self, state: State, noise: Any) -> State:
        return self._moved(outwards, self.inner.step(self._moved(inwards, state), noise))

    def retarget(self, logdensity: Any, state: State) -> tuple[Any, State]:
        warped = WarpedDensity(logdensity, self.inner.logdensity.warp)
        kernel = Warped(logdensity, self.inner.replace(logdensity=warped))
        return kernel, kernel.init(state.position)._replace(info=state.info)

    def _moved(self, direction: Callable[[Warp, Located], Located], state: State) -> State:
        return State(*direction(self.inner.logdensity.warp, Located(*state[:3])), state.info)
