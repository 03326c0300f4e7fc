"""The first phase of `sample`'s warm-up, which ends as soon as every chain has stopped climbing."""

import numpy as np

from bayesjax.adaptation import approach, readiness
from bayesjax.adaptation.fisher import Spectrum
from bayesjax.adaptation.forms import Form
from bayesjax.adaptation.step_size import Reflex
from bayesjax.sampling.hamiltonian.scout import Scout

# Out of an exponential tail a chain climbs a few units a window, from as far as 700.
_MAX_WINDOWS = 250


def capacity_after(num_windows: int, dimension: int, form: Form) -> int:
    """In high dimensions, fitting correlations costs more than a whole easy approach does."""
    return form.capacity if num_windows >= min(dimension // 16, 8) else 0


def find_typical_set(scout: Scout) -> tuple[Spectrum, float]:
    """Moves the chains there, and returns a first shared metric and step size."""
    chains, form = scout.chains, scout.form
    spectrum = approach.first_spectrum(chains.current.gradient.astype(np.float64))
    step_sizes = np.full(chains.count, approach.FIRST_STEP_SIZE)
    arrival = readiness.Arrival(chains.current.column("log_density"))
    recent, capacity = None, 0
    for index in range(int(min(_MAX_WINDOWS, scout.transitions_left / 2 / approach.WINDOW))):
        if recent is not None:
            spectrum = approach.refit(recent, spectrum.scale, capacity)
        kernel = approach.approach_kernel(scout.target.density, form.metric(spectrum))
        window = scout.window(kernel, approach.WINDOW, Reflex.searching(), step_sizes)
        step_sizes = approach.next_step_size(chains.current.column("next_step_size"))
        recent = window if recent is None else recent.then(window)
        recent = recent.last(approach.memory(chains.dimension))
        capacity = capacity_after(index, chains.dimension, form)
        if arrival.is_complete_after(window):
            break
    if recent is None:
        return Spectrum.diagonal(spectrum.scale.min(axis=0)), step_sizes[0]
    kept = ~scout.restart_stragglers(recent, spectrum.scale)
    return approach.hand_over(recent.of_chains(kept), spectrum.scale[kept], capacity)
