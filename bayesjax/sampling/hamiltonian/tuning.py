"""The second phase of `sample`'s warm-up: growing windows, until the kernel stops changing."""

import math

import numpy as np

from bayesjax.adaptation import approach, readiness, settle
from bayesjax.adaptation.settle import Geometry
from bayesjax.adaptation.step_size import Reflex, estimate_step_size
from bayesjax.adaptation.straighten import rewarped
from bayesjax.adaptation.window import Window
from bayesjax.arrays import Array
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.hmc import HMC, split_hmc, with_halvings
from bayesjax.kernels.nuts import nuts
from bayesjax.sampling.hamiltonian.approaching import find_typical_set
from bayesjax.sampling.hamiltonian.necks import refuse_bottomless
from bayesjax.sampling.hamiltonian.scout import Scout
from bayesjax.sampling.hamiltonian.straightening import Straightener
from bayesjax.sampling.hamiltonian.trial import Trouble
from bayesjax.sampling.improper import refuse_level_ridge

# Windows are sized in draws over all chains, of which at most this many count: however many
# there are, each must forget where it was.
_COUNTED_CHAINS = 8
_FIRST_WINDOW_DRAWS, _MAX_DRAWS = 48, 4000
_MAX_WINDOW_ENTRIES = 2**22
_MIN_USEFUL_LENGTH = 4
_RETUNED_EXTENSION, _CURED_SHARE = 1.8, 0.25
# A scale that has grown this much since the approach, and never settled, has no limit.
_ENDLESS_GROWTH = 1e8
# An HMC path that meets a wall is lost whole, where NUTS keeps the part before it. Without
# walls, a tuned path gives 1.5 to 2 times the ESS per gradient of a tree.
MAX_WALL_SHARE = 0.1


def max_halvings(side_by_side: bool) -> int:
    """At the end of a block, chains side by side wait for the one that made the most retries."""
    return 3 if side_by_side else 6


def holds_steady(step_size: Array, tested: Array) -> Array:
    """Whether a new step size is near enough to the one that a window ran with."""
    return (step_size / tested > 0.6) & (step_size / tested < 1.55)


