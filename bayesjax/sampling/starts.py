"""Putting each chain on a point where the density and its gradient are finite."""

import numpy as np

from bayesjax.adaptation.fisher import Spectrum
from bayesjax.adaptation.forms import Form
from bayesjax.errors import ModelError
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.hmc import hmc
from bayesjax.models.target import Target
from bayesjax.sampling.hamiltonian.chains import Chains

# Half-widths of the jitter, in the order tried: narrower, none, and then wider.
_RADII = (
    1.0,
    *(0.5**k for k in range(1, 14, 2)),
    0.0,
    *np.repeat([1.0, 2.0, 5.0, 20.0, 100.0], 16),
)
# A start with a log density below this has all but overflowed, and a nearer one is tried.
HOPELESS = -1e15


def probe(target: Target, form: Form) -> Hamiltonian:
    """A one-step kernel of the same types as warm-up's, so that they share their program."""
    identity = form.metric(Spectrum.diagonal(np.ones(target.dimension)))
    return hmc(target.density, num_steps=1, metric=identity)


def place_exactly(
    chains: Chains, target: Target, form: Form, members: np.ndarray | None = None
) -> None:
    """Starts at the user's own points for the chains `members`, by default all, or refuses."""
    members = np.arange(chains.count) if members is None else members
    placed = chains.place(probe(target, form), target.points[members])
    invalid = members[np.isinf(placed.column("log_density"))]
    if invalid.size:
        explanation = target.explain_bad_start(target.points[invalid[0]])
        raise ModelError(
            f"The start of chain {invalid[0]} is not valid. {explanation} Exact `starts` are never "
            "moved; pass `init` instead to have valid points looked for nearby."
        )


def place_nearby(chains: Chains, target: Target, form: Form, seed: list[int]) -> None:
    """Scatters the chains around `init`, so that R-hat has something to detect."""
    generator = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
    kernel, init = probe(target, form), target.points[0]
    best = np.tile(init, (chains.count, 1))
    heights = np.full(chains.count, -np.inf)
    wanting = np.ones(chains.count, bool)
    for radius in _RADII:
        jitter = generator.uniform(-radius, radius, best.shape)
        tried = np.where(wanting[:, None], init + jitter, best)
        found = chains.place(kernel, tried).column("log_density")
        better = found > heights
        best[better], heights[better] = tried[better], found[better]
        wanting = np.isinf(heights)
        if 0.01 < radius <= 1:
            wanting |= heights < HOPELESS
        if not wanting.any():
            break
    if np.isinf(heights).all():
        raise ModelError(
            f"No valid start was found at `init` or at {len(_RADII) * chains.count} points around "
            f"it. {target.explain_bad_start(init)}"
        )
    best[np.isinf(heights)] = best[np.argmax(heights)]
    if not np.array_equal(best, chains.current.position):
        chains.place(kernel, best)
