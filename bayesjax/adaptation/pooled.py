"""The metric of all chains together, with its rank chosen by gain per gradient.

Directions are fitted to one half of the draws and scored on the other half. The rank
that promises the fewest gradients per effective draw is kept, so noise is never mistaken for
correlation, whether the draws outnumber the dimensions or not.
"""

import numpy as np

from bayesjax.adaptation.fisher import Spectrum, fit_scale, fit_spectrum, sum_squares
from bayesjax.adaptation.forms import Form
from bayesjax.adaptation.window import Window
from bayesjax.arrays import Array, namespace

# A well-mixed coordinate has a Fisher scale below its standard deviation.
_REACH = 3.0
# The residual up to which one split step is accepted nearly always.
_FREE_RESIDUAL = 0.3


def centred_rows(window: Window) -> tuple[Array, Array]:
    """Positions and gradients about their pooled means, as rows that fall into two halves.

    Each half takes alternate quarters of every chain: long enough stretches to be nearly
    independent of the other half, with both halves seeing early and late draws.
    """
    chains, length = window.log_density.shape
    half = (np.arange(chains)[:, None] + 4 * np.arange(length) // length) % 2
    order = np.argsort(half, axis=None, stable=True)

    def centre(values: Array) -> Array:
        rows = values.reshape(-1, values.shape[-1])[order]
        # Subtracting a row first makes the scatter of a constant exactly zero.
        rows = rows - rows[0]
        return rows - rows.mean(axis=0)

    return centre(window.position), centre(window.gradient)


def relative_steps(residual: Array) -> Array:
    """How the steps in a path grow with the mean squared residual force."""
    return (_FREE_RESIDUAL + residual) ** 0.25


def fit_pooled(positions: Array, gradients: Array, old_scale: Array, form: Form) -> Spectrum:
    xp = namespace(positions)
    count = positions.shape[0]
    spread = xp.sqrt(sum_squares(positions) / count)
    scale = fit_scale(positions, gradients, spread, _REACH * spread, old_scale)
    if form.capacity == 0 or count < 4:
        return Spectrum.diagonal(scale)
    half = count // 2
    trial = fit_spectrum(positions[:half], gradients[:half], scale, form.capacity)
    rank = _best_rank(trial, positions[half:], gradients[half:], form)
    if xp is np and rank == 0:
        return Spectrum.diagonal(scale)
    spectrum = fit_spectrum(positions, gradients, scale, form.capacity)
    widths = xp.sqrt(sum_squares(positions @ (spectrum.directions / scale).T) / count)
    stretch = xp.minimum(spectrum.stretch, xp.maximum(_REACH * widths, 1))
    return spectrum._replace(stretch=stretch).keeping(xp.arange(stretch.size) < rank)


def _best_rank(trial: Spectrum, positions: Array, gradients: Array, form: Form) -> Array:
    """The number of leading directions of `trial` that is cheapest on these held-out rows."""
    xp = namespace(positions)
    count = positions.shape[0]
    positions, gradients = positions / trial.scale, gradients * trial.scale
    widths, slopes = (
        sum_squares(rows @ trial.directions.T) / count for rows in (positions, gradients)
    )
    eigenvalues = trial.stretch**2

    def prefixed(values: Array) -> Array:
        return xp.concat([xp.zeros(1, values.dtype), values])

    gains = widths * (1 - 1 / eigenvalues) + slopes * (1 - eigenvalues)
    residual = xp.sum(sum_squares(positions + gradients)) / count - prefixed(xp.cumsum(gains))

    # The path must be long enough for the widest direction, in steps fit for the narrowest.
    held_out = 0.25 * xp.log(widths / slopes)
    kept = xp.arange(eigenvalues.size) < xp.arange(eigenvalues.size + 1)[:, None]
    # The final fit has twice the rows, so less of the error of a kept direction remains.
    mismatch = xp.where(kept, 0.5 * (held_out - xp.log(trial.stretch)), held_out)
    worst = xp.max(xp.where(xp.isfinite(mismatch), xp.abs(mismatch), 0), axis=-1)

    price = 1 + form.cost_per_direction * xp.sum(kept, axis=-1)
    return xp.argmin(relative_steps(xp.maximum(residual, 0)) * xp.exp(worst) * price)
