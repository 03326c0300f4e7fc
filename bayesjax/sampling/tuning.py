"""The warm-up of `sample`: both phases, each only as long as the posterior needs."""

import math
from typing import NamedTuple

import numpy as np

from bayesjax.adaptation import approach, readiness, settle, stragglers
from bayesjax.adaptation.fisher import Spectrum
from bayesjax.adaptation.forms import Form
from bayesjax.adaptation.settle import Geometry
from bayesjax.adaptation.step_size import Reflex, estimate_step_size
from bayesjax.adaptation.window import Window
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.hmc import HMC, split_hmc
from bayesjax.kernels.nuts import nuts
from bayesjax.sampling.chains import Chains
from bayesjax.sampling.progress import Progress

DEBUG = False
_MAX_APPROACH_WINDOWS = 250
# Windows are sized in draws over all chains, of which at most this many count: each chain must
# still forget where it was, however many there are.
_COUNTED_CHAINS = 8
_FIRST_WINDOW_DRAWS, _MAX_SETTLE_DRAWS = 48, 4000
_MAX_WINDOW_ENTRIES = 2**22
# An HMC path that meets a wall is lost whole, where NUTS keeps the part before it.
_MAX_WALL_SHARE = 0.1


class Plan(NamedTuple):
    method: str
    form: Form
    target_acceptance: float
    num_warmup: int | None


