"""A first answer through each adapter, beside the library's own default sampler.

Each side runs in a fresh process, with its imports done and the model built before the clock
starts, and makes four chains of 1000 draws. A row counts only if ours matches the reference.
Later answers are held to the speed of the hand-written density, as a `Model`'s are.
"""

import contextlib
import importlib
import importlib.util
import io
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import bayesjax as bj
from benchmarks import posteriors, scoring
from benchmarks.features.row import Row, in_fresh_process, seconds_later, seconds_once
from benchmarks.posteriors import adapted

_GOAL, _GOAL_BY_HAND, _BY_HAND = 2.0, 0.9, "hand-written density"
_SMALL_AND_LARGE = ("eight_schools", "radon")
_CHAINS, _DRAWS = 4, 1000


def _imported(*modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module.partition(".")[0]):
            importlib.import_module(module)


def our_answer(library: str, name: str) -> float:
    posterior, define = posteriors.load(name), adapted.definition(library, name)
    _imported(f"bayesjax.adapters.{library}_joint")
    model = define(**posterior.data) if library == "pymc" else None
    start = time.perf_counter()
    source = bj.from_numpyro(define, **posterior.data) if model is None else bj.from_pymc(model)
    draws = bj.sample(source, progress=False).draws
    seconds = time.perf_counter() - start
    if not scoring.score(adapted.report(name, draws), posterior.reference).counts:
        raise RuntimeError(f"{name} through {library} does not match its reference.")
    return seconds


def _later_answers(library: str, name: str) -> tuple[float, float]:
    """Through the adapter, and of the hand-written density."""
    posterior, define = posteriors.load(name), adapted.definition(library, name)
    data, model = posterior.data, define(**posterior.data) if library == "pymc" else None

    def adapted_fit() -> Any:
        source = bj.from_numpyro(define, **data) if model is None else bj.from_pymc(model)
        return bj.sample(source, progress=False).draws

    def by_hand() -> Any:
        fit = bj.sample(posterior.logdensity, start, data=data, progress=False)
        return posterior.report(fit.draws)

    start = np.zeros(posterior.dimension)
    return seconds_later(adapted_fit), seconds_later(by_hand)


def numpyro_answer(name: str) -> tuple[float, str]:
    import jax
    from numpyro.infer import MCMC, NUTS

    model, data = adapted.definition("numpyro", name), posteriors.load(name).data
    sizes = {"num_warmup": _DRAWS, "num_samples": _DRAWS, "num_chains": _CHAINS}

    def job() -> Any:
        mcmc = MCMC(NUTS(model), **sizes)
        mcmc.run(jax.random.key(0), **data)
        return mcmc.get_samples()

    # The progress bar stays on, as by default. It only has nowhere to print.
    with contextlib.redirect_stderr(io.StringIO()):
        return seconds_once(job), "NumPyro NUTS"


def pymc_answer(name: str) -> tuple[float, str]:
    import pymc as pm
    import pytensor

    _imported("arviz", "nutpie", "numba", "pytensor.link.numba.dispatch")
    model = adapted.definition("pymc", name)(**posteriors.load(name).data)
    cache = Path(pytensor.config.base_compiledir)
    before = set(cache.rglob("*"))
    start = time.perf_counter()
    result = pm.sample(_DRAWS, chains=_CHAINS, model=model, random_seed=0, progressbar=False)
    seconds = time.perf_counter() - start
    sampler = result.posterior.attrs.get("inference_library", "pymc")
    state = "cold" if set(cache.rglob("*")) - before else "warm"
    return seconds, f"pm.sample ({sampler}, {state} compile cache)"


def rows(
    libraries: Sequence[str] = ("numpyro", "pymc"), names: Sequence[str] = _SMALL_AND_LARGE
) -> Iterator[Row]:
    for library in filter(importlib.util.find_spec, libraries):
        for name in (name for name in names if name in posteriors.available()):
            ours = in_fresh_process(our_answer, library, name)
            answer = pymc_answer if library == "pymc" else numpyro_answer
            theirs, peer = in_fresh_process(answer, name)
            yield Row(f"from_{library}, first answer", name, peer, ours, theirs, _GOAL)
            times = _later_answers(library, name)
            yield Row(f"from_{library}, later answer", name, _BY_HAND, *times, _GOAL_BY_HAND)
