"""Draws that lie so deep in a funnel's neck that rounding closes it.

A chain cannot go much deeper, so whatever mass lies below is lost. Only a prior that piles mass
at a scale of zero sends chains there, and it leaves about as much unseen as they saw.
"""

import numpy as np

from bayesjax.errors import ModelError
from bayesjax.kernels.warps import Coupling, Image, Rotation, Warp, images
from bayesjax.models.target import Target

# Powers of the float's precision: a scale so far under its variable's size and spread is lost.
_LOST_IN_SIZE, _LOST_IN_SPREAD = 0.7, 0.5
_SHARE_IF_IMPROPER, _SHARE_IF_BIASED = 0.02, 0.005
_ADVICE = (
    "A prior like 1/sd or Gamma(0.1, 0.1) on a group's sd does this. Use one such as HalfNormal."
)


def count_closed(target: Target, warp: Warp, found: list[Image]) -> np.ndarray:
    """For each layer and child, how many of the points that gave `found` lie that deep."""
    precision = np.finfo(target.trace.width).eps
    counts = np.zeros((len(warp), target.dimension), int)
    for count, layer, image in zip(counts, warp, found, strict=True):
        if not isinstance(layer, Coupling):
            continue
        centre, spread = layer.values[:2]
        if (is_narrow := image.slope < precision**_LOST_IN_SPREAD * spread).any():
            # A rotation adds each child to others, which are as large as its spread.
            size = np.abs(centre) + np.abs(image.position) + spread * isinstance(warp[0], Rotation)
            floor = precision**_LOST_IN_SIZE * size
            count += (is_narrow & (image.slope < floor)).reshape(-1, len(count)).sum(axis=0)
    return counts


def refuse_bottomless(target: Target, warp: Warp, inner: np.ndarray) -> None:
    """Raises if many of these (chain, draw, coordinate) positions of warm-up lie that deep."""
    if not warp:
        return
    some = inner[:, :: max(inner.shape[0] * inner.shape[1] // 400, 1)]
    shares = count_closed(target, warp, images(warp, some)) / some[..., 0].size
    if shares.max() > _SHARE_IF_IMPROPER:
        raise ModelError(
            f"{_finding(target, warp, shares)} in warm-up, so the posterior is improper, or too "
            f"close to that for {target.dtype}. {_ADVICE}"
        )


def lost_mass(target: Target, warp: Warp, shares: np.ndarray) -> tuple[str, ...]:
    """The fault of a run in which these shares of the kept draws lie that deep, if it is one."""
    if not shares.max(initial=0) > _SHARE_IF_BIASED:
        return ()
    return (
        f"{_finding(target, warp, shares)} in {shares.max():.1%} of the draws, so the mass "
        f"beyond that is missing. {_ADVICE}",
    )


def _finding(target: Target, warp: Warp, shares: np.ndarray) -> str:
    layer, child = map(int, np.unravel_index(shares.argmax(), shares.shape))
    parent = int(warp[layer].parents[0, child])  # type: ignore[union-attr]
    return (
        f"{target.coordinate_name(parent)} shrank the spread of {target.coordinate_name(child)} "
        "to the size of rounding errors"
    )
