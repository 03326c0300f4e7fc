"""Histograms as densities."""

from typing import Any

import numpy as np

from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, is_traced, namespace
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.numerics.calls import alike
from bayesjax.numerics.inputs import as_finite, as_floats, as_shares, require_room
from bayesjax.numerics.logs import safe_log


@pytree_dataclass
class Histogram:
    """A density that is flat in each bin. Calling it gives the density."""

    edges: Array
    """A bin holds its left edge, and the last bin its right edge too."""
    probs: Array
    """Each bin's share of all the data, those outside the edges included."""

    @property
    def densities(self) -> Array:
        return self.probs / (self.edges[1:] - self.edges[:-1])

    def __call__(self, x: Any) -> Array:
        edges, densities, x = alike(self.edges, self.densities, as_floats("x", x))
        xp = namespace(edges)
        heights = densities[xp.searchsorted(edges[1:-1], x, side="right")]
        heights = xp.where((x < edges[0]) | (x > edges[-1]), 0, heights)
        return xp.where(xp.isnan(x), xp.nan, heights)[()]

    def log_prob(self, x: Any) -> Array:
        return safe_log(self(x))[()]


def histogram(x: Any, bins: Any = None, *, weights: Any = None) -> Histogram:
    """The histogram of the values `x`, of shape (n,).

    `bins` is their number or their edges. By default it follows Freedman and Diaconis' rule, kept
    between Sturges' number and 2√n. Under `jit` it must be given.
    """
    x = as_finite("x", x)
    if x.ndim != 1 or not x.size:
        raise ModelError(f"x has shape {x.shape}; it must be (n,). Pool chains with x.ravel().")
    shares = None if weights is None else as_shares("weights", weights, x.shape)
    if bins is None:
        bins = _number_of_bins(x)
    if isinstance(bins, list | tuple | range) or np.ndim(bins):
        bins = _as_edges(bins)
        x, shares, bins = alike(x, shares, bins)
    else:
        require_room("The histogram", whole_number("bins", bins, 1), "Lower bins")
        x, shares = alike(x, shares)
    try:
        totals, edges = namespace(x).histogram(x, bins, weights=shares)
    except ValueError as error:
        raise ModelError(f"x spans too little for {bins} bins. Subtract its mean first.") from error
    return Histogram(edges, totals / len(x) if shares is None else totals)


def _as_edges(bins: Any) -> Array:
    edges = as_finite("bins", bins).copy()
    is_list = edges.ndim == 1 and len(edges) > 1
    if not is_list or not (is_traced(edges) or (edges[1:] > edges[:-1]).all()):
        raise ModelError(f"bins is {bins!r:.60}; edges must be two or more rising numbers.")
    return edges


def _number_of_bins(x: Array) -> int:
    if is_traced(x):
        raise ModelError("bins is None; under jit or vmap, pass their number or their edges.")
    low, first, third, high = np.quantile(x, [0, 0.25, 0.75, 1])
    wanted = (high - low) * len(x) ** (1 / 3) / (2 * (third - first)) if third > first else 0
    return int(np.ceil(max(min(wanted, 2 * len(x) ** 0.5), np.log2(len(x)) + 1)))
