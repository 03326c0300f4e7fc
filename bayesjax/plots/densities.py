"""Density curves for the eye: binned, so that millions of draws cost no more than a histogram."""

from typing import NamedTuple

import numpy as np

_BINS = 256
_MOST_LEVELS = 60
_FENCE = 5.0  # in widths of the central 80%


class Grid(NamedTuple):
    edges: np.ndarray
    is_discrete: bool

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def drawstyle(self) -> str:
        return "steps-mid" if self.is_discrete else "default"


def limits_of(values: np.ndarray) -> tuple[float, float]:
    """The range of the finite values, less any far tail that would squash the rest."""
    finite = np.asarray(values[np.isfinite(values)], float)
    if not finite.size:
        return 0.0, 1.0
    low, lower, upper, high = np.quantile(finite, [0, 0.1, 0.9, 1]).tolist()
    if reach := _FENCE * (upper - lower):
        return max(low, lower - reach), min(high, upper + reach)
    return low, high


def grid_over(values: np.ndarray, low: float, high: float) -> Grid:
    if np.all(values == np.round(values.astype(float))) and abs(low) + abs(high) < 1e12:
        step = (high - low) // _MOST_LEVELS + 1
        return Grid(np.arange(np.floor(low) - step - 0.5, high + 2 * step, step), True)
    margin = 0.0 if high - low > 1e-12 * abs(low) else max(abs(low), 1) * 1e-3
    return Grid(np.linspace(low - margin, high + margin, _BINS + 1), False)


def density(values: np.ndarray, grid: Grid) -> np.ndarray:
    """At the grid's centres. It is reflected at the ends, so that a bound does not thin it."""
    values = np.asarray(values[np.isfinite(values)], float)
    width = grid.edges[1] - grid.edges[0]
    heights = np.histogram(values, grid.edges)[0] / (max(len(values), 1) * width)
    if grid.is_discrete or len(values) < 2:
        return heights
    spread = min(values.std(), np.ptp(np.quantile(values, [0.25, 0.75])) / 1.34)
    bandwidth = max(0.9 * spread * len(values) ** -0.2 / width, 1.0)
    reach = min(int(4 * bandwidth), _BINS)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / bandwidth) ** 2)
    return np.convolve(np.pad(heights, reach, "symmetric"), kernel / kernel.sum(), "valid")
