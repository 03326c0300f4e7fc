"""Any kernel on a target's flat vector, as `sample` runs it. A family supplies a `Plan`."""

import abc
import math
from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.adaptation.forms import Form
from bayesjax.adaptation.scheme import Gain, Options, for_chains, tuning_for
from bayesjax.arrays import PyTree
from bayesjax.kernels.base import Kernel, count_coordinates
from bayesjax.models.compiled import compile_once
from bayesjax.models.density import Density
from bayesjax.sampling import starts
from bayesjax.sampling.improper import refuse_level_ridge, refuse_runaway, too_far
from bayesjax.sampling.sampler import Arrays, Report, Sampler, Trial
from bayesjax.sampling.sweeps import schedule
from bayesjax.sampling.sweeps.lanes import Chain, Lanes, Rows
from bayesjax.sampling.sweeps.schedule import Stage
from bayesjax.sampling.sweeps.stats import GRADIENTS, statistics, unpack

_MAX_WINDOW_ROWS, _MIN_WINDOW_ROWS, _MAX_WINDOW_ENTRIES = 512, 20, 2**23
# No width could make up for lying this far below another chain, for each dimension.
_HOPELESS_DEPTH, _PATIENCE = 12.0, 400
# More transitions would not help chains that never agreed.
_HOPELESS_THIN = 4
# Chains that need more transitions for a draw than this may be adrift on a ridge.
_SUSPECT_THIN = 50
# Chains that never agree, and spread this much further in the last third of the windows.
_ENDLESS_GROWTH = 1e4
# The first draws are taken again, further apart, if they are this many times too close.
_TRIAL_DRAWS, _SHORTEST_TRIAL, _TOO_CLOSE = 1000, 200, 2.0


class Plan(NamedTuple):
    """What to run. For a refit to compile nothing, the kernel's functions must be pytrees whose
    structure repeats, such as `target.density` and what `target.lift` returns."""

    kernel: Kernel
    description: str
    updates: dict[str, str]
    """What runs on each variable."""
    max_thin: int = 100
    """A kept draw has as many transitions as warm-up finds it needs, up to this."""


class Counts(NamedTuple):
    draws: int = 0
    """Warm-up's included. It numbers the noise."""
    warmup: int = 0
    gradients: int = 0
    thin: int = 1
    restarted: int = 0
    round_trips: int = 0


def _start(kernel: Kernel, density: Density, positions: jax.Array) -> tuple[Any, jax.Array, Any]:
    """The states, their log densities with -inf where invalid, and their blank statistics."""

    def start(position: jax.Array) -> Any:
        state, outputs = kernel.init(position), [density(position)]
        outputs += density.value_and_grad(position)[1:] if density.has_gradient else []
        is_valid = jnp.all(jnp.array([jnp.isfinite(x).all() for x in outputs]))
        return state, jnp.where(is_valid, outputs[0], -np.inf), statistics(state.info)

    # Not vmap, which a density behind a callback may not support.
    return jax.lax.map(start, positions)


class _Placing:
    """The little that `starts` uses of `Chains`, over a function that places and evaluates."""

    def __init__(self, count: int, place: Callable[[np.ndarray], np.ndarray]) -> None:
        self.count, self._place = count, place

    def place(self, _: Kernel, positions: np.ndarray) -> Any:
        column = {"log_density": self._place(positions)}.get
        self.current = SimpleNamespace(position=positions.copy(), column=column)
        return self.current


