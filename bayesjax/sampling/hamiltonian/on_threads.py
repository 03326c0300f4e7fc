"""Chains on a CPU: each runs alone, so none waits for another's path, and threads share them."""

import math
import threading
from concurrent.futures import Executor

import jax
import numpy as np

from bayesjax.adaptation.step_size import Reflex
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.warps import warp_of
from bayesjax.models.compiled import compile_once, quick_cpu_options
from bayesjax.models.precision import computing_in
from bayesjax.sampling.hamiltonian.block import NUM_CONTROLS, run_block
from bayesjax.sampling.hamiltonian.lane import Lane, largest_group
from bayesjax.sampling.hamiltonian.rows import Row

_SECONDS_WORTH_THREADS = 0.002
# Chains that share a metric are grouped to save calls, but stay in enough groups for a large
# machine's cores, unless the gradient is so cheap that calls are most of the cost.
_LEAST_GROUPS, _FEW_CHAINS, _CHEAP_WORK = 64, 8, 5000


class OnThreads:
    """`work` is the cost of a gradient, in multiply-adds."""

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: np.dtype,
        seed: list[int],
        work: float,
        pool: Executor,
        num_lanes: int,
    ) -> None:
        self._count, self._dimension = shape
        self._dtype, self._seed, self._pool = dtype, seed, pool
        size = self._count // _LEAST_GROUPS
        if work < _CHEAP_WORK:
            size = max(math.isqrt(self._count) * (self._count > _FEW_CHAINS), size)
        self._group_size = min(max(size, 1), largest_group(self._dimension))
        self._max_lanes = num_lanes
        self._lanes: list[Lane] = []
        self._programs: dict[tuple[type, ...], jax.stages.Compiled] = {}

    def fill(
        self, kernel: Hamiltonian, reflex: Reflex, latest: np.ndarray, first: int, into: Row
    ) -> int:
        """Fills `into` from `latest`, which it updates. Returns the gradients computed."""
        size = self._group_size if kernel.metric.scale.ndim == 1 else 1
        groups = [slice(start, start + size) for start in range(0, self._count, size)]
        num_lanes = min(self._max_lanes, len(groups))
        self._lanes += [
            Lane(self._dimension, self._dtype) for _ in range(len(self._lanes), num_lanes)
        ]
        length, abandoned = into.scalars.shape[1], threading.Event()
        program = self._program(_of_chain(kernel, 0))

        def run(index: int) -> None:
            with computing_in(self._dtype):
                for chains in groups[index::num_lanes]:
                    own, seed = _of_chain(kernel, chains.start), [*self._seed, size, chains.start]
                    done = 0
                    while done < length and not abandoned.is_set():
                        rest = Row(*(part[chains, done:] for part in into))
                        done += self._lanes[index].fill(
                            program, own, reflex, seed, latest[chains], first + done, rest
                        )

        pace = sum(lane.pace for lane in self._lanes[:num_lanes]) / num_lanes
        is_brief = length * self._count * pace < _SECONDS_WORTH_THREADS
        try:
            list((map if is_brief else self._pool.map)(run, range(num_lanes)))
        finally:
            abandoned.set()
        return int(into.column("num_steps").sum(dtype=np.float64))

    def _program(self, kernel: Hamiltonian) -> jax.stages.Compiled:
        kind = type(kernel), *map(type, warp_of(kernel))
        if kind not in self._programs:
            lane = self._lanes[0]
            self._programs[kind] = compile_once(
                run_block,
                lane.rows,
                kernel,
                lane.starts,
                lane.noise,
                np.zeros(NUM_CONTROLS, self._dtype),
                compiler_options=quick_cpu_options(),
                donate_argnums=(0,),
            )
        return self._programs[kind]


def _of_chain(kernel: Hamiltonian, chain: int) -> Hamiltonian:
    if kernel.metric.scale.ndim == 1:
        return kernel
    return kernel.replace(metric=jax.tree.map(lambda leaf: leaf[chain], kernel.metric))