class Tuner:
    """Tunes a kernel on `chains`. Every decision rests on draws and gradient counts alone."""

    def __init__(self, chains: Chains, density: object, plan: Plan, progress: Progress) -> None:
        self._chains, self._plan, self._progress = chains, plan, progress
        self._density = density
        self._end = math.inf if plan.num_warmup is None else chains.num_transitions + plan.num_warmup
        self._target = plan.target_acceptance
        self.moved_chains: set[int] = set()
        self.is_settled = False

    def tune(self) -> Hamiltonian:
        spectrum, step_size = self._approach()
        self._geometry = Geometry(spectrum)
        strong_directions = np.count_nonzero(spectrum.stretch != 1) if self._plan.form.is_dense else 16
        self._window_draws = max(_FIRST_WINDOW_DRAWS, 4.0 * strong_directions)
        self._max_steps = settle.FIRST_MAX_STEPS
        build = nuts if self._plan.method == "nuts" else split_hmc
        kernel = build(self._density).replace(split=True)
        return self._settle(self._retuned(kernel, self._geometry, step_size))

    def retune(self, kernel: Hamiltonian) -> Hamiltonian:
        """A more careful kernel, after `kernel` met trouble that warm-up had not seen."""
        self._target = 1 - (1 - self._target) / 2.5
        self._max_steps = settle.MAX_STEPS
        ceiling = 0.75 * np.float64(kernel.step_size)
        return self._settle(self._retuned(kernel, self._geometry, ceiling), ceiling)

    @property
    def _left(self) -> float:
        return self._end - self._chains.num_transitions

    def _window(self, kernel: Hamiltonian, length: int, reflex: Reflex, step_size: object) -> Window:
        window = self._chains.window(kernel, length, reflex, step_size)
        self._progress.warming_up(self._chains.num_transitions)
        return window

    def _approach(self) -> tuple[Spectrum, np.floating]:
        chains, form = self._chains, self._plan.form
        spectrum = approach.first_spectrum(chains.current.gradient.astype(np.float64))
        step_sizes = np.full(chains.count, approach.FIRST_STEP_SIZE)
        arrival = readiness.Arrival(chains.current.column("log_density"))
        recent, capacity = None, 0
        windows = int(min(_MAX_APPROACH_WINDOWS * approach.WINDOW, self._left / 2)) // approach.WINDOW
        for index in range(windows):
            if recent is not None:
                spectrum = approach.refit(recent, spectrum.scale, capacity)
            kernel = approach.approach_kernel(self._density, form.metric(spectrum))
            window = self._window(kernel, approach.WINDOW, Reflex.searching(), step_sizes)
            step_sizes = approach.next_step_size(chains.current.column("next_step_size"))
            recent = window if recent is None else recent.then(window)
            recent = recent.last(approach.memory(chains.dimension))
            # In high dimensions correlations cost more to fit than most approaches do in all.
            capacity = form.capacity if index >= min(chains.dimension // 16, 8) else 0
            if DEBUG: print("A", index, window.log_density[:,4:].mean(1).round(1), step_sizes.round(3), (spectrum.stretch != 1).sum(-1), chains.num_gradients)
            if arrival.is_complete_after(window):
                break
        if recent is None:
            return Spectrum.diagonal(spectrum.scale.min(axis=0)), step_sizes[0]
        kept = ~self._move_stragglers(recent, spectrum.scale)
        return approach.hand_over(recent.of_chains(kept), spectrum.scale[kept], capacity)

    def _move_stragglers(self, history: Window, scale: np.ndarray) -> np.ndarray:
        lost = stragglers.negligible(history, scale, self._plan.form.capacity)
        if lost.any():
            self._chains.copy(np.resize(np.flatnonzero(~lost), lost.sum()), np.flatnonzero(lost))
            self.moved_chains.update(np.flatnonzero(lost).tolist())
        return lost

    def _settle(self, kernel: Hamiltonian, ceiling: float = math.inf) -> Hamiltonian:
        chains, form = self._chains, self._plan.form
        previous: Window | None = None
        draws = 0
        while length := self._next_length(draws):
            window = self._window(kernel, length, Reflex.guarding(kernel.step_size), None)
            draws += length * min(chains.count, _COUNTED_CHAINS)
            if length < 4:
                continue
            if self._left and self._move_stragglers(window, self._geometry.spectrum.scale).any():
                previous = None
                continue
            is_steady = previous is not None and not readiness.is_drifting(previous, window)
            history = previous.then(window) if previous and is_steady else window
            old_residual = settle.residual_under(self._geometry.spectrum, history)
            self._geometry = settle.fit_geometry(history, self._geometry.spectrum.scale, form)
            status = readiness.assess(history, old_residual, self._geometry.residual, draws)
            step_size = min(estimate_step_size(window, kernel.split, self._target, status.relief), ceiling)
            self._max_steps = min(math.ceil(1.5 * self._max_steps), settle.MAX_STEPS)
            proposed = self._retuned(kernel, self._geometry, np.float64(step_size))
            if DEBUG: print(f"B {type(kernel).__name__} len {length} lp {window.log_density.mean(1).round(1)} acc {window.info.acceptance.mean():.2f} div {window.info.diverging.sum()} eps {kernel.step_size:.2f} n {window.info.num_steps.mean():.1f} -> step {step_size:.2f} res {old_residual:.2f}/{self._geometry.residual:.2f} spread {self._geometry.spread:.2f} rank {(self._geometry.spectrum.stretch!=1).sum()} {status} grads {chains.num_gradients}")
            if self._prefers_nuts(kernel, window, previous):
                kernel = self._retuned(nuts(self._density, split=True), self._geometry, np.float64(0.3))
                previous = None
                continue
            step_holds = 0.6 < min(step_size, proposed.step_size) / kernel.step_size < 1.55
            self.is_settled = is_steady and step_holds and status.is_ready
            if (self.is_settled and self._plan.num_warmup is None) or not self._next_length(draws):
                return self._frozen(kernel, step_size, status.ess_per_draw)
            kernel, previous = proposed, window
            self._window_draws *= 1.6 if status.is_nearly_ready else 1.25
        return kernel

    def _next_length(self, draws: int) -> int:
        """The length of the next window, or 0 when warm-up must end."""
        counted = min(self._chains.count, _COUNTED_CHAINS)
        longest = max(_MAX_WINDOW_ENTRIES // (self._chains.count * self._chains.dimension), 16)
        length = min(math.ceil(self._window_draws / counted), longest)
        if self._plan.num_warmup is None:
            return length if draws < _MAX_SETTLE_DRAWS else 0
        return int(self._left) if self._left < 2 * length else length

    def _prefers_nuts(self, kernel: Hamiltonian, window: Window, previous: Window | None) -> bool:
        may_switch = self._plan.method == "auto" and isinstance(kernel, HMC) and self._left > 0
        return (
            may_switch
            and previous is not None
            and min(w.info.out_of_support.mean() for w in (previous, window)) > _MAX_WALL_SHARE
        )

    def _retuned(self, kernel: Hamiltonian, geometry: Geometry, step_size: np.floating) -> Hamiltonian:
        return settle.retuned(kernel, geometry, self._plan.form, step_size, self._max_steps)

    def _frozen(self, kernel: Hamiltonian, step_size: float, ess_per_draw: float) -> Hamiltonian:
        if not isinstance(kernel, HMC) or kernel.num_steps > 2:
            step_size = min(step_size, settle.LAST_GROWTH * kernel.step_size)
        spread = self._geometry.spread * readiness.path_extension(ess_per_draw)
        if self.is_settled:
            self._max_steps = settle.MAX_STEPS
        return self._retuned(kernel, self._geometry._replace(spread=spread), np.float64(step_size))
