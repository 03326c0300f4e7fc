"""The chains of one run, and their placement on cores or on an accelerator."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np

from bayesjax.adaptation.step_size import Reflex
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.models.compiled import compile_once
from bayesjax.models.precision import computing_in
from bayesjax.sampling.block import SCALARS, Row, run_block, run_blocks
from bayesjax.sampling.lane import Lane, block_length

_SECONDS_WORTH_THREADS = 0.002


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _side_by_side() -> bool:
    """A CPU gives each chain a thread; an accelerator is worth a launch only for all at once."""
    return jax.default_backend() != "cpu"


def _compiler_options() -> dict[str, Any]:
    # The older emitters compile twice as fast and run as fast. Later versions reject the option.
    if jax.default_backend() == "cpu" and jax.__version_info__ < (0, 11):
        return {"xla_cpu_use_fusion_emitters": False}
    return {}


def with_float_width(kernel: Hamiltonian, dtype: np.dtype) -> Hamiltonian:
    """`kernel` with its tuning values as NumPy arrays, the floats among them in `dtype`."""

    def typed(leaf: Any) -> np.ndarray:
        leaf = np.asarray(leaf)
        return leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf

    tuning = jax.tree.map(typed, kernel.replace(logdensity=None))
    return tuning.replace(logdensity=kernel.logdensity)


class Chains:
    """Chains that advance together. Use it as a context manager, which owns the threads."""

    def __init__(self, count: int, dimension: int, dtype: np.dtype, seed: list[int]) -> None:
        self.count, self.dimension, self.dtype = count, dimension, dtype
        self.num_transitions = 0
        self.num_gradients = 0
        self._rows = np.zeros((count, 2 * dimension + len(SCALARS)), dtype)
        self.side_by_side = _side_by_side()
        length = block_length(count, dimension)
        members: Any = [slice(None)] if self.side_by_side else range(count)
        self._lanes = [
            Lane(chains, [*seed, index], self._rows[chains], length)
            for index, chains in enumerate(members)
        ]
        self._pool = ThreadPoolExecutor(min(len(self._lanes), 2 * _usable_cores()))
        self._programs: dict[type, jax.stages.Compiled] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    @property
    def current(self) -> Row:
        """Views of each chain's latest row."""
        return Row.of(self._rows)

    def copy(self, sources: np.ndarray, destinations: np.ndarray) -> None:
        self._rows[destinations] = self._rows[sources]

    def place(self, kernel: Hamiltonian, positions: np.ndarray) -> Row:
        """Moves the chains to `positions`. Where the density is invalid, the log density is -inf.

        A step of size zero away from an impossible state evaluates the density with the program
        that samples it, and so spares a second compile.
        """
        self._rows[:] = 0
        self.current.position[:] = positions
        impossible = -np.finfo(self.dtype).max / 2
        self.current.column("log_density")[:] = impossible
        self.advance(kernel, self.empty(1, self.dtype), step_size=0.0)
        log_density = self.current.column("log_density")
        log_density[log_density == impossible] = -np.inf
        return self.current

    def empty(self, length: int, dtype: Any, gradients: bool = False) -> Row:
        """Room for `length` rows of every chain."""
        widths = (self.dimension, self.dimension if gradients else 0, len(SCALARS))
        return Row(*(np.empty((self.count, length, width), dtype) for width in widths))

    def advance(
        self,
        kernel: Hamiltonian,
        into: Row,
        reflex: Reflex | None = None,
        step_size: Any = None,
    ) -> None:
        """Fills `into` with transitions. If it is interrupted, the chains stay where they were.

        `step_size` and the leaves of the kernel's metric may have a leading chain axis.
        """
        length = into.scalars.shape[1]
        starts = self._rows.copy()
        Row.of(starts).column("next_step_size")[:] = (
            kernel.step_size if step_size is None else step_size
        )
        kernels = self._lane_kernels(kernel)
        program = self._program(kernels[0])
        first, reflex = self.num_transitions, reflex or Reflex.frozen()
        abandoned = threading.Event()

        def run(lane: Lane, kernel: Hamiltonian) -> None:
            done, row = 0, starts[lane.chains]
            with computing_in(self.dtype):
                while done < length and not abandoned.is_set():
                    rest = Row(*(part[lane.chains, done:] for part in into))
                    done += lane.fill(program, kernel, reflex, row, first + done, rest)

        try:
            is_brief = length * sum(lane.pace for lane in self._lanes) < _SECONDS_WORTH_THREADS
            list((map if is_brief else self._pool.map)(run, self._lanes, kernels))
        finally:
            abandoned.set()
        self._rows, self.num_transitions = starts, first + length
        steps = into.column("num_steps")
        # Lanes side by side all compute as many gradients as the longest path among them.
        counted = self.count * steps.max(axis=0) if self.side_by_side else steps
        self.num_gradients += int(counted.sum(dtype=np.float64))

    def _lane_kernels(self, kernel: Hamiltonian) -> list[Hamiltonian]:
        """`kernel` for each lane, with the one set of types that the program is compiled for."""
        kernel = with_float_width(kernel.replace(step_size=None), self.dtype)
        metric = kernel.metric
        if metric.scale.ndim == 2:
            return [
                kernel.replace(metric=jax.tree.map(lambda leaf: leaf[lane.chains], metric))  # noqa: B023
                for lane in self._lanes
            ]
        if self.side_by_side:
            metric = jax.tree.map(lambda x: np.broadcast_to(x, (self.count, *x.shape)), metric)
        return [kernel.replace(metric=metric)] * len(self._lanes)

    def _program(self, kernel: Hamiltonian) -> jax.stages.Compiled:
        if type(kernel) not in self._programs:
            lane = self._lanes[0]
            self._programs[type(kernel)] = compile_once(
                run_blocks if self.side_by_side else run_block,
                lane.rows,
                kernel,
                self._rows[lane.chains],
                lane.noise,
                np.zeros(2 + len(Reflex._fields), self.dtype),
                compiler_options=_compiler_options(),
                donate_argnums=(0,),
            )
        return self._programs[type(kernel)]
