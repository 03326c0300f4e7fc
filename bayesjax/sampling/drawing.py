"""The kept draws: taken with a frozen kernel, and taken again if it proves unfit."""

import time

from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.sampling import trial
from bayesjax.sampling.block import Row
from bayesjax.sampling.chains import Chains
from bayesjax.sampling.progress import Progress

# Rounds keep the chains level for Ctrl-C and the progress bar. Their length changes no draw.
_SECONDS_PER_ROUND = 0.3
_FIRST_ROUND = 32


class Draws:
    """Room for the draws of a run, filled from the front."""

    def __init__(self, chains: Chains, wanted: int, progress: Progress) -> None:
        self._chains, self._progress = chains, progress
        self._rows = chains.empty(wanted, chains.dtype)
        self.wanted, self.count = wanted, 0
        self._round = _FIRST_ROUND

    @property
    def rows(self) -> Row:
        return self._span(0, self.count)

    def _span(self, start: int, stop: int) -> Row:
        return Row(*(part[:, start:stop] for part in self._rows))

    def extend(self, kernel: Hamiltonian, until: int) -> None:
        """Draws until each chain has `until` draws, or all that are wanted."""
        until = min(until, self.wanted)
        while self.count < until:
            stop, began = min(self.count + self._round, until), time.perf_counter()
            self._chains.advance(kernel, self._span(self.count, stop))
            pace = (time.perf_counter() - began) / (stop - self.count)
            self.count, self._round = stop, 1 + int(_SECONDS_PER_ROUND / max(pace, 1e-9))
            self._progress.sampling(self.count, self.wanted)

    def try_out(self, kernel: Hamiltonian, curable: set[trial.Trouble]) -> trial.Trouble | None:
        """Takes the first draws, and names their divergences or first `curable` trouble."""
        for checkpoint in trial.CHECKPOINTS:
            self.extend(kernel, checkpoint)
            if trial.diverges_often(self.rows):
                return trial.Trouble.DIVERGENCES
        troubles = trial.mixing_troubles(self.rows.position, self.wanted)
        return next((trouble for trouble in troubles if trouble in curable), None)

    def discard(self) -> None:
        self.count, self._round = 0, _FIRST_ROUND
