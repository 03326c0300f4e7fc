"""A contestant in a process of its own, which stays alive between runs and can be cut off."""

import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np

from benchmarks import scoring
from benchmarks.contestants import EVERY
from benchmarks.contestants.interface import Sampler, Setup
from benchmarks.posteriors import Posterior
from benchmarks.results import Kind, Run, Status

# Called in the worker's process, so it must pickle: a module's function, or a partial of one.
LoadPosterior = Callable[[], Posterior]
_SLOWEST_AUTOCORRELATION_TIME = 20
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"


class Worker:
    def __init__(self, contestant: str, model: str, load: LoadPosterior, setup: Setup) -> None:
        self.contestant = contestant
        self._model = model
        self._setup = setup
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(far_end, contestant, load, setup), daemon=True
        )
        self._process.start()
        far_end.close()

    @property
    def alive(self) -> bool:
        return not self._pipe.closed

    def wait_for_imports(self) -> None:
        self._pipe.poll(None)

    def run(self, kind: Kind, seed: int, num_draws: int, time_limit: float) -> Run:
        """One scored run. A worker that is cut off or crashes is closed, and can run no more."""
        measures = self._request((kind, seed, num_draws), time_limit)
        measures |= {"num_chains": self._setup.num_chains, "dtype": self._setup.dtype}
        run = Run(self._model, self.contestant, kind, seed, num_draws, **measures)
        if not run.finished:
            self.close()
        return run

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _request(self, request: tuple[Kind, int, int], time_limit: float) -> dict[str, Any]:
        try:
            self._pipe.recv()  # ready
            self._pipe.send(request)
            if not self._pipe.poll(time_limit):
                return {"status": "cut off"}
            self._pipe.recv()  # sampled; the limit does not cover scoring
            return self._pipe.recv()
        except (EOFError, OSError):
            return {"status": "crashed"}


@contextmanager
def start_workers(
    contestants: Iterable[str], model: str, load: LoadPosterior, setup: Setup
) -> Iterator[list[Worker]]:
    """A fresh worker for each contestant. They import side by side, then idle until asked."""
    with ExitStack() as stack:
        workers = [
            stack.enter_context(closing(Worker(name, model, load, setup))) for name in contestants
        ]
        for worker in workers:
            worker.wait_for_imports()
        yield workers


def draw_starts(seed: int, num_chains: int, dimension: int) -> np.ndarray:
    """The starts that every contestant gets for this seed."""
    return np.random.default_rng(seed).uniform(-2, 2, (num_chains, dimension))


def rhat_limit(num_draws: int) -> float:
    """`scoring.MAX_RHAT`, or for short chains what stationary but slow ones would show."""
    return max(scoring.MAX_RHAT, math.sqrt(1 + 2 * _SLOWEST_AUTOCORRELATION_TIME / num_draws))


def _serve(pipe: Connection, contestant: str, load: LoadPosterior, setup: Setup) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    posterior = load()
    sampler: Any = EVERY[contestant].build(posterior, setup)
    if setup.precompiled:
        sampler.compile(draw_starts(0, setup.num_chains, posterior.dimension))
    events = _listen_for_events()
    while True:
        pipe.send("ready")
        kind, seed, num_draws = pipe.recv()
        starts = draw_starts(seed, setup.num_chains, posterior.dimension)
        call = partial(_timed_sample, sampler, starts, seed, num_draws, check=kind == "first")
        events.clear()
        draws, costs = call()
        if kind != "first" and _COMPILE_EVENT in events:  # a new length may need a new program
            draws, costs = call()
        pipe.send("sampled")
        pipe.send(costs | _quality(draws, posterior))
        del draws  # an idle worker should hold little


def _listen_for_events() -> set[str]:
    events = set()

    def note(event: str, duration_secs: float, **kwargs: str | int) -> None:
        events.add(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    return events


def _timed_sample(
    sampler: Sampler, starts: np.ndarray, seed: int, num_draws: int, check: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    began = time.perf_counter()
    outcome = sampler.sample(starts, seed, num_draws, check)
    costs: dict[str, Any] = vars(outcome) | {"seconds": time.perf_counter() - began}
    draws = costs.pop("draws")
    # The peak is that of the process's whole life, so only the first call can be read from it.
    memory = _peak_bytes() - draws.nbytes if check else None
    return draws, costs | {"bytes_beyond_draws": memory, "device": jax.devices()[0].device_kind}


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def _quality(draws: np.ndarray, posterior: Posterior) -> dict[str, Any]:
    score = scoring.score(posterior.report(draws.astype(float, copy=False)), posterior.reference)
    converged = score.rhat < rhat_limit(draws.shape[1]) and score.ess > 0
    status: Status = "not converged" if not converged else "ok" if score.agrees else "disagrees"
    measures = {name: getattr(score, name) for name in ("ess", "rhat", "z_mean", "z_spread")}
    return {"status": status} | {name: x for name, x in measures.items() if math.isfinite(x)}
