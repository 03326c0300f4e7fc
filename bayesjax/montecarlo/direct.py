"""Direct sampling: by inverting a CDF, and variable by variable from a model."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from bayesjax import streams
from bayesjax.arguments import whole_number
from bayesjax.arrays import Array
from bayesjax.errors import ModelError
from bayesjax.models.staging import Sizes, Stage, batch_size, evaluate
from bayesjax.montecarlo import laws
from bayesjax.montecarlo.inputs import key_argument, require_memory, unwrap_key
from bayesjax.montecarlo.quantiles import Quantile


def inverse_cdf(quantile: Any, *, num_draws: int = 1000, key: Any = 0) -> Array:
    """Independent draws `quantile(u)`, for u uniform and never 0 or 1.

    `quantile` is a JAX function of one probability, a distribution with an `icdf`, or the result
    of `quantile_from_cdf`, `quantile_from_grid` or `quantile_from_table`.
    """
    count, words = _count_draws(num_draws), key_argument(key)
    if isinstance(quantile, Quantile):
        stage = Stage(None, words, quantile)
        return stage.run(_invert_at_once, quantile.staged(stage), Sizes((count,)), words)
    if laws.is_distribution(quantile):
        return evaluate(_invert_distribution, quantile, Sizes((count,)), words)
    if not callable(quantile):
        raise ModelError(f"quantile is {quantile!r:.60}; it must be a function or a distribution.")
    stage = Stage(None, words)
    lifted = stage.lift(lambda _, prob: quantile(prob), quantile, 0.5)
    return stage.run(_invert_each, lifted, Sizes((count,)), words)


def sum_of_uniforms(*, num_draws: int = 1000, key: Any = 0) -> Array:
    """Sums of twelve uniform numbers, less 6: nearly normal, but bounded and with thin tails."""
    return evaluate(_add_uniforms, Sizes((_count_draws(num_draws),)), key_argument(key))


def ancestral(
    model: Any, *, num_draws: int = 1000, data: Any = None, key: Any = 0
) -> dict[str, Array]:
    """Joint draws of every variable of a `Model` that `data` does not name, parents first.

    Each variable on its own is a draw of its compound distribution. Variables in `data` are held
    fixed for their children; that is no conditioning, since it leaves their parents as they were.
    """
    if not hasattr(model, "simulate"):
        raise ModelError(f"model is {model!r:.60}; it must be a bj.Model.")
    words = key_argument(key)
    stage = Stage(data, words)
    simulate = lift_simulation(stage, model)
    count = _count_draws(num_draws)
    return stage.run(_simulate, simulate, Sizes((count, batch_size(simulate, count))), words)


def lift_simulation(stage: Stage, model: Any) -> Callable[[jax.Array], dict[str, jax.Array]]:
    example = jax.eval_shape(jax.random.key, 0)
    return stage.lift(lambda data, key: model.simulate(key, data), model, example)


def in_batches(function: Callable[[jax.Array], Any], key: jax.Array, sizes: Sizes) -> Any:
    """The first `sizes[0]` rows that `function(key)` gives, in batches of `sizes[1]`."""
    count, batch = sizes
    batches = lax.map(function, laws.many_keys(key, -(-count // batch)))
    return jax.tree.map(lambda x: x.reshape(len(x) * batch, *x.shape[2:])[:count], batches)


def _count_draws(num_draws: Any) -> int:
    count = whole_number("num_draws", num_draws, 1)
    require_memory(f"{count:,} draws", count, "Lower num_draws")
    return count


def _uniforms(shape: tuple[int, ...], words: jax.Array, stream: Any = 0) -> jax.Array:
    return streams.uniform(unwrap_key(words), stream, tuple(shape), jnp.result_type(float))


def _invert_at_once(quantile: Quantile, sizes: Sizes, words: jax.Array) -> jax.Array:
    return quantile.invert(_uniforms(sizes, words))


def _invert_distribution(distribution: Any, sizes: Sizes, words: jax.Array) -> jax.Array:
    return distribution.icdf(_uniforms((*sizes, *distribution.shape), words))


def _invert_each(quantile: Callable[..., Any], sizes: Sizes, words: jax.Array) -> jax.Array:
    return jax.vmap(quantile)(_uniforms(sizes, words))


def _add_uniforms(sizes: Sizes, words: jax.Array) -> jax.Array:
    start = jnp.full(tuple(sizes), -6.0, float)
    return lax.fori_loop(0, 12, lambda term, total: total + _uniforms(sizes, words, term), start)


def _simulate(simulate: Callable[..., Any], sizes: Sizes, words: jax.Array) -> Any:
    def batch(key: jax.Array) -> Any:
        return jax.vmap(simulate)(laws.many_keys(key, sizes[1]))

    numbers = laws.count_numbers(jax.eval_shape(simulate, unwrap_key(words)))
    require_memory(f"{sizes[0]:,} draws", sizes[0] * numbers, "Lower num_draws")
    return in_batches(batch, unwrap_key(words), sizes)
