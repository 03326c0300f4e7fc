"""Warm-up as a pure function, on a fixed schedule."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from bayesjax import streams
from bayesjax.adaptation import approach, settle
from bayesjax.adaptation.fisher import Spectrum
from bayesjax.adaptation.forms import Form, choose_form
from bayesjax.adaptation.scheme import Options
from bayesjax.adaptation.step_size import (
    TARGET_ACCEPTANCE,
    Reflex,
    adaptive_step,
    check_target,
    estimate_step_size,
)
from bayesjax.adaptation.window import Window
from bayesjax.adaptation.windowed import tune_in_windows
from bayesjax.arguments import as_key, in_width_of, whole_number
from bayesjax.arrays import is_traced
from bayesjax.errors import ModelError
from bayesjax.kernels.accept import select
from bayesjax.kernels.base import Kernel, State
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.hmc import HMC, with_halvings
from bayesjax.kernels.nuts import NUTS

_MAX_APPROACH_WINDOWS, _MAX_SETTLE_WINDOWS = 40, 6


def warmup(
    kernel: Kernel,
    states: Any,
    key: int | jax.Array,
    num_steps: int = 300,
    *,
    metric: str = "auto",
    target_acceptance: float = TARGET_ACCEPTANCE,
) -> tuple[Any, Any]:
    """Tunes any kernel's step sizes, metrics and ladder, and moves the chains to the typical set.

    The estimates are those of `sample`, pooled over the chains. Works under jit, vmap and scan.

    Args:
        kernel: From `bj.kernels`. Its density, integrator and stopping rule are kept.
        states: From `jax.vmap(kernel.init)`, or one chain's from `kernel.init`.
        key: An integer or a JAX key.
        num_steps: The most transitions that each chain takes. Under 2, nothing changes.
        metric: "auto" chooses the rank; "diagonal", "low_rank" and "dense" limit it.
        target_acceptance: For HMC and NUTS. Higher means smaller steps.

    Returns:
        The tuned kernel, which no longer adapts, and the chains' last states.
    """
    if not isinstance(kernel, Kernel) or not hasattr(states, "log_density"):
        raise ModelError(
            f"warmup got a {type(kernel).__name__} and a {type(states).__name__}; it takes a "
            "kernel from bj.kernels, and states from jax.vmap(kernel.init)(positions)."
        )
    check_target(target_acceptance)
    choose_form(metric, 1)
    if whole_number("num_steps", num_steps, 0) < 2:
        return kernel, states

    def tune(kernel: Kernel, states: Any, key: jax.Array) -> tuple[Kernel, Any]:
        if jnp.ndim(states.log_density) == 0:
            kernel, batch = tune(kernel, jax.tree.map(lambda leaf: leaf[None], states), key)
            return kernel, jax.tree.map(lambda leaf: leaf[0], batch)
        # An invalid chain cannot move. A valid one stands in, so that it spoils no estimate.
        valid = jax.vmap(_is_valid)(states)
        sources = jnp.where(valid, jnp.arange(valid.size), jnp.argmax(valid))
        moved = jax.tree.map(lambda leaf: leaf[sources], states)
        if isinstance(kernel, HMC | NUTS):
            kernel, moved = _tune(kernel, moved, key, num_steps, metric, target_acceptance)
        else:
            options = Options(metric, target_acceptance, states.log_density.dtype)
            kernel, moved = tune_in_windows(kernel, moved, key, num_steps, options)
        return kernel, jax.vmap(select)(valid, moved, states)

    with in_width_of(states):
        _refuse_invalid(states)
        # A fresh jit compiles once in place of hundreds of eager operations, and is never stale.
        first_try = with_halvings(kernel, 0) if isinstance(kernel, HMC) else kernel
        tuned, states = jax.jit(tune)(first_try, states, as_key(key))
    tuned = tuned.replace(logdensity=kernel.logdensity)
    if isinstance(kernel, HMC):
        tuned = tuned.replace(max_halvings=kernel.max_halvings)
    return tuned, states


def _is_valid(state: State) -> jax.Array:
    return jnp.all(jnp.isfinite(ravel_pytree((state.log_density, state.gradient))[0]))


def _refuse_invalid(states: State) -> None:
    leaves = jax.tree.leaves((states.log_density, states.gradient))
    if is_traced(leaves):
        return
    if not all(np.isfinite(leaf).all() for leaf in leaves):
        raise ModelError(
            f"A start has a log density or gradient that is not finite (the log densities are "
            f"{states.log_density}). Start every chain inside the support."
        )


def _tune(
    kernel: Hamiltonian, states: State, key: jax.Array, num_steps: int, metric: str, target: float
) -> tuple[Hamiltonian, State]:
    form = choose_form(metric, _flat(states.position).shape[1])
    approach_key, settle_key = (streams.fold(key, phase) for phase in range(2))
    windows = min(num_steps // (3 * approach.WINDOW), _MAX_APPROACH_WINDOWS)
    states, spectrum, step_size = _approach(kernel, states, approach_key, windows, form)
    geometry = settle.Geometry(spectrum)
    kernel = settle.retuned(kernel, geometry, form, step_size, settle.FIRST_MAX_STEPS)
    return _settle(kernel, states, settle_key, num_steps - windows * approach.WINDOW, form, target)


def _keys(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """As `jax.random.split`, whose generator would be much of the compile."""
    indices = jnp.arange(np.prod(shape), dtype=np.uint32)
    return jax.vmap(streams.fold, (None, 0))(key, indices).reshape(shape)


def _flat(trees: Any) -> jax.Array:
    return jax.vmap(lambda tree: ravel_pytree(tree)[0])(trees)


def _window(
    kernel: Hamiltonian, reflex: Reflex, state: State, step_size: jax.Array, keys: jax.Array
) -> tuple[tuple[State, jax.Array], Window]:
    """One chain's window, with its last state and step size."""

    def transition(carry: tuple[State, jax.Array], key: jax.Array) -> Any:
        before, step_size = carry
        state, next_size = adaptive_step(
            kernel, reflex, before, step_size, kernel.noise(before, key)
        )
        position, gradient = ravel_pytree(state.position)[0], ravel_pytree(state.gradient)[0]
        row = Window(position, gradient, state.log_density, step_size, state.info)
        return (state, next_size), row

    return lax.scan(transition, (state, step_size), keys)


