"""The chains of a group of data sets, advanced by one compiled call. Each has its own tuning."""

import threading
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import lax

from bayesjax.adaptation.step_size import Reflex, adaptive_step
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.loops import read_row
from bayesjax.kernels.noise import NUM_UNIFORMS, Noise
from bayesjax.models.compiled import compile_once, quick_cpu_options
from bayesjax.models.density import Density
from bayesjax.sampling.hamiltonian.chains import with_float_width
from bayesjax.sampling.hamiltonian.flat_loop import run_side_by_side
from bayesjax.sampling.hamiltonian.rows import SCALARS, Row

BLOCK = 64


class Lockstep:
    """A lane is one chain of one data set, and the lanes of a data set are consecutive.

    Each data set draws noise from its own generator, and only while it runs, so its draws do not
    depend on the rest of the group. With no `device`, the lanes run in turn on the calling thread.
    """

    def __init__(
        self,
        densities: tuple[Density, Density],
        seeds: list[list[int]],
        shape: tuple[int, int],
        device: Any,
        abandoned: threading.Event,
    ) -> None:
        """`densities` holds the constants that all share, and those with a data set axis."""
        self.num_sets, (self.num_chains, self.dimension) = len(seeds), shape
        self.density, self.dtype = densities[0], densities[0].dtype
        self.generators = [np.random.Generator(np.random.SFC64(seed)) for seed in seeds]
        self.side_by_side, self.num_lanes = device is not None, self.num_sets * self.num_chains
        self.rows = np.zeros((self.num_lanes, 2 * self.dimension + len(SCALARS)), self.dtype)
        self.num_transitions, self.num_gradients = np.zeros((2, self.num_sets), int)
        self._device, self._abandoned = device, abandoned
        self._densities = jax.device_put(densities, device)
        blocks = (self.num_sets, BLOCK, self.num_chains)
        self._noise = Noise(*(np.zeros((*blocks, n), self.dtype) for n in (shape[1], NUM_UNIFORMS)))

    @property
    def current(self) -> Row:
        return Row.of(self.rows)

    def by_lane(self, of_sets: Any) -> Any:
        """Repeats the leaves that have an axis."""
        return jax.tree.map(
            lambda leaf: np.repeat(leaf, self.num_chains, 0) if np.ndim(leaf) else leaf, of_sets
        )

    def by_set(self, of_lanes: Any) -> Any:
        return jax.tree.map(
            lambda leaf: leaf.reshape(self.num_sets, self.num_chains, *leaf.shape[1:]), of_lanes
        )

    def advance(
        self, kernel: Hamiltonian, reflex: Reflex, lengths: np.ndarray, parts: int = 0
    ) -> Row:
        """`lengths[s]` transitions of data set `s`. One part keeps positions, and two gradients.

        The metric has a lane axis, and the other tuning may have. Rows past a length mean nothing.
        """
        widths = (self.dimension * (parts > 0), self.dimension * (parts > 1), len(SCALARS))
        into = Row(*(np.zeros((self.num_lanes, lengths.max(), n), self.dtype) for n in widths))
        running = self.by_lane(lengths > 0)
        np.copyto(self.current.column("next_step_size"), kernel.step_size, where=running)
        tuning = self._placed_tuning(kernel, reflex)
        for first in range(0, lengths.max(), BLOCK):
            if self._abandoned.is_set():
                raise CancelledError
            rows = self._run_block(tuning, np.clip(lengths - first, 0, BLOCK))
            for destination, part in zip(into, rows, strict=True):
                span = destination[:, first : first + BLOCK]
                span[...] = part[:, : span.shape[1], : span.shape[2]]
        self.num_transitions += lengths
        return into

    def _placed_tuning(self, kernel: Hamiltonian, reflex: Reflex) -> tuple[Hamiltonian, Reflex]:
        kernel = with_float_width(kernel.replace(logdensity=None, step_size=None), self.dtype)
        scalars = kernel.replace(metric=None), Reflex(*(np.asarray(x, self.dtype) for x in reflex))
        spread, reflex = jax.tree.map(lambda x: np.broadcast_to(x, self.num_lanes), scalars)
        return jax.device_put((spread.replace(metric=kernel.metric), reflex), self._device)

    def _run_block(self, tuning: tuple[Hamiltonian, Reflex], counts: np.ndarray) -> Row:
        momentum, uniforms = self._noise
        for index in np.flatnonzero(counts):
            generator, span = self.generators[index], np.s_[index, : counts[index]]
            generator.standard_normal(dtype=self.dtype, out=momentum[span])
            generator.random(dtype=self.dtype, out=uniforms[span])
        of_lanes = self.by_lane(counts).astype(np.int32)
        changing = jax.device_put((self.rows, self._noise, of_lanes), self._device)
        arguments = (self._densities, *tuning, *changing)
        if self.side_by_side:
            program = compile_once(_side_by_side, *arguments)
        else:
            program = compile_once(_in_turn, *arguments, compiler_options=quick_cpu_options())
        rows, gradients = jax.device_get(program(*arguments))
        self.num_gradients += self.by_set(gradients).sum(axis=1)
        lanes = np.flatnonzero(of_lanes)
        ends = [part[lanes, of_lanes[lanes] - 1] for part in rows]
        self.rows[lanes] = np.concat(ends, axis=-1)
        return rows


