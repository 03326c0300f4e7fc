"""Which runs to make on one model: all that could decide a figure, and few that could not."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import Any

from benchmarks import posteriors
from benchmarks.contestants import OURS, TIMED
from benchmarks.contestants.interface import Setup
from benchmarks.figures import FIRST_ANSWER, GRADIENT_EFFICIENCY, Figure
from benchmarks.results import Kind, Run
from benchmarks.worker import Worker, start_workers

NUM_DRAWS = 1000
STEADY_DRAWS = 10_000
# A setting this many times behind another peer's gets no more runs.
FAR_BEHIND = 2.0
MAX_STEADY_PEERS = 2
# Steady runs that have taken this long in all are timed well enough without more seeds.
ENOUGH_STEADY_SECONDS = 2.0
# A peer is cut off at this multiple of the first answer of the most efficient peer so far: it has
# then spent many more gradients. An untimed peer gets longer, as each of its gradients costs more.
TIMED_PATIENCE = 2.0
UNTIMED_PATIENCE = 3.0
# Fresh processes that import side by side; each holds a few hundred megabytes.
_MAX_WAITING = 4


def _projected_steady_speed(run: Any) -> float:
    stretch = STEADY_DRAWS / run.num_draws
    gradients = run.warmup_gradients + stretch * (run.gradients - run.warmup_gradients)
    seconds_per_gradient = (run.seconds - run.compile_seconds) / run.gradients
    return stretch * run.ess / (gradients * seconds_per_gradient)


_PROJECTED = Figure(
    "Projected speed", "ESS per second", ("first", "later"), _projected_steady_speed
)


def contenders(figure: Figure, runs: Iterable[Run]) -> list[str]:
    """The peers that are not far behind the best peer, best first."""
    medians = figure.peer_medians(runs)
    return [name for name, value in medians.items() if FAR_BEHIND * value >= max(medians.values())]


def first_answer_leader(runs: Sequence[Run]) -> str | None:
    """The peer with the quickest first call, among those that got the answer on any seed."""
    sound = {run.contestant for run in runs if run.counts and run.contestant in TIMED} - {OURS}
    firsts = (run for run in runs if run.kind == "first" and run.contestant in sound)
    seconds = {run.contestant: run.seconds for run in firsts if run.seconds is not None}
    return min(seconds, key=seconds.__getitem__, default=None)


def patience(contestant: str, runs: Iterable[Run]) -> float:
    """The seconds after which this contestant's first run is hopeless."""
    firsts = [run for run in runs if run.kind == "first" and run.contestant in TIMED]
    leader = next(iter(GRADIENT_EFFICIENCY.peer_medians(firsts)), None)
    if leader is None or contestant == OURS:
        return math.inf
    multiple = TIMED_PATIENCE if contestant in TIMED else UNTIMED_PATIENCE
    return multiple * FIRST_ANSWER.medians(firsts)[leader]


@dataclass
class Contest:
    """All the runs on one model. `time_limit` is in seconds for `NUM_DRAWS` draws."""

    model: str
    contestants: Sequence[str]
    num_seeds: int
    time_limit: float
    record: Callable[[Run], None]
    with_steady: bool = True
    _runs: list[Run] = field(default_factory=list)
    _recording: Lock = field(default_factory=Lock)

    def hold(self) -> None:
        with self._start(self.contestants) as workers:
            _for_each(workers, self._screen)
            self._repeat_first_answers()
            close = contenders(GRADIENT_EFFICIENCY, self._runs)
            _for_each(_named(workers, close), self._finish_seeds)
            if self.with_steady:
                quickest = contenders(_PROJECTED, self._runs)[:MAX_STEADY_PEERS]
                _for_each(_named(workers, [OURS, *quickest]), self._time_steady)

    def _start(self, contestants: Iterable[str]) -> AbstractContextManager[list[Worker]]:
        load = partial(posteriors.load, self.model)
        return start_workers(contestants, self.model, load, Setup(max_draws=STEADY_DRAWS))

    def _screen(self, worker: Worker) -> None:
        """The first run. A peer that fails it gets a second seed, as the cause may be bad luck."""
        run = self._run(worker, "first", seed=0)
        if run.finished and not run.counts and worker.contestant != OURS and self.num_seeds > 1:
            self._run(worker, "later", seed=1)

    def _repeat_first_answers(self) -> None:
        """Further seeds in fresh processes, which serve the gradient efficiency as well."""
        leader = first_answer_leader(self._runs)
        names = [name for name in self.contestants if name in (OURS, leader)]
        repeats = [(name, seed) for seed in range(1, self.num_seeds) for name in names]
        for batch in range(0, len(repeats), _MAX_WAITING):
            batch_names, seeds = zip(*repeats[batch : batch + _MAX_WAITING], strict=True)
            with self._start(batch_names) as workers:
                for worker, seed in zip(workers, seeds, strict=True):
                    self._run(worker, "first", seed)

    def _finish_seeds(self, worker: Worker) -> None:
        done = {run.seed for run in self._runs if run.contestant == worker.contestant}
        for seed in range(self.num_seeds):
            if seed not in done and worker.alive:
                self._run(worker, "later", seed)

    def _time_steady(self, worker: Worker) -> None:
        spent = 0.0
        for seed in range(self.num_seeds):
            if worker.alive and spent < ENOUGH_STEADY_SECONDS:
                run = self._run(worker, "steady", seed)
                spent += run.seconds if run.counts and run.seconds else 0.0

    def _run(self, worker: Worker, kind: Kind, seed: int) -> Run:
        num_draws = STEADY_DRAWS if kind == "steady" else NUM_DRAWS
        limit = self.time_limit * num_draws / NUM_DRAWS
        if kind == "first" and seed == 0:
            limit = min(limit, patience(worker.contestant, self._runs))
        run = worker.run(kind, seed, num_draws, limit)
        with self._recording:
            self._runs.append(run)
            self.record(run)
        return run


def _named(workers: Iterable[Worker], names: Sequence[str]) -> list[Worker]:
    return [worker for worker in workers if worker.contestant in names]


def _for_each(workers: Sequence[Worker], task: Callable[[Worker], None]) -> None:
    """Timed contestants have the machine to themselves. The others share it afterwards."""
    for worker in _named(workers, TIMED):
        task(worker)
    with ThreadPoolExecutor() as pool:
        list(pool.map(task, [worker for worker in workers if worker.contestant not in TIMED]))
