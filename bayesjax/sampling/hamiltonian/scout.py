"""The chains as warm-up uses them: a window at a time, within a budget, and watched for strays."""

import math
from typing import Any, NoReturn

import numpy as np

from bayesjax.adaptation import stragglers
from bayesjax.adaptation.forms import Form
from bayesjax.adaptation.step_size import Reflex
from bayesjax.adaptation.window import Window
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.warps import Located, Warp, WarpedDensity, inwards, outwards
from bayesjax.models.target import Target
from bayesjax.sampling import starts
from bayesjax.sampling.hamiltonian.chains import Chains
from bayesjax.sampling.improper import refuse_runaway, too_far
from bayesjax.sampling.progress import Progress


class Scout:
    """`budget` is the number of transitions that the caller asked for, if any."""

    def __init__(
        self, chains: Chains, target: Target, form: Form, budget: int | None, progress: Progress
    ) -> None:
        self.chains, self.target, self.form, self.budget = chains, target, form, budget
        self.restarted = 0
        """Chains taken out of a mode. Those that were merely slow to arrive do not count."""
        self.warp: Warp = ()
        """The chains and their windows are in its inner coordinates."""
        self._progress = progress
        self._first_transition = chains.num_transitions
        self._too_far = too_far(target)

    @property
    def transitions_used(self) -> int:
        return self.chains.num_transitions - self._first_transition

    @property
    def transitions_left(self) -> float:
        return math.inf if self.budget is None else self.budget - self.transitions_used

    @property
    def density(self) -> Any:
        return WarpedDensity(self.target.density, self.warp) if self.warp else self.target.density

    def begin_again(self, budget: int) -> None:
        """For other chains that have taken the place of these."""
        self.budget, self._first_transition = budget, self.chains.num_transitions

    def rewarp(self, warp: Warp) -> None:
        """Carries the chains into other coordinates."""
        current = self.chains.current
        views = Located(current.position, current.column("log_density"), current.gradient)
        for view, values in zip(views, inwards(warp, outwards(self.warp, views)), strict=True):
            view[...] = values
        self.warp = warp

    def window(
        self, kernel: Hamiltonian, length: int, reflex: Reflex, step_sizes: np.ndarray | None = None
    ) -> Window:
        """Advances the chains, and returns what they met, in float64."""
        rows = self.chains.empty(length, np.float64, parts=2)
        self.chains.advance(kernel, rows, reflex, step_sizes)
        self._progress.warming_up(self.transitions_used)
        distances = np.abs(rows.position[:, -1]).max(axis=0)
        if distances.max() > self._too_far:
            self.refuse_as_improper(int(distances.argmax()))
        scalars = rows.column("log_density"), rows.column("step_size")
        return Window(rows.position, rows.gradient, *scalars, rows.info())

    def gradients_at(self, positions: np.ndarray) -> np.ndarray:
        """Of the target, at rows of its own coordinates. NaN where the density is invalid."""
        chains, probe = self.chains, starts.probe(self.target, self.form)
        saved, count = (chains.rows.copy(), chains.num_transitions), chains.count
        gradients = []
        for first in range(0, len(positions), count):
            some = np.resize(positions[first : first + count], (count, chains.dimension))
            placed = chains.place(probe, some)
            is_valid = np.isfinite(placed.column("log_density"))
            gradients.append(np.where(is_valid[:, None], placed.gradient, np.nan))
        chains.rows, chains.num_transitions = saved
        return np.concat(gradients)[: len(positions)]

    def restart_stragglers(self, history: Window, scale: np.ndarray) -> np.ndarray:
        """Moves chains out of regions of negligible mass, onto others. Returns which were moved."""
        lost = stragglers.negligible(history, scale, self.form.capacity)
        lost |= stragglers.in_light_modes(history)
        if lost.any():
            self.chains.copy(np.resize(np.flatnonzero(~lost), lost.sum()), np.flatnonzero(lost))
            self.restarted += int(np.count_nonzero(lost & stragglers.at_rest(history)))
        return lost

    def refuse_as_improper(self, coordinate: int) -> NoReturn:
        distance = np.abs(self.chains.current.position[:, coordinate]).max()
        refuse_runaway(self.target, coordinate, distance)
