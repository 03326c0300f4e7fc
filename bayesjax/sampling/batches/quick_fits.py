"""Fits of many data sets in lockstep, where `sample`'s Python would cost more than the model."""

import math
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesjax.adaptation.forms import Form, choose_form
from bayesjax.adaptation.step_size import Reflex
from bayesjax.cores import usable_cores
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.models.density import stack_densities
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target
from bayesjax.sampling.batches.lockstep import BLOCK, Lockstep
from bayesjax.sampling.batches.lockstep_tuning import LockstepTuner, window_length
from bayesjax.sampling.drawing import RECENT
from bayesjax.sampling.hamiltonian import trial
from bayesjax.sampling.hamiltonian.gradient_sampler import GradientSampler
from bayesjax.sampling.hamiltonian.rows import SCALARS, Row
from bayesjax.sampling.hamiltonian.stored_kernel import kernel_arrays
from bayesjax.sampling.hamiltonian.tuning import MAX_WALL_SHARE
from bayesjax.sampling.hosts import is_alone
from bayesjax.sampling.keeping import POSITION, Keep, Keeper
from bayesjax.sampling.progress import Progress
from bayesjax.sampling.sampler import Settings
from bayesjax.sampling.storage.journal import Journal
from bayesjax.sampling.storage.record import Record

_MAX_CHAINS = 32


class _Limits(NamedTuple):
    least_sets: int
    """Fewer do not repay the larger compile."""
    most_sets: int
    """In a group."""
    entries: int
    """The numbers that a group may hold."""
    dimension: float
    work: float
    """Multiply-adds in a gradient."""


_ON_THREADS = _Limits(least_sets=64, most_sets=64, entries=2**23, dimension=64, work=2e5)
_ON_DEVICES = _Limits(
    least_sets=4, most_sets=4096, entries=2**27, dimension=math.inf, work=math.inf
)


class QuickFit(NamedTuple):
    number: int
    record: Record | None
    """None where `sample`'s own warm-up is needed."""
    num_gradients: int


def own_settings(settings: Settings, index: int) -> Settings:
    return replace(settings, seed=[*settings.seed, index])


def quick_fits(
    targets: Mapping[int, Target], settings: Settings, num_draws: int, keep: Keep
) -> Generator[QuickFit, None, None]:
    """An attempt at each of the data sets that lockstep suits. Their count and shapes decide."""
    by_program: dict[int, dict[int, Target]] = defaultdict(dict)
    for index, target in targets.items():
        by_program[id(target.density.program)][index] = target
    for members in by_program.values():
        batch = _Batch(members, settings, num_draws, keep)
        if batch.is_suitable:
            yield from batch.fit()


