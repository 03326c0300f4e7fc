"""HMC and NUTS as `sample` runs them: place, tune, try out, and for many chains, clone."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bayesjax.adaptation.forms import choose_form
from bayesjax.adaptation.step_size import Reflex
from bayesjax.cores import usable_cores
from bayesjax.kernels.base import State
from bayesjax.kernels.hmc import HMC
from bayesjax.kernels.warps import Located, Warp, Warped, describe, images, outwards, warp_of
from bayesjax.sampling import starts
from bayesjax.sampling.hamiltonian import crowd, necks, trial
from bayesjax.sampling.hamiltonian.chains import Chains, with_float_width
from bayesjax.sampling.hamiltonian.on_devices import OnDevices
from bayesjax.sampling.hamiltonian.on_threads import OnThreads
from bayesjax.sampling.hamiltonian.scout import Scout
from bayesjax.sampling.hamiltonian.stored_kernel import kernel_arrays, kernel_from
from bayesjax.sampling.hamiltonian.tuning import Tuner
from bayesjax.sampling.sampler import Arrays, Report, Sampler, Trial

# Above this many chains, a few scouts do the tuning, and each then starts a superchain.
_FEW_CHAINS = 32
_SCOUT_COUNTS = (16, 15, 17, 14, 18, 13, 19, 12, 20, 11, 10)
_SCOUT_TRIAL = 200
# Clones part for this many autocorrelation times before their first kept draw.
_PARTING_TIMES, _MIN_PARTING, _MAX_PARTING = 3, 8, 300
_PARTING_ROUND = 32
_LEAST_LANES = 16
# Smaller pieces leave the threads waiting for the GIL, and larger ones leave the cache.
_ENTRIES_AT_ONCE = 2**15


class GradientSampler(Sampler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        target, settings = self.target, self.settings
        self._form = choose_form(settings.metric, target.dimension, target.density.program.work)
        self._pool = ThreadPoolExecutor(2 * usable_cores())
        self._is_many = settings.num_chains > _FEW_CHAINS
        self._has_clones = self._is_many and not settings.exact_starts
        self._watch: trial.Watch | None = None
        self._num_warmup = self._restarted = 0
        self._num_closed = self._num_drawn = np.array(0)

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    @property
    def _num_scouts(self) -> int:
        count = self.settings.num_chains
        if self.settings.exact_starts:
            return crowd.group_size(count, self.target.dimension, self._form)
        dividing = (scouts for scouts in _SCOUT_COUNTS if count % scouts == 0)
        return next(dividing, _SCOUT_COUNTS[0]) if self._has_clones else count

    def _new_chains(self, count: int, stage: int) -> Chains:
        shape, dtype = (count, self.target.dimension), self.target.dtype
        seed = [*self.settings.seed, stage]
        place: OnDevices | OnThreads
        if self.settings.num_devices:
            place = OnDevices(shape, seed, self.settings.num_devices)
        else:
            num_lanes = max(_LEAST_LANES, 2 * usable_cores())
            place = OnThreads(
                shape, dtype, seed, self.target.density.program.work, self._pool, num_lanes
            )
        return Chains(shape, dtype, place, self.journal)

    def warm_up(self, num_transitions: int) -> None:
        target, settings = self.target, self.settings
        self._chains = self._new_chains(self._num_scouts, stage=0)
        if settings.exact_starts:
            self._crowd = crowd.Crowd(self._chains, target, self._form)
        else:
            starts.place_nearby(self._chains, target, self._form, settings.seed)
        budget = None if self._has_clones else settings.num_warmup
        self._scout = Scout(self._chains, target, self._form, budget, self.progress)
        planned = num_transitions * settings.num_chains
        self._tuner = Tuner(self._scout, settings.method, settings.target_acceptance, planned)
        self._kernel = self._tuner.tune()
        self._num_warmup, self._restarted = self._scout.transitions_used, self._scout.restarted
        if self._is_many:
            self._regroup(self._try_out_scouts() if self._has_clones else 0)

    def _try_out_scouts(self) -> int:
        """Retunes if need be, and returns how long the clones should take to part."""
        watch = self._new_watch()
        for _ in range(4):
            rows = self._chains.empty(_SCOUT_TRIAL // 4, self.target.dtype, parts=1)
            self._chains.advance(self._kernel, rows, Reflex.frozen())
            watch.add(rows)
        self._passes_or_retunes(watch, _SCOUT_TRIAL)
        if self.settings.num_warmup is not None:
            return self.settings.num_warmup
        length = _PARTING_TIMES / max(watch.ess_per_draw(), _PARTING_TIMES / _MAX_PARTING)
        return max(math.ceil(length), _MIN_PARTING)

    def _regroup(self, parting: int) -> None:
        scouts, count = self._chains, self.settings.num_chains
        self._chains = chains = self._new_chains(count, stage=1)
        if self._has_clones:
            chains.rows = scouts.rows[np.arange(count) * scouts.count // count]
        else:
            chains.rows = self._crowd.warm_rows(self._scout, self._kernel)
            self._restarted = self._scout.restarted
        chains.num_gradients = scouts.num_gradients
        for done in range(0, parting, _PARTING_ROUND):
            length = min(_PARTING_ROUND, parting - done)
            chains.advance(self._kernel, chains.empty(length, chains.dtype))
            self.progress.warming_up(self._scout.transitions_used + done + length)
        if self._has_clones:
            self._num_warmup = parting

    def try_out(self, draws: Trial) -> None:
        if self._is_many or self.settings.num_warmup is not None:
            return
        self._watch = watch = self._new_watch()
        for length in trial.LENGTHS:
            draws.advance_to(length)
            if watch.diverges_often():
                break
        self._watch = None
        # Until there is a better kernel, Ctrl-C still has these draws to return.
        if not self._passes_or_retunes(watch, draws.num_transitions):
            # The next draws face no trial: keeping only runs that pass would thin the tails.
            draws.discard()
            self._num_closed = self._num_drawn = np.array(0)

    def _new_watch(self) -> trial.Watch:
        return trial.Watch(self._chains.count, self._tuner.slowest_first)

    def _passes_or_retunes(self, watch: trial.Watch, num_transitions: int) -> bool:
        if (positions := watch.whole_positions()) is not None:
            necks.refuse_bottomless(self.target, warp_of(self._kernel), positions)
        trouble = watch.trouble(num_transitions, self._tuner.curable(self._kernel))
        if trouble is not None:
            self._kernel = self._tuner.retune(self._kernel, trouble)
            self._tuner.refuse_if_improper()
            self._num_warmup, self._restarted = self._scout.transitions_used, self._scout.restarted
        return trouble is None

    def advance(self, positions: np.ndarray) -> Arrays:
        rows = self._chains.empty(positions.shape[1], positions.dtype)._replace(position=positions)
        self._chains.advance(self._kernel, rows)
        if self._watch is not None:
            self._watch.add(rows)
        if warp := warp_of(self._kernel):
            self._move_outwards(warp, positions, rows.column("log_density"))
        return {"log_density": rows.column("log_density"), **rows.info()._asdict()}

    def _move_outwards(self, warp: Warp, positions: np.ndarray, log_density: np.ndarray) -> None:
        """In place, a piece at a time."""
        chains, length, dimension = positions.shape
        across = max(_ENTRIES_AT_ONCE // (length * dimension), 1)
        along = max(_ENTRIES_AT_ONCE // dimension, 1)

        def move(chain: int, draw: int) -> np.ndarray:
            piece = np.s_[chain : chain + across, draw : draw + along]
            found = images(warp, positions[piece])
            positions[piece] = found[0].position
            log_density[piece] -= sum(image.log_jacobian for image in found)
            return necks.count_closed(self.target, warp, found)

        corners = itertools.product(range(0, chains, across), range(0, length, along))
        self._num_closed = sum(self._pool.map(move, *zip(*corners, strict=True)), self._num_closed)
        self._num_drawn = self._num_drawn + chains * length

    def snapshot(self) -> Arrays:
        chains = self._chains
        counts = [chains.num_transitions, chains.num_gradients, self._num_warmup, self._restarted]
        kernel = with_float_width(self._kernel, chains.dtype)
        arrays = {"rows": chains.rows.copy(), "counts": np.array(counts), **kernel_arrays(kernel)}
        if self._num_drawn:
            arrays |= {"num_closed": self._num_closed, "num_drawn": np.array(self._num_drawn)}
        return arrays

    def restore(self, snapshot: Arrays) -> None:
        self._chains = chains = self._new_chains(self.settings.num_chains, stage=int(self._is_many))
        chains.rows = snapshot["rows"].copy()
        counts = snapshot["counts"].tolist()
        chains.num_transitions, chains.num_gradients, self._num_warmup, self._restarted = counts
        self._kernel = kernel_from(snapshot, self.target.density)
        if "num_drawn" in snapshot:
            self._num_closed, self._num_drawn = snapshot["num_closed"], snapshot["num_drawn"]

    def report(self) -> Report:
        kernel, restarted = self._kernel, self._restarted
        name = "HMC" if isinstance(kernel, HMC) else "NUTS"
        description = f"HMC, {kernel.num_steps:.0f}-step paths" if isinstance(kernel, HMC) else name
        note = (
            f"Warm-up restarted {restarted:,} chain{'s' * (restarted > 1)} that had "
            "settled where the posterior has negligible mass, each from another chain."
        )
        closed_shares = self._num_closed / np.maximum(self._num_drawn, 1)
        is_nested = self._has_clones and self.settings.num_chains % self._num_scouts == 0
        return Report(
            description + describe(warp_of(kernel)),
            {parameter.name: name for parameter in self.target.layout.parameters},
            self._num_warmup,
            self._chains.num_gradients,
            notes=(note,) if restarted else (),
            faults=necks.lost_mass(self.target, warp_of(kernel), closed_shares),
            num_superchains=self._num_scouts if is_nested and not restarted else None,
        )

    def parts(self) -> tuple[Any, Any]:
        last = self._chains.current
        states = State(last.position, last.column("log_density"), last.gradient, last.info())
        if warp := warp_of(self._kernel):
            outer = State(*outwards(warp, Located(*states[:3])), states.info)
            return Warped(self.target.density, self._kernel), outer
        return self._kernel, states
