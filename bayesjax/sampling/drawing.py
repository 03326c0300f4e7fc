"""The loop that takes a sampler's transitions, a round at a time, and keeps what was asked for."""

import time
from collections.abc import Sequence

import numpy as np

from bayesjax.sampling.hosts import failing_together, is_alone
from bayesjax.sampling.keeping import POSITION, Keeper
from bayesjax.sampling.sampler import Arrays, Sampler
from bayesjax.sampling.storage.checkpoint import Checkpoint
from bayesjax.sampling.storage.record import Record
from bayesjax.sampling.storage.stores import Store, num_draws_in

# Rounds keep the chains level for Ctrl-C and the progress bar. Their length changes no draw.
_SECONDS_PER_ROUND = 0.3
_FIRST_ROUND, _FIXED_ROUND = 32, 100
_ENTRIES_PER_ROUND, _ENTRIES_PER_DEVICE_ROUND = 2**21, 2**26
RECENT = np.s_[:4, -16:]


class Draws:
    """The draws of a run. `wanted` may be raised as it goes."""

    def __init__(self, sampler: Sampler, keeper: Keeper, store: Store, wanted: int) -> None:
        self.sampler, self.keeper, self.store, self.wanted = sampler, keeper, store, wanted
        self.checkpoint: Checkpoint | None = None
        """Set once the sampler has had its trial, since only then can a snapshot resume it."""
        self.recent: Arrays = {}
        settings = sampler.settings
        self._thin = settings.thin
        self.transitions = 0
        entries = _ENTRIES_PER_DEVICE_ROUND if settings.num_devices else _ENTRIES_PER_ROUND
        self._longest = max(entries // (settings.num_chains * (sampler.target.dimension + 8)), 8)
        self._round = _FIRST_ROUND

    @property
    def num_transitions(self) -> int:
        return self.wanted * self._thin

    @property
    def count(self) -> int:
        """The draws so far, in each chain."""
        return self.transitions // self._thin

    def advance_to(self, transitions: int) -> None:
        most = self.keeper.most_stored(self.sampler.settings.num_chains)
        self.store.reserve(min(self.wanted, most))
        until = min(transitions, self.num_transitions)
        while self.transitions < until:
            # A rerun that reads the journal, and every host, must cut the run in the same places.
            is_fixed = self.sampler.journal.is_recording or not is_alone()
            length = _FIXED_ROUND if is_fixed else self._round
            length, began = (
                min(length, self._longest, until - self.transitions),
                time.perf_counter(),
            )
            self._take(length)
            pace = (time.perf_counter() - began) / length
            self._round = 1 + int(_SECONDS_PER_ROUND / max(pace, 1e-9))
            self.sampler.progress.sampling(self.count, self.wanted)
            if self.checkpoint is not None and self.checkpoint.is_due:
                self.commit()

    def _take(self, length: int) -> None:
        target = self.sampler.target
        shape = (self.sampler.settings.num_chains, length, target.dimension)
        if self._thin == 1 and self.keeper.keep is None:
            positions = self.store.room(POSITION, shape, target.dtype)
        else:
            positions = np.empty(shape, target.dtype)
        stats = self.sampler.advance(positions)
        kept = np.s_[:, (-1 - self.transitions) % self._thin :: self._thin]
        if positions[kept].size:
            columns = self.keeper.columns(positions[kept], {n: x[kept] for n, x in stats.items()})
            if num_draws_in(columns):
                with failing_together():
                    self.store.append(columns)
        for name, values in ((POSITION, positions), ("log_density", stats["log_density"])):
            latest = [self.recent.get(name, values[RECENT][:, :0]), values[RECENT]]
            self.recent[name] = np.concat(latest, axis=1)[RECENT]
        self.transitions += length

    def discard(self) -> None:
        self.store.clear()
        self.keeper.moments, self.keeper.tally = {}, {}
        self.transitions, self._round = 0, _FIRST_ROUND

    def commit(self, faults: Sequence[str] = ()) -> None:
        """`faults` are those of a finished run that `bj.load` could not find in the draws."""
        if self.checkpoint is not None and self.store.count:
            extras = {"transitions": self.transitions, "wanted": self.wanted}
            extras |= {"faults": len(faults)} if faults else {}
            self.checkpoint.commit(self.record().parted_from(self.sampler.target, faults), extras)

    def record(self) -> Record:
        sampler, keeper = self.sampler, self.keeper
        return Record(
            sampler.settings,
            sampler.target.dtype.name,
            keeper.signature,
            sampler.report(),
            sampler.snapshot(),
            self.store.columns(),
            keeper.paths,
            keeper.moments,
            dict(self.recent),
            keeper.tally,
        )
