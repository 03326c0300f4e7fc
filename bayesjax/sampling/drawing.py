"""The kept draws: taken with a frozen kernel, and taken again if it proves unfit."""

import time

import numpy as np

from bayesjax import diagnostics
from bayesjax.diagnostics.mixing import ess_limit
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.sampling.block import Row
from bayesjax.sampling.chains import Chains
from bayesjax.sampling.progress import Progress

# Rounds keep the chains level for Ctrl-C and the progress bar. Their length changes no draw.
_SECONDS_PER_ROUND = 0.3
_FIRST_ROUND = 32

# A kernel is on trial for its first draws, where trouble that warm-up missed would show.
_TRIAL_CHECKPOINTS, _MIN_TRIAL_DRAWS = (300, 1000), 100
_MAX_DIVERGING_SHARE, _MIN_DIVERGING = 0.00175, 5
# Fewer draws than this are held to the same ESS per draw, not to the same ESS.
_USUAL_DRAWS = 4000
_BATCH, _CLEAR_MARGIN, _NUM_SUSPECTS = 25, 6, 3


class Draws:
    """Room for the draws of a run, filled from the front."""

    def __init__(self, chains: Chains, wanted: int, progress: Progress) -> None:
        self._chains, self._progress = chains, progress
        self._rows = chains.empty(wanted, chains.dtype)
        self.wanted, self.count = wanted, 0

    @property
    def rows(self) -> Row:
        return self._span(0, self.count)

    def _span(self, start: int, stop: int) -> Row:
        return Row(*(part[:, start:stop] for part in self._rows))

    def extend(self, kernel: Hamiltonian, until: int) -> None:
        """Draws until each chain has `until` draws, or all that are wanted."""
        until, length = min(until, self.wanted), _FIRST_ROUND
        while self.count < until:
            stop, began = min(self.count + length, until), time.perf_counter()
            self._chains.advance(kernel, self._span(self.count, stop))
            pace = (time.perf_counter() - began) / (stop - self.count)
            self.count, length = stop, 1 + int(_SECONDS_PER_ROUND / max(pace, 1e-9))
            self._progress.sampling(self.count, self.wanted)

    def pass_trial(self, kernel: Hamiltonian, judge_mixing: bool) -> bool:
        """Takes the first draws, and says whether they are free of trouble worth a retune."""
        for checkpoint in _TRIAL_CHECKPOINTS:
            self.extend(kernel, checkpoint)
            if self._diverge_often():
                return False
        return not (judge_mixing and self._mix_slowly())

    def discard(self) -> None:
        self.count = 0

    def _diverge_often(self) -> bool:
        diverging = self.rows.column("diverging")
        return bool(diverging.sum() >= max(_MIN_DIVERGING, _MAX_DIVERGING_SHARE * diverging.size))

    def _mix_slowly(self) -> bool:
        """Whether the ESS is heading for less than the verdict will ask."""
        if self.count < _MIN_TRIAL_DRAWS:
            return False
        position = self.rows.position
        chains, length, dimension = position.shape
        needed = ess_limit(dimension) / max(chains * self.wanted, _USUAL_DRAWS)
        rough = _batch_ess_per_draw(position)
        if rough.min() > _CLEAR_MARGIN * needed:
            return False
        suspects = position[..., np.argsort(rough)[:_NUM_SUSPECTS]]
        ess = min(np.min(diagnostics.ess_bulk(suspects)), np.min(diagnostics.ess_tail(suspects)))
        return not ess / (chains * length) > needed


def _batch_ess_per_draw(position: np.ndarray) -> np.ndarray:
    """A cheap figure for each coordinate, from how much the means of batches vary."""
    chains, length, dimension = position.shape
    batches = position[:, : length - length % _BATCH].reshape(chains, -1, _BATCH, dimension)
    return batches[:, :, ::5].var(axis=(0, 1, 2)) / batches.mean(axis=2).var(axis=(0, 1)) / _BATCH
