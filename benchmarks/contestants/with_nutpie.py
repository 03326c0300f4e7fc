"""nutpie on the JAX gradient. It pays a Python call for each, so only its counts are fair."""

import inspect
import itertools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

from benchmarks.contestants.interface import Outcome, Setup
from benchmarks.posteriors import Posterior


def _adaptation_options(adaptation: str) -> dict[str, Any]:
    if "adaptation" in inspect.signature(nutpie.sample).parameters:
        return {"adaptation": adaptation}
    return {"low_rank_modified_mass_matrix": adaptation == "low_rank"}  # nutpie on Python 3.11


class _Nutpie:
    def __init__(self, adaptation: str, posterior: Posterior, setup: Setup) -> None:
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self._options = _adaptation_options(adaptation)
        self._gradients = 0

        # One output array halves the cost of a call.
        def packed(x: jax.Array) -> jax.Array:
            value, gradient = jax.value_and_grad(posterior.logdensity)(x, posterior.data)
            return jnp.append(gradient, value)

        self._gradient_then_value = jax.jit(packed)

    def sample(self, starts: np.ndarray, seed: int, num_draws: int, check: bool) -> Outcome:
        self._gradients = 0
        num_chains, dimension = starts.shape
        next_start = itertools.cycle(starts)
        model = from_pyfunc(
            dimension,
            lambda: self._value_and_gradient,
            lambda *seeds_and_chain: lambda x: {"x": np.array(x)},
            [np.dtype("float64")],
            [(dimension,)],
            ["x"],
            make_initial_point_fn=lambda seed: next(next_start).copy(),
        )
        trace = nutpie.sample(
            model,
            draws=num_draws,
            chains=num_chains,
            cores=1,  # more threads would only fight over the GIL
            seed=seed,
            save_warmup=False,
            progress_bar=False,
            **self._options,
        )
        return Outcome(trace.posterior["x"].values, self._gradients)

    def _value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        self._gradients += 1
        packed = np.array(self._gradient_then_value(x))
        return float(packed[-1]), packed[:-1]


low_rank = partial(_Nutpie, "low_rank")
diagonal = partial(_Nutpie, "diag")
