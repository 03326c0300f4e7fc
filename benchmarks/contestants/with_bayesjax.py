"""bayesjax as a user calls it: no tuning arguments, and no JAX flag set."""

import numpy as np

import bayesjax as bj
from benchmarks.contestants.interface import Outcome, Setup
from benchmarks.posteriors import Posterior


class Default:
    def __init__(self, posterior: Posterior, setup: Setup) -> None:
        self._posterior = posterior
        self._setup = setup

    def sample(self, starts: np.ndarray, seed: int, num_draws: int, check: bool) -> Outcome:
        fit = bj.sample(
            self._posterior.logdensity,
            starts=starts,
            data=self._posterior.data,
            key=seed,
            num_draws=num_draws,
            num_chains=self._setup.num_chains,
            dtype=np.dtype(self._setup.dtype),
            check=check,
            progress=False,
        )
        verdict = bool(fit.converged) if check else None
        return Outcome(fit.draws, int(fit.num_gradients), verdict=verdict)