def _joined(shared: Density, own: Density) -> Density:
    pairs = zip(shared.constants, own.constants, strict=True)
    return replace(shared, constants=tuple(a if b is None else b for a, b in pairs))


def _in_turn(
    densities: tuple[Density, Density],
    kernels: Hamiltonian,
    reflexes: Reflex,
    starts: jax.Array,
    noise: Noise,
    counts: jax.Array,
) -> tuple[Row, jax.Array]:
    """For a CPU, where no lane need wait for another."""
    num_chains, zero = noise.uniforms.shape[2], np.int32(0)

    def run_lane(lane: jax.Array, carry: tuple[Row, jax.Array]) -> tuple[Row, jax.Array]:
        lane = lane.astype(np.int32)
        owner, chain = lax.div(lane, np.int32(num_chains)), lax.rem(lane, np.int32(num_chains))
        kernel, reflex, start, count = read_row((kernels, reflexes, starts, counts), lane)
        kernel = kernel.replace(logdensity=_joined(densities[0], read_row(densities[1], owner)))
        first, step_size = Row.of(start).resume()

        def transition(step: jax.Array, carry: Any) -> Any:
            state, step_size, rows, spent = carry
            at = (owner, step, chain, zero)
            own = Noise(*(lax.dynamic_slice(x, at, (1, 1, 1, x.shape[3])).ravel() for x in noise))
            state = state._replace(info=first.info)
            new, next_step_size = adaptive_step(kernel, reflex, state, step_size, own)
            rows = jax.tree.map(
                lambda part, row: lax.dynamic_update_slice(
                    part, row[None, None], (lane, step, zero)
                ),
                rows,
                Row.pack(new, next_step_size, step_size),
            )
            return new._replace(info=None), next_step_size, rows, spent + new.info.num_steps

        opening = (first._replace(info=None), step_size, carry[0], zero)
        *_, rows, spent = lax.fori_loop(zero, count, transition, opening)
        return rows, lax.dynamic_update_index_in_dim(carry[1], spent, lane, 0)

    rows = Row(*(lax.full((len(x), BLOCK, x.shape[1]), 0, x.dtype) for x in Row.of(starts)))
    return lax.fori_loop(zero, np.int32(len(starts)), run_lane, (rows, counts))


def _side_by_side(
    densities: tuple[Density, Density],
    kernels: Hamiltonian,
    reflexes: Reflex,
    starts: jax.Array,
    noise: Noise,
    counts: jax.Array,
) -> tuple[Row, jax.Array]:
    shared, own = densities
    own = jax.tree.map(lambda leaf: leaf.repeat(noise.uniforms.shape[2], axis=0), own)
    of_kernel, of_own = jax.tree.map(lambda _: 0, (kernels, own))
    axes = of_kernel.replace(logdensity=of_own), 0
    noise = Noise(*(x.swapaxes(1, 2).reshape(len(starts), BLOCK, -1) for x in noise))
    kernels = kernels.replace(logdensity=_joined(shared, own))
    rows, trips = run_side_by_side(kernels, reflexes, starts, noise, counts, axes)
    return rows, lax.full_like(counts, trips)
