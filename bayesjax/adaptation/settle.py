"""The second phase of warm-up: the chains share one kernel, refitted after each window."""

from typing import NamedTuple

from bayesjax.adaptation.fisher import Spectrum, sum_squares
from bayesjax.adaptation.forms import Form
from bayesjax.adaptation.path import fit_path, widest_spread
from bayesjax.adaptation.pooled import centred_rows, fit_pooled
from bayesjax.adaptation.window import Window
from bayesjax.arrays import Array, namespace
from bayesjax.kernels.hamiltonian import Hamiltonian

# Long paths under a poor early metric are the costliest mistake of a warm-up.
FIRST_MAX_STEPS, MAX_STEPS = 8, 1024
# No window will test the last step size, so it stays near one that was tested.
LAST_GROWTH = 1.15


class Geometry(NamedTuple):
    """A metric, and how far from a standard normal the posterior is under it."""

    spectrum: Spectrum
    spread: Array = 1.0
    """The standard deviation of the widest whitened direction."""
    residual: Array = 1.0
    """The mean of |z + g|², which is zero for a Gaussian."""


def fit_geometry(history: Window, old_scale: Array, form: Form) -> Geometry:
    rows = centred_rows(history)
    spectrum = fit_pooled(*rows, old_scale, form)
    whitened = spectrum.whiten(*rows)
    return Geometry(spectrum, widest_spread(*whitened), _mean_residual(*whitened))


def residual_under(spectrum: Spectrum, history: Window) -> Array:
    """The residual of a metric that was fitted before."""
    return _mean_residual(*spectrum.whiten(*centred_rows(history)))


def _mean_residual(positions: Array, gradients: Array) -> Array:
    return sum_squares(positions + gradients).sum() / positions.shape[0]


def retuned(
    kernel: Hamiltonian, geometry: Geometry, form: Form, step_size: Array, max_steps: Array
) -> Hamiltonian:
    """`kernel` with the metric of `geometry`, and the steps and path that suit it."""
    spread = namespace(step_size).asarray(geometry.spread, step_size.dtype)
    kernel = fit_path(kernel, step_size, spread, max_steps)
    return kernel.replace(metric=form.metric(geometry.spectrum))
