"""The one compiled program that warms up and samples any kernel, and the threads that call it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.adaptation.scheme import Gain, Tuning
from bayesjax.adaptation.windowed import adapt
from bayesjax.arrays import Array, PyTree
from bayesjax.cores import usable_cores
from bayesjax.kernels.base import Kernel
from bayesjax.kernels.loops import block_length, loop_with_noise, write_row
from bayesjax.models.compiled import compile_once, quick_cpu_options
from bayesjax.models.precision import computing_in
from bayesjax.sampling.sweeps.stats import is_summed, statistics

_ENTRIES_PER_CALL, _MAX_ROWS = 2**16, 1024
_LEAST_LANES = 8
# Short calls let Ctrl-C through, and the shortest are not worth a thread. Neither changes a draw.
_SECONDS_PER_CALL, _SECONDS_WORTH_THREADS, _FIRST_CALL = 0.25, 0.002, 32


class Chain(NamedTuple):
    """Everything that one chain carries from a transition to the next."""

    tuning: Tuning
    state: Any


class Rows(NamedTuple):
    """What is recorded of each draw."""

    position: Array
    stats: Array
    """The log density, and then the values of `statistics` in the order of their names."""
    observed: PyTree


class Order(NamedTuple):
    """What a call is to do. Both parts are arrays, so that no value compiles anything."""

    counts: Array
    """The number of the first draw, how many to make, and the transitions in each."""
    gain: Array
    """The fields of `Gain`, and how many transitions of the window have gone before."""


def _stats_row(state: Any) -> tuple[jax.Array, np.ndarray]:
    stats = dict(sorted(statistics(state.info).items()))
    row = jnp.stack([jnp.asarray(x, state.log_density.dtype) for x in stats.values()])
    return row, np.array([is_summed(name, x) for name, x in stats.items()])


def _run_chain(
    kernel: Kernel, chain: Chain, words: jax.Array, order: Order, empty: Rows
) -> tuple[Chain, Rows]:
    first, count, thin = order.counts
    key, gain = jax.random.wrap_key_data(words, impl="threefry2x32"), Gain(*order.gain[:2])

    def noise_at(step: jax.Array) -> PyTree:
        of_draw = streams.fold(key, first + lax.div(step, thin))
        return kernel.noise(chain.state, streams.fold(of_draw, lax.rem(step, thin)))

    def transition(step: jax.Array, carry: Any, noise: PyTree) -> Any:
        (tuning, state), totals, rows = carry
        draw, phase = lax.div(step, thin), lax.rem(step, thin)
        tuning, state, observed = adapt(kernel, tuning, state, noise, gain.at(order.gain[2] + step))
        row, summed = _stats_row(state)
        totals = row + jnp.where(summed & (phase > 0), totals, 0)
        if kernel.is_lazy:
            state = lax.cond(phase == thin - 1, kernel.refresh, lambda state: state, state)
        stats = jnp.concat([state.log_density[None], totals])
        rows = write_row(rows, Rows(state.position, stats, observed), draw)
        return Chain(tuning, state), totals, rows

    start = chain, jnp.zeros_like(empty.stats[0, 1:]), empty
    length = block_length(_entries(chain.state))
    chain, _, rows = loop_with_noise(transition, noise_at, start, count * thin, length)
    return chain, rows


def _entries(tree: PyTree) -> int:
    return sum(int(np.prod(leaf.shape)) for leaf in jax.tree.leaves(tree))


def _row_of(kernel: Kernel, chain: Chain) -> Rows:
    """Of use only for its shapes."""
    noise = kernel.noise(chain.state, jax.random.key(0))
    _, state, observed = adapt(kernel, *chain, noise, jnp.zeros_like(chain.state.log_density))
    return Rows(state.position, jnp.append(state.log_density, _stats_row(state)[0]), observed)


def _run_lane(
    side_by_side: bool, kernel: Kernel, chains: Chain, words: jax.Array, order: Order
) -> tuple[Chain, Rows]:
    one = jax.tree.map(lambda leaf: leaf[0], chains)
    row = jax.eval_shape(_row_of, kernel, one)
    entries = _ENTRIES_PER_CALL * (256 if side_by_side else 1)
    capacity = int(np.clip(entries // (len(words) * _entries(row)), 8, _MAX_ROWS))

    def run(chain: Chain, words: jax.Array) -> tuple[Chain, Rows]:
        empty = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), row)
        return _run_chain(kernel, chain, words, order, empty)

    if len(words) == 1:
        return jax.tree.map(lambda leaf: leaf[None], run(one, words[0]))
    if side_by_side:
        return jax.vmap(run)(chains, words)
    return lax.map(lambda pair: run(*pair), (chains, words))


_IN_TURN, _SIDE_BY_SIDE = partial(_run_lane, False), partial(_run_lane, True)


class Lanes:
    """Runs chains on the CPU's threads, or side by side on a device. It holds no chain's state."""

    def __init__(self, kernel: Kernel, count: int, seed: list[int], dtype: Any, on_device: bool):
        self._given, self._dtype, self._on_device = kernel, dtype, on_device
        self._words = np.random.SeedSequence(seed).generate_state(2 * count).reshape(count, 2)
        sizes = (size for size in range(count // _LEAST_LANES, 1, -1) if count % size == 0)
        size = count if on_device else next(sizes, 1)
        self._lanes = [slice(start, start + size) for start in range(0, count, size)]
        self._pool = ThreadPoolExecutor(min(len(self._lanes), 2 * usable_cores()))
        self._program: Any = None
        self._pace = np.inf
        """Seconds for one transition of one lane."""

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    @cached_property
    def _kernel(self) -> Kernel:
        return jax.device_put(self._given)

    def run(
        self, chains: Chain, first: int, count: int, thin: int, gain: Gain
    ) -> tuple[Chain, Rows]:
        """The chains after `count` more draws, and those draws. All leaves are NumPy arrays."""
        abandoned = threading.Event()

        def order(done: int, length: int) -> Order:
            counts = np.array([first + done, length, thin]).astype(np.int32)
            return Order(counts, np.array([*gain, done * thin], self._dtype))

        def run_lane(lane: slice) -> tuple[Chain, list[Rows]]:
            chain, pieces, done = jax.tree.map(lambda leaf: leaf[lane], chains), [], 0
            with computing_in(self._dtype):
                while done < count and not abandoned.is_set():
                    wanted = _SECONDS_PER_CALL / self._pace if self._pace < np.inf else _FIRST_CALL
                    length = min(count - done, self._capacity, 1 + int(wanted / thin))
                    began = time.perf_counter()
                    chain, rows = self._program(
                        self._kernel, chain, self._words[lane], order(done, length)
                    )
                    pieces.append(jax.tree.map(lambda x, n=length: np.asarray(x)[:, :n], rows))
                    self._pace = (time.perf_counter() - began) / (length * thin)
                    done += length
            return chain, pieces

        self._compile(chains)
        is_brief = self._pace * count * thin * len(self._lanes) < _SECONDS_WORTH_THREADS
        try:
            results = list((map if is_brief else self._pool.map)(run_lane, self._lanes))
        finally:
            abandoned.set()
        ends = jax.tree.map(lambda *leaves: np.concat(leaves), *(end for end, _ in results))
        return ends, self._joined([pieces for _, pieces in results], count)

    def structure_of_rows(self, chains: Chain) -> Rows:
        """A pytree like the draws that `run` returns."""
        self._compile(chains)
        return self._program.out_info[1]

    def _joined(self, pieces: list[list[Rows]], count: int) -> Rows:
        shape = (len(self._words), count)
        rows = jax.tree.map(lambda x: np.empty(shape + x.shape[2:], x.dtype), pieces[0][0])
        for lane, its in zip(self._lanes, pieces, strict=True):
            jax.tree.map(
                lambda into, *parts, at=lane: np.concat(parts, 1, out=into[at]), rows, *its
            )
        return rows

    def _compile(self, chains: Chain) -> None:
        if self._program is None:
            lane = self._lanes[0]
            self._program = compile_once(
                _SIDE_BY_SIDE if self._on_device else _IN_TURN,
                self._kernel,
                jax.tree.map(lambda leaf: leaf[lane], chains),
                self._words[lane],
                Order(np.zeros(3, np.int32), np.zeros(3, self._dtype)),
                compiler_options=None if self._on_device else quick_cpu_options(),
            )
            self._capacity = self._program.out_info[1].stats.shape[1]