class Tuner:
    """Tunes a kernel from draws and gradients alone, so that the same key gives the same kernel."""

    def __init__(self, scout: Scout, method: str, target_acceptance: float, planned: int) -> None:
        """`planned` counts the transitions that the kernel is to make, over all chains."""
        self._scout, self._method, self._target = scout, method, target_acceptance
        self._counted_chains = min(scout.chains.count, _COUNTED_CHAINS)
        self._max_steps = settle.FIRST_MAX_STEPS
        self._ceiling, self._extension = math.inf, 1.0
        self._previous: Window | None = None
        self._draws = 0
        self._is_settled = False
        self._straightener = Straightener(scout, planned)

    def tune(self) -> Hamiltonian:
        """The whole warm-up, from the chains' starts to a frozen kernel."""
        spectrum, step_size = find_typical_set(self._scout)
        self._geometry = Geometry(spectrum)
        # Half of the first window must be enough to find the same correlations again.
        found = np.count_nonzero(spectrum.stretch != 1) if self._scout.form.is_dense else 16
        self._window_draws = float(max(_FIRST_WINDOW_DRAWS, 4 * found))
        if self._method == "nuts":
            kernel = self._settle_with_nuts(step_size)
        else:
            kernel = self._settle(self._fitted(split_hmc(self._scout.target.density), step_size))
        self.refuse_if_improper()
        growth = self._geometry.spectrum.scale / spectrum.scale
        is_endless = (
            not self._is_settled and not self._scout.warp and growth.max() > _ENDLESS_GROWTH
        )
        if self._scout.budget is None and is_endless:
            self._scout.refuse_as_improper(int(growth.argmax()))
        return kernel

    def refuse_if_improper(self) -> None:
        """Judges by the last window."""
        scout, last = self._scout, self._previous
        if last is None:
            return
        refuse_bottomless(scout.target, scout.warp, last.position)
        if not self._is_settled:
            outer = rewarped(last, scout.warp, ())
            refuse_level_ridge(scout.target, outer.position, outer.gradient)

    def curable(self, kernel: Hamiltonian) -> set[Trouble]:
        """The troubles with mixing that `retune` might cure."""
        # A warm-up that never settled would not settle the second time either.
        cures = {
            Trouble.SLOW_MIXING: self._is_settled,
            Trouble.HEAVY_TAILS: self._may_switch(kernel),
        }
        return {trouble for trouble, is_curable in cures.items() if is_curable}

    def slowest_first(self) -> np.ndarray:
        """The coordinates, by how little they moved for their spread in the last window."""
        if self._previous is None:
            return np.arange(self._scout.chains.dimension)
        return np.argsort(readiness.decorrelation(self._previous.position))

    def _may_switch(self, kernel: Hamiltonian) -> bool:
        return self._method == "auto" and isinstance(kernel, HMC)

    def retune(self, kernel: Hamiltonian, trouble: Trouble) -> Hamiltonian:
        """Another kernel, after `kernel` met trouble that warm-up had not seen."""
        self._draws = min(self._draws, _MAX_DRAWS // 2)
        self._straightener.note_trouble()
        if trouble is Trouble.HEAVY_TAILS:
            # A tree grows to suit each excursion, where a fixed path can only diffuse back.
            return self._settle_with_nuts(kernel.step_size)
        self._target = (1 + self._target) / 2
        self._extension = _RETUNED_EXTENSION if trouble is Trouble.SLOW_MIXING else 1.0
        self._ceiling = 0.75 * float(kernel.step_size)
        return self._settle(self._fitted(with_halvings(kernel, 0), self._ceiling))

    def _settle_with_nuts(self, step_size: float) -> Hamiltonian:
        self._previous, self._draws = None, min(self._draws, _MAX_DRAWS // 2)
        return self._settle(self._fitted(nuts(self._scout.target.density, split=True), step_size))

    def _settle(self, kernel: Hamiltonian) -> Hamiltonian:
        scout = self._scout
        while length := self._next_length():
            window = scout.window(kernel, length, Reflex.guarding(kernel.step_size))
            self._draws += length * self._counted_chains
            previous, self._previous = self._previous, None
            may_go_on = self._next_length() > 0
            if length < _MIN_USEFUL_LENGTH or (
                may_go_on and scout.restart_stragglers(window, self._geometry.spectrum.scale).any()
            ):
                continue
            if may_go_on and self._prefers_nuts(kernel, window, previous):
                return self._settle_with_nuts(approach.FIRST_STEP_SIZE)
            is_steady = previous is not None and not readiness.is_drifting(previous, window)
            history = previous.then(window) if previous is not None and is_steady else window
            history, status = self._refit_geometry(history, is_steady, may_go_on)
            window = history.last(length)
            step_size = estimate_step_size(window, kernel.split, self._target, status.relief)
            proposed = self._fitted(kernel, step_size)
            step_holds = holds_steady(min(step_size, proposed.step_size), kernel.step_size)
            self._previous, self._is_settled = window, is_steady and step_holds and status.is_ready
            if not may_go_on or (self._is_settled and scout.budget is None):
                return self._frozen(kernel, history, step_size, status.ess_per_draw)
            kernel = proposed
            # A window is worth lengthening only once the kernel that runs it is about right.
            self._window_draws *= 1.6 if status.is_nearly_ready else 1.25 if is_steady else 1.1
        return kernel

    def _next_length(self) -> int:
        """The length of the next window, or 0 when warm-up must end."""
        chains, left = self._scout.chains, self._scout.transitions_left
        longest = max(_MAX_WINDOW_ENTRIES // (chains.count * chains.dimension), 16)
        length = min(math.ceil(self._window_draws / self._counted_chains), longest)
        if self._scout.budget is None:
            return length if self._draws < _MAX_DRAWS else 0
        return int(left) if left < 2 * length else length

    def _prefers_nuts(self, kernel: Hamiltonian, window: Window, previous: Window | None) -> bool:
        if previous is None or not self._may_switch(kernel):
            return False
        return min(part.info.out_of_support.mean() for part in (previous, window)) > MAX_WALL_SHARE

    def _refit_geometry(
        self, history: Window, is_steady: bool, may_go_on: bool
    ) -> tuple[Window, readiness.Status]:
        """Returns `history` in the coordinates that the chains now have."""
        old = self._geometry.spectrum
        old_residual = settle.residual_under(old, history)
        self._geometry = settle.fit_geometry(history, old.scale, self._scout.form)
        self._max_steps = min(math.ceil(1.5 * self._max_steps), settle.MAX_STEPS)
        # No later window would try out new coordinates.
        if may_go_on:
            before = self._geometry.residual
            history, self._geometry = self._straightener.improve(history, self._geometry, is_steady)
            if self._geometry.residual < _CURED_SHARE * before:
                # These made up for the funnel that has now gone.
                self._ceiling, self._extension = math.inf, 1.0
        status = readiness.assess(history, old_residual, self._geometry.residual, self._draws)
        return history, status

    def _fitted(self, kernel: Hamiltonian, step_size: float, extension: float = 1.0) -> Hamiltonian:
        geometry = self._geometry._replace(spread=extension * self._geometry.spread)
        step_size = np.float64(min(step_size, self._ceiling))
        kernel = kernel.replace(logdensity=self._scout.density)
        return settle.retuned(kernel, geometry, self._scout.form, step_size, self._max_steps)

    def _frozen(
        self, kernel: Hamiltonian, history: Window, step_size: float, ess_per_draw: float
    ) -> Hamiltonian:
        if not isinstance(kernel, HMC) or kernel.num_steps > 2:
            # Blow-ups are rare, so the last window alone may have met none.
            overall = estimate_step_size(history, kernel.split, self._target)
            step_size = min(overall, 1.1 * step_size, settle.LAST_GROWTH * history.step_size.max())
        if self._is_settled:
            self._max_steps = settle.MAX_STEPS
        halvings = max_halvings(self._scout.chains.side_by_side)
        kernel = self._fitted(
            kernel, step_size, self._extension * readiness.path_extension(ess_per_draw)
        )
        return with_halvings(kernel, halvings)