class _Batch:
    """Data sets that share a program."""

    def __init__(
        self, targets: dict[int, Target], settings: Settings, num_draws: int, keep: Keep
    ) -> None:
        self._indices, self._targets = list(targets), list(targets.values())
        self._settings, self._keep, self._first = settings, keep, self._targets[0]
        self._length = num_draws * settings.thin
        self._limits = _ON_DEVICES if settings.num_devices else _ON_THREADS
        self._abandoned = threading.Event()

    @property
    def _form(self) -> Form:
        first = self._first
        return choose_form(self._settings.metric, first.dimension, first.density.program.work)

    @property
    def _window_length(self) -> int:
        return window_length(self._settings, self._first.dimension, self._form)

    @property
    def _most_in_group(self) -> int:
        """What memory allows: draws, windows of warm-up, metrics, and data with their working."""
        first, chains = self._first, self._settings.num_chains
        rows = self._length + 3 * BLOCK + 12 * self._window_length
        entries = (
            rows * (first.dimension + len(SCALARS)) + 4 * self._form.capacity * first.dimension
        )
        if self._settings.num_devices:
            entries += 4 * sum(np.size(leaf) for leaf in first.density.constants)
        return min(self._limits.entries // (chains * entries), self._limits.most_sets)

    @property
    def is_suitable(self) -> bool:
        settings, first, limits = self._settings, self._first, self._limits
        if settings.method not in ("auto", "hmc", "nuts") or first.discrete.any():
            return False
        return (
            is_alone()
            and first.density.has_gradient
            # A program with callbacks is not shared, and may not run under vmap.
            and (first.density.program.is_shared or not settings.num_devices)
            and len(self._targets) >= limits.least_sets
            and settings.num_chains <= _MAX_CHAINS
            and self._window_length > 0
            and first.dimension <= limits.dimension
            and first.density.program.work <= limits.work
            and self._most_in_group >= 4
        )

    def fit(self) -> Iterator[QuickFit]:
        count, num_devices = len(self._targets), self._settings.num_devices
        self._stacked = stack_densities([target.density for target in self._targets])
        self._size = self._most_in_group
        if num_devices:
            num_groups = num_devices * math.ceil(count / self._size / num_devices)
            self._size = math.ceil(count / num_groups)
        with ThreadPoolExecutor(num_devices or usable_cores()) as pool:
            try:
                for fits in pool.map(self._fit_group, range(0, count, self._size)):
                    yield from fits
            finally:
                self._abandoned.set()
                pool.shutdown(cancel_futures=True)

    def _fit_group(self, start: int) -> list[QuickFit]:
        count = min(self._size, len(self._targets) - start)
        # Spare places repeat the first data sets and lie idle, so that groups share a compile.
        members = start + np.arange(self._size) % count
        with computing_in(self._first.dtype), np.errstate(all="ignore"):
            lanes = self._lanes(members)
            tuner = LockstepTuner(lanes, np.arange(self._size) < count, self._form, self._settings)
            kernel = tuner.tune(np.stack([self._targets[member].points for member in members]))
            lengths = self._length * tuner.alive
            rows = lanes.by_set(lanes.advance(lanes.by_lane(kernel), Reflex.frozen(), lengths, 1))
            spent = np.bincount(members - start, lanes.num_gradients).astype(int).tolist()
            fits = []
            for place, member in enumerate(members[:count].tolist()):
                own, record = Row(*(part[place] for part in rows)), None
                if tuner.alive[place] and self._passes(own):
                    snapshot = self._snapshot(lanes, kernel, place, spent[place])
                    record = self._record(member, own, snapshot)
                fits.append(QuickFit(self._indices[member], record, spent[place]))
        return fits

    def _lanes(self, members: np.ndarray) -> Lockstep:
        (stacked, axes), settings = self._stacked, self._settings
        pairs = list(zip(stacked.constants, axes.constants, strict=True))
        shared: Any = tuple(constant if axis is None else None for constant, axis in pairs)
        own: Any = tuple(None if axis is None else constant[members] for constant, axis in pairs)
        device = None
        if settings.num_devices:
            device = jax.devices()[members[0] // self._size % settings.num_devices]
        return Lockstep(
            (replace(stacked, constants=shared), replace(stacked, constants=own)),
            # `sample` and `fit.extend` follow a data set's seed with 0 or 1.
            [[*settings.seed, self._indices[member], 2] for member in members],
            (settings.num_chains, self._first.dimension),
            device,
            self._abandoned,
        )

    def _passes(self, rows: Row) -> bool:
        """Whether `sample` would have kept a kernel whose first draws were these."""
        chains, _, dimension = rows.position.shape
        early = Row(*(part[:, : trial.LENGTHS[-1]] for part in rows))
        watch = trial.Watch(chains, lambda: np.arange(dimension))
        watch.add(early)
        meets_walls = early.column("out_of_support").mean() > MAX_WALL_SHARE
        if meets_walls and self._settings.method == "auto":
            return False
        return not watch.trouble(self._length, set(trial.Trouble))

    def _snapshot(
        self, lanes: Lockstep, kernel: Hamiltonian, place: int, num_gradients: int
    ) -> dict[str, Any]:
        transitions = lanes.num_transitions[place]
        own = jax.tree.map(lambda leaf: leaf[place] if np.ndim(leaf) else leaf, kernel)
        counts = np.array([transitions, num_gradients, transitions - self._length, 0])
        return {"rows": lanes.by_set(lanes.rows)[place], "counts": counts, **kernel_arrays(own)}

    def _record(self, member: int, rows: Row, snapshot: dict[str, Any]) -> Record:
        target, thin = self._targets[member], self._settings.thin
        settings = own_settings(self._settings, self._indices[member])
        with GradientSampler(target, settings, Progress(False), Journal()) as sampler:
            sampler.restore(snapshot)
            report, snapshot = sampler.report(), sampler.snapshot()
        kept, keeper = np.s_[:, thin - 1 :: thin], Keeper(target, self._keep)
        stats = {"log_density": rows.column("log_density"), **rows.info()._asdict()}
        own = {name: x[kept].copy() for name, x in stats.items()}
        columns = keeper.columns(rows.position[kept].copy(), own)
        recent = {POSITION: rows.position, "log_density": stats["log_density"]}
        return Record(
            settings,
            target.dtype.name,
            keeper.signature,
            report,
            snapshot,
            columns,
            keeper.paths,
            keeper.moments,
            {name: x[RECENT].copy() for name, x in recent.items()},
            keeper.tally,
        )


def with_more_gradients(record: Record, spent: int) -> Record:
    """`record`, charged for an attempt that came before it."""
    counts = record.snapshot["counts"].copy()
    counts[1] += spent
    report = record.report._replace(num_gradients=record.report.num_gradients + spent)
    return replace(record, report=report, snapshot=record.snapshot | {"counts": counts})
