"""Fitting a warp to a warm-up window."""

from collections.abc import Iterator

import numpy as np

from bayesjax.adaptation.families import Gradients
from bayesjax.adaptation.funnels import Standardised
from bayesjax.adaptation.window import Window
from bayesjax.kernels.warps import (
    NUM_LOCATION_PARENTS,
    NUM_SCALE_PARENTS,
    Coupling,
    Located,
    Rotation,
    Skew,
    Warp,
    images,
    inwards,
    outwards,
)

_MAX_ROWS = 320
# A rotation is dense, so it costs each gradient twice the square of the dimension.
_MAX_ROTATED = 1000
_POWERS = (0.5, 0.65, 0.8, 1.2, 1.35, 1.5)
# A power other than 1 must cut a coordinate's Fisher divergence by this, over √rows.
_LEAST_GAIN = 0.5
# A coupling may leave this share of the divergence. A second is another program to compile, and
# must also remove one whole unit.
_USEFUL_SHARE = 0.9


def rewarped(window: Window, old: Warp, new: Warp) -> Window:
    """A window of the inner coordinates of `old`, in those of `new`."""
    points = Located(window.position, window.log_density, window.gradient)
    return window._replace(**inwards(new, outwards(old, points))._asdict())


def fit_warps(
    window: Window, old: Warp, needs_coupling: bool, gradients_at: Gradients
) -> Iterator[Warp]:
    """Warps worth a try, the cheaper to run first, unless `old` has the costlier form."""
    chosen = np.s_[:, :: -(-window.log_density.size // _MAX_ROWS)]
    parts = (window.position[chosen], window.log_density[chosen], window.gradient[chosen])
    points = outwards(old, Located(*(x.reshape(-1, *x.shape[2:]) for x in parts)))
    least = sum(isinstance(layer, Coupling) for layer in old)
    is_rotated = any(isinstance(layer, Rotation) for layer in old)
    if not is_rotated and (warp := _completed((), points, least, needs_coupling, gradients_at)):
        yield warp
    if points.position.shape[1] <= _MAX_ROTATED and (
        rotation := Standardised(points.position, points.gradient).rotation(gradients_at)
    ):
        inner = inwards((rotation,), points)
        if warp := _completed((rotation,), inner, least, True, gradients_at):
            yield warp


def _completed(
    outer: Warp, points: Located, least: int, needs_coupling: bool, gradients_at: Gradients
) -> Warp:
    """`outer`, a coupling, a second for a nested hierarchy, and a skew.

    With at least as many couplings as the last warp, its compiled program serves again.
    """
    couplings: list[Coupling] = []
    while len(couplings) < 2 and (
        layer := _next_coupling(points, (*outer, *couplings), gradients_at)
    ):
        couplings, points = [*couplings, layer], inwards((layer,), points)
    if needs_coupling and not couplings:
        return ()
    spare = [_identity(points.position.shape[1])] * (max(least, 1) - len(couplings))
    return (*outer, *couplings, *spare, fit_skew(points))


def _next_coupling(points: Located, outer: Warp, gradients_at: Gradients) -> Coupling | None:
    """For `points` in the inner coordinates of `outer`."""

    def inner_gradients_at(inner: np.ndarray) -> np.ndarray:
        positions = images(outer, inner)[0].position if outer else inner
        return inwards(outer, Located(positions, 0.0, gradients_at(positions))).gradient

    rows = Standardised(points.position, points.gradient)
    if exact := rows.exact_coupling(inner_gradients_at):
        return exact
    layer = rows.regressed_coupling()
    is_second = any(isinstance(layer, Coupling) for layer in outer)
    limit = _USEFUL_SHARE * _divergence(points).sum() - is_second
    return layer if layer and _divergence(inwards((layer,), points)).sum() < limit else None


def _divergence(points: Located) -> np.ndarray:
    """Half of each coordinate's Fisher divergence from the nearest normal."""
    position, gradient = (x - x.mean(axis=0) for x in (points.position, points.gradient))
    return position.std(axis=0) * gradient.std(axis=0) + np.mean(position * gradient, axis=0)


def fit_skew(points: Located) -> Skew:
    centre, spread = np.median(points.position, axis=0), points.position.std(axis=0)

    def skew(power: float | np.ndarray) -> Skew:
        return Skew(np.stack(np.broadcast_arrays(centre, spread, power)))

    linear = _divergence(points)
    handicap = _LEAST_GAIN / np.sqrt(len(points.position)) * (1 + linear)
    others = [_divergence(inwards((skew(power),), points)) for power in _POWERS]
    best = np.argmin(np.nan_to_num([linear - handicap, *others]), axis=0)
    return skew(np.array([1.0, *_POWERS])[best])


def _identity(dimension: int) -> Coupling:
    values = np.zeros((Coupling.NUM_VALUES, dimension))
    values[1:3] = 1
    parents = np.zeros((NUM_SCALE_PARENTS + NUM_LOCATION_PARENTS, dimension), np.int32)
    return Coupling(parents, values)
