"""bayesjax as a user calls it: no tuning arguments, and no JAX flag set."""

import numpy as np

import bayesjax as bj
from benchmarks.contestants.interface import Outcome, Setup
from benchmarks.posteriors import Posterior


class Default:
    def __init__(self, posterior: Posterior, setup: Setup) -> None:
        self._posterior = posterior
        self._setup = setup

    def compile(self, starts: np.ndarray) -> None:
        # On threads, one program serves any number of chains.
        self._fit(starts if self._setup.on_device else starts[:4], 0, 1, False)

    def sample(self, starts: np.ndarray, seed: int, num_draws: int, check: bool) -> Outcome:
        fit = self._fit(starts, seed, num_draws, check)
        verdict = bool(fit.converged) if check else None
        return Outcome(fit.draws, int(fit.num_gradients), verdict=verdict)

    def _fit(self, starts: np.ndarray, seed: int, num_draws: int, check: bool) -> bj.Fit:
        is_exact = self._setup.exact_starts
        return bj.sample(
            self._posterior.logdensity,
            None if is_exact else np.zeros(starts.shape[1]),
            starts=starts if is_exact else None,
            data=self._posterior.data,
            key=seed,
            num_draws=num_draws,
            num_chains=len(starts),
            num_devices=1 if self._setup.on_device else None,
            dtype=np.dtype(self._setup.dtype),
            check=check,
            progress=False,
        )
