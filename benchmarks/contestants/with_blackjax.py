"""BlackJAX's NUTS with its two Fisher-divergence warm-ups."""

from collections.abc import Callable
from functools import partial
from typing import Any

import blackjax
import jax
from blackjax.adaptation.low_rank_adaptation import build_growing_window_schedule

from benchmarks.contestants.compiled import Chain, CompiledChains, Density

WARMUP_STEPS = 400
MAX_RANK = 30


def _low_rank_warmup(logdensity: Density, dimension: int) -> Any:
    return blackjax.window_adaptation_low_rank(
        blackjax.nuts,
        logdensity,
        max_rank=min(MAX_RANK, dimension),
        gradient_based_init=True,
        schedule_fn=build_growing_window_schedule,
    )


def _diagonal_warmup(logdensity: Density, dimension: int) -> Any:
    return blackjax.staged_adaptation(
        blackjax.nuts, logdensity, metric="fisher_diag", schedule_fn=build_growing_window_schedule
    )


def _run_chain(
    make_warmup: Callable[[Density, int], Any],
    logdensity: Density,
    start: jax.Array,
    key: jax.Array,
    num_draws: int,
) -> Chain:
    warmup_key, sampling_key = jax.random.split(key)
    warmup = make_warmup(logdensity, len(start))
    (state, tuning), history = warmup.run(warmup_key, start, WARMUP_STEPS)
    kernel = blackjax.nuts(logdensity, **tuning)

    def draw(state: Any, key: jax.Array) -> tuple[Any, tuple[jax.Array, jax.Array]]:
        state, info = kernel.step(key, state)
        return state, (state.position, info.num_integration_steps)

    _, (draws, steps) = jax.lax.scan(draw, state, jax.random.split(sampling_key, num_draws))
    return Chain(draws, history.info.num_integration_steps.sum(), steps.sum())


low_rank = partial(CompiledChains, partial(_run_chain, _low_rank_warmup))
diagonal = partial(CompiledChains, partial(_run_chain, _diagonal_warmup))