class SweepSampler(Sampler):
    @abc.abstractmethod
    def make_plan(self) -> Plan:
        """The same plan whenever the target and the settings are the same."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.plan, self.counts, settings = self.make_plan(), Counts(), self.settings
        self._reaches: list[np.ndarray] = []
        self._trial: list[Any] | None = None
        self._may_retry = False
        self._watched = schedule.watched(self.target.dimension)
        self._lanes = Lanes(
            self.plan.kernel,
            settings.num_chains,
            settings.seed,
            self.target.dtype,
            bool(settings.num_devices),
        )

    def __exit__(self, *_: object) -> None:
        self._lanes.close()

    @cached_property
    def _first_tunings(self) -> Any:
        options = Options(self.settings.metric, self.settings.target_acceptance, self.target.dtype)
        tuning = tuning_for(self.plan.kernel, self.target.points[0], options)
        return for_chains(jax.tree.map(np.asarray, tuning), self.settings.num_chains)

    def _place(self, positions: np.ndarray) -> np.ndarray:
        positions = np.where(self.target.discrete, np.round(positions), positions)
        arguments = self.plan.kernel, self.target.density, positions.astype(self.target.dtype)
        states, heights, stats = jax.device_get(compile_once(_start, *arguments)(*arguments))
        self._chains = Chain(self._first_tunings, states)
        self._types = {name: x.dtype for name, x in stats.items()}
        self._add(gradients=len(positions) * self.target.density.has_gradient)
        return heights

    def _add(self, **amounts: Any) -> None:
        totals = {name: getattr(self.counts, name) + int(x) for name, x in amounts.items()}
        self.counts = self.counts._replace(**totals)

    def warm_up(self, num_transitions: int) -> None:
        target, settings = self.target, self.settings
        chains: Any = _Placing(settings.num_chains, self._place)
        if settings.exact_starts:
            starts.place_exactly(chains, target, Form(0))
        else:
            starts.place_nearby(chains, target, Form(0), settings.seed)
        self._row_size = (
            target.dimension + count_coordinates(self._chains.state) // settings.num_chains
        )
        if settings.num_warmup is None:
            is_tunable = bool(jax.tree.leaves(self._first_tunings))
            thin = schedule.warm_up_as_needed(
                self._window, settings.num_chains, target.dimension, is_tunable
            )
            self._may_retry = thin is not None
            if thin is None:
                self._add(gradients=refuse_level_ridge(target, self._last_window))
                growth = self._reaches[-1] / self._reaches[-len(self._reaches) // 3]
                self._refuse_as_improper(growth > _ENDLESS_GROWTH)
        else:
            thin = schedule.warm_up_for(self._window, settings.num_warmup)
        tunings = for_chains(
            jax.tree.map(np.asarray, self._chains.tuning.pooled()), settings.num_chains
        )
        self._chains = self._chains._replace(tuning=tunings)
        self._set_thin(_HOPELESS_THIN if thin is None else thin)

    def _set_thin(self, thin: float) -> None:
        if thin > _SUSPECT_THIN and self.settings.num_warmup is None:
            self._add(gradients=refuse_level_ridge(self.target, self._last_window))
        self.counts = self.counts._replace(thin=min(math.ceil(thin), self.plan.max_thin))

    def try_out(self, draws: Trial) -> None:
        """A short window can miss slow parts of the posterior, which the first draws meet."""
        thin, length = self.counts.thin, min(draws.num_transitions, _TRIAL_DRAWS)
        if not self._may_retry or length < _SHORTEST_TRIAL or thin == self.plan.max_thin:
            return
        self._trial = []
        draws.advance_to(length)
        pieces, self._trial = self._trial, None
        positions, stats = jax.tree.map(lambda *parts: np.concat(parts, axis=1), *pieces)
        factor = schedule.thinning(self.efficiency(positions, stats, with_tails=True))
        if factor > _TOO_CLOSE:
            # The next draws face no trial: keeping only runs that pass would thin the tails.
            draws.discard()
            self._add(warmup=length * thin, round_trips=-self.counts.round_trips)
            self._set_thin(thin * factor * _TOO_CLOSE)

    def _window(self, stage: Stage) -> float:
        room = _MAX_WINDOW_ENTRIES // (self.settings.num_chains * self._row_size)
        thin = math.ceil(stage.length / np.clip(room, _MIN_WINDOW_ROWS, _MAX_WINDOW_ROWS))
        gain = Gain.of(stage.is_settling)
        if stage.length % thin:
            self._warm(stage.length % thin, 1, gain)
        rows, stats = self._warm(stage.length // thin, thin, gain)
        self._last_window = rows.position
        self._reaches.append(np.abs(rows.position).max(axis=(0, 1)))
        self._refuse_as_improper(self._reaches[-1] > too_far(self.target))
        if stage.refits:
            tunings = self._chains.tuning.refit(rows.observed, np.bool_(stage.is_settling))
            self._chains = self._chains._replace(tuning=tunings)
        if not stage.is_settling and self.counts.warmup > _PATIENCE:
            self._restart_stragglers(stats["log_density"])
        return self.efficiency(rows.position[self._watched], stats, not stage.refits) / thin

    def efficiency(self, positions: np.ndarray, stats: Arrays, with_tails: bool) -> float:
        """The effective draws for each draw, from some of the chains and coordinates."""
        discrete = self.target.discrete[self._watched[-1]]
        return schedule.efficiency(positions.astype(np.float64), discrete, with_tails)

    def _warm(self, count: int, thin: int, gain: Gain) -> tuple[Rows, Arrays]:
        def run() -> Any:
            return self._lanes.run(self._chains, self.counts.draws, count, thin, gain)

        if self.journal.is_recording:
            like = self._chains, self._lanes.structure_of_rows(self._chains)
            self._chains, rows = _from_arrays(self.journal.recall(lambda: _as_arrays(run())), like)
        else:
            self._chains, rows = run()
        stats = unpack(rows.stats, self._types, thin)
        self._add(draws=count, warmup=count * thin, gradients=stats[GRADIENTS].sum(dtype=np.int64))
        self.progress.warming_up(self.counts.warmup)
        return rows, stats

    def _refuse_as_improper(self, has_run_off: np.ndarray) -> None:
        for coordinate in np.flatnonzero(has_run_off).tolist():
            refuse_runaway(self.target, coordinate, self._reaches[-1][coordinate])

    def _restart_stragglers(self, log_densities: np.ndarray) -> None:
        heights = np.median(log_densities, axis=1)
        lost = heights < heights.max() - _HOPELESS_DEPTH * (self.target.dimension + 2)
        if lost.any():
            sources = np.arange(lost.size)
            sources[lost] = np.resize(np.flatnonzero(~lost), lost.sum())
            self._chains = jax.tree.map(lambda leaf: leaf[sources], self._chains)
            self._add(restarted=lost.sum())

    def advance(self, positions: np.ndarray) -> Arrays:
        count, thin = positions.shape[1], self.counts.thin
        chains, rows = self._lanes.run(self._chains, self.counts.draws, count, thin, Gain(0.0, 0.0))
        positions[...] = rows.position
        stats = unpack(rows.stats, self._types, thin)
        gradients, trips = (
            stats.pop(GRADIENTS).sum(dtype=np.int64),
            np.sum(stats.get("round_trips", 0)),
        )
        if self._trial is not None:
            self._trial.append((rows.position[self._watched].copy(), dict(stats)))
        self._chains = chains
        self._add(draws=count, gradients=gradients, round_trips=trips)
        return stats

    def snapshot(self) -> Arrays:
        tuning = jax.tree.map(lambda leaf: leaf[0], self._chains.tuning)
        return _as_arrays((np.array(self.counts), tuning, self._chains.state))

    def restore(self, snapshot: Arrays) -> None:
        arguments = self.plan.kernel, self.target.density, self.target.points
        states, _, stats = jax.eval_shape(lambda *a: _start(*a), *arguments)
        counts, tuning, states = _from_arrays(snapshot, (0, self._first_tunings, states))
        self.counts, self._types = Counts(*counts.tolist()), {n: x.dtype for n, x in stats.items()}
        self._chains = Chain(for_chains(tuning, self.settings.num_chains), states)

    def report(self) -> Report:
        plan, counts = self.plan, self.counts
        notes = []
        if counts.restarted:
            notes.append(
                f"Warm-up restarted {counts.restarted:,} of the chains from others, as they were "
                "still where the posterior has negligible mass."
            )
        if self.settings.num_devices > 1:
            notes.append(f"method={self.settings.method!r} ran all its chains on one device.")
        description = plan.description + f", {counts.thin} transitions a draw" * (counts.thin > 1)
        return Report(description, plan.updates, counts.warmup, counts.gradients, tuple(notes))

    def parts(self) -> tuple[Any, Any]:
        tuning = jax.tree.map(lambda leaf: leaf[0, ...], self._chains.tuning)
        return tuning.apply(self.plan.kernel), self._chains.state


def _as_arrays(tree: PyTree) -> Arrays:
    return {f"leaf{index}": np.array(leaf) for index, leaf in enumerate(jax.tree.leaves(tree))}


def _from_arrays(arrays: Arrays, like: PyTree) -> Any:
    structure: Any = jax.tree.structure(like)
    return structure.unflatten([arrays[f"leaf{index}"] for index in range(structure.num_leaves)])
