"""Autocovariance of chains."""

import numpy as np
import numpy.fft  # loaded here so that the first verdict does not pay for it

from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.diagnostics.arrays import dot, rescale
from bayesjax.diagnostics.inputs import map_draws

# Up to this many lags, dot products cost less than a Fourier transform.
DIRECT_LAGS = 24


def autocorrelation(x: PyTree, max_lag: int | None = None) -> PyTree:
    """Each chain's autocorrelation at lags 0 to `max_lag`, of shape (chain, lag, ...).

    Lags stop at the number of draws less one. A constant chain gives NaN.
    """
    if max_lag is not None:
        whole_number("autocorrelation: max_lag", max_lag, 0)

    def statistic(rows: Array) -> Array:
        count, chains, draws = rows.shape
        lags = draws if max_lag is None else min(max_lag + 1, draws)
        singles, _ = rescale(rows.reshape(count * chains, 1, draws))
        covariance = mean_autocovariance(singles - singles.mean(axis=-1, keepdims=True), lags)
        return (covariance / covariance[:, :1]).reshape(count, chains, lags)

    return map_draws(statistic, x, "autocorrelation", 2)


def mean_autocovariance(centred: Array, lags: int) -> Array:
    """Autocovariance with divisor n, averaged over chains, of shape (parameter, lag)."""
    xp = namespace(centred)
    _, chains, draws = centred.shape
    if xp is np and lags <= DIRECT_LAGS:
        products = [dot(centred[..., lag:], centred[..., : draws - lag]) for lag in range(lags)]
        return np.sum(products, axis=-1).T / (chains * draws)
    length = _fast_length(draws + lags - 1)
    spectrum = xp.fft.rfft(centred, n=length)
    power = xp.sum(spectrum.real**2 + spectrum.imag**2, axis=1)
    return xp.fft.irfft(power, n=length)[:, :lags] / (chains * draws)


def _fast_length(least: int) -> int:
    """The shortest length of at least `least` that is 1, 3 or 5 times a power of two."""
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5))