def _still_window(states: State, step_size: jax.Array, length: int) -> Window:
    """A history in which no chain has moved."""
    row = Window(
        _flat(states.position), _flat(states.gradient), states.log_density, step_size, states.info
    )
    return jax.tree.map(lambda leaf: jnp.repeat(leaf[:, None], length, axis=1), row)


def _approach(
    kernel: Hamiltonian, states: State, key: jax.Array, windows: int, form: Form
) -> tuple[State, Spectrum, jax.Array]:
    def advance(spectrum: Spectrum, *chain: Any) -> Any:
        short = approach.approach_kernel(kernel.logdensity, form.metric(spectrum))
        return _window(short, Reflex.searching(), *chain)

    def next_window(carry: Any, keys: jax.Array) -> Any:
        states, step_sizes, recent, scale = carry
        with jax.default_matmul_precision("highest"):
            spectrum = approach.refit(recent, scale, form.capacity)
        (states, step_sizes), window = jax.vmap(advance)(spectrum, states, step_sizes, keys)
        recent = recent.then(window).last(recent.length)
        return (states, approach.next_step_size(step_sizes), recent, spectrum.scale), None

    scale = approach.first_spectrum(_flat(states.gradient)).scale
    chains, dimension = scale.shape
    step_sizes = jnp.full(chains, approach.FIRST_STEP_SIZE, scale.dtype)
    recent = _still_window(states, step_sizes, approach.memory(dimension))
    keys = _keys(key, (windows, chains, approach.WINDOW))
    states, _, recent, scale = lax.scan(next_window, (states, step_sizes, recent, scale), keys)[0]
    with jax.default_matmul_precision("highest"):
        return states, *approach.hand_over(recent, scale, form.capacity)


def _settle(
    kernel: Hamiltonian, states: State, key: jax.Array, num_steps: int, form: Form, target: float
) -> tuple[Hamiltonian, State]:
    windows = min(max(num_steps // approach.WINDOW, 1), _MAX_SETTLE_WINDOWS)
    chains, length = states.log_density.shape[0], num_steps // windows

    def next_window(carry: Any, inputs: Any) -> Any:
        (kernel, states, previous), (index, keys) = carry, inputs
        (states, _), window = jax.vmap(_window, (None, None, 0, None, 0))(
            kernel, Reflex.guarding(kernel.step_size), states, kernel.step_size, keys
        )
        step_size = estimate_step_size(window, kernel.split, target)
        is_last = index == windows - 1
        step_size = jnp.minimum(
            step_size, jnp.where(is_last, settle.LAST_GROWTH, 10) * kernel.step_size
        )
        max_steps = jnp.where(is_last, settle.MAX_STEPS, settle.FIRST_MAX_STEPS << index)
        with jax.default_matmul_precision("highest"):
            geometry = settle.fit_geometry(previous.then(window), kernel.metric.scale, form)
            refitted = settle.retuned(
                kernel, geometry, form, step_size, max_steps.astype(step_size.dtype)
            )
        # The first window has no history before it, so it only corrects the step.
        kernel = select(
            index > 0, refitted, kernel.replace(step_size=jnp.minimum(step_size, kernel.step_size))
        )
        return (kernel, states, window), None

    history = _still_window(states, jnp.full(chains, kernel.step_size), length)
    inputs = jnp.arange(windows), _keys(key, (windows, chains, length))
    return lax.scan(next_window, (kernel, states, history), inputs)[0][:2]
