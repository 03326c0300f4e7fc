"""Chains on accelerators: side by side, and shared out over the devices of every host."""

import functools
import time
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bayesjax import streams
from bayesjax.adaptation.scheme import for_chains
from bayesjax.adaptation.step_size import Reflex
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.noise import NUM_UNIFORMS, Noise
from bayesjax.kernels.warps import WarpedDensity
from bayesjax.models.compiled import compile_once
from bayesjax.sampling.hamiltonian.flat_loop import run_side_by_side
from bayesjax.sampling.hamiltonian.rows import Row
from bayesjax.sampling.hosts import gather, is_alone, mesh_of

_SPLIT, _WHOLE = PartitionSpec("chains"), PartitionSpec()
# A device holds about three times this many numbers for one block of transitions.
_NORMALS_PER_DEVICE = 2**25
_MIN_BLOCK, _MAX_BLOCK = 4, 64
_SECONDS_PER_CALL = 2.0
_FEW_CHAINS = 32


class OnDevices:
    """Noise is drawn on the device, from the seed, the chain and the number of the transition."""

    def __init__(self, shape: tuple[int, int], seed: list[int], num_devices: int) -> None:
        self._count, dimension = shape
        self._mesh = cast(Mesh, mesh_of(num_devices))
        per_device = -(-self._count // num_devices)
        # Spare places repeat the first chains, so that every device has the same number.
        self._members = np.arange(per_device * num_devices, dtype=np.uint32) % self._count
        fitting = _NORMALS_PER_DEVICE // (per_device * dimension)
        self._length = min(max(fitting, _MIN_BLOCK), _MAX_BLOCK)
        self._key = np.random.SeedSequence(seed).generate_state(2)
        self._density: Any = None
        self._pace = _SECONDS_PER_CALL / _MAX_BLOCK

    def fill(
        self, kernel: Hamiltonian, reflex: Reflex, latest: np.ndarray, first: int, into: Row
    ) -> int:
        """Fills `into` from `latest`, which it updates. Returns the gradients computed."""
        if self._count <= _FEW_CHAINS and kernel.metric.scale.ndim == 1:
            # Warm-up began with a metric for each chain, and that program can go on serving.
            kernel = kernel.replace(metric=for_chains(kernel.metric, self._count))
        function = _block_program(self._mesh, self._length, kernel.metric.scale.ndim == 2)
        fixed = (
            self._placed_kernel(kernel),
            *self._whole((Reflex(*np.array(reflex, latest.dtype)), self._key)),
            self._split(np.arange(self._count, dtype=np.uint32)),
        )
        ends, done, trips, length = self._split(latest), 0, 0, into.scalars.shape[1]
        while done < length:
            # Hosts must make the same calls, and their clocks differ.
            affordable = 1 + int(_SECONDS_PER_CALL / self._pace) if is_alone() else length
            count = min(self._length, length - done, affordable)
            arguments = (*fixed, ends, self._whole(np.array([first + done, count], np.uint32)))
            program, began = compile_once(function, *arguments), time.perf_counter()
            ends, rows, used = program(*arguments)
            for destination, part in zip(into, rows, strict=True):
                if destination.size:
                    destination[:, done : done + count] = gather(part)[: self._count, :count]
            trips += int(gather(used).sum())
            done, self._pace = done + count, (time.perf_counter() - began) / count
        latest[...] = gather(ends)[: self._count]
        return trips * len(self._members) // self._mesh.size

    def _placed_kernel(self, kernel: Hamiltonian) -> Hamiltonian:
        density: Any = kernel.logdensity
        if self._density is None:
            self._density = self._whole(getattr(density, "density", density))
        if isinstance(density, WarpedDensity):
            density = WarpedDensity(self._density, self._whole(density.warp))
        else:
            density = self._density
        place = self._split if kernel.metric.scale.ndim == 2 else self._whole
        tuning = self._whole(kernel.replace(logdensity=None, metric=None))
        return tuning.replace(logdensity=density, metric=place(kernel.metric))

    def _whole(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: self._place(leaf, _WHOLE), tree)

    def _split(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: self._place(leaf[self._members], _SPLIT), tree)

    def _place(self, leaf: Any, spec: PartitionSpec) -> jax.Array:
        sharding = NamedSharding(self._mesh, spec)
        return jax.make_array_from_callback(np.shape(leaf), sharding, lambda index: leaf[index])


@functools.cache
def _block_program(mesh: Mesh, length: int, has_own_metrics: bool) -> Callable[..., Any]:
    def on_device(
        kernel: Hamiltonian, reflex: Reflex, words: Any, chains: Any, starts: Any, span: Any
    ) -> tuple[jax.Array, Row, jax.Array]:
        key, (first, count) = jax.random.wrap_key_data(words, impl="threefry2x32"), span
        dimension, dtype = Row.of(starts).position.shape[1], starts.dtype

        def noise_at(chain: jax.Array, transition: jax.Array) -> Noise:
            own = streams.fold(streams.fold(key, chain), transition)
            momentum = streams.normal(own, 0, (dimension,), dtype)
            return Noise(momentum, streams.uniform(own, 1, (NUM_UNIFORMS,), dtype))

        transitions = first + np.arange(length, dtype=np.uint32)
        noise = jax.vmap(jax.vmap(noise_at, (None, 0)), (0, None))(chains, transitions)
        rows, trips = run_side_by_side(kernel, reflex, starts, noise, count.astype(np.int32))
        ends = jax.numpy.concat([part[:, count - 1] for part in rows], axis=-1)
        return ends, rows, trips[None]

    def on_all(kernel: Hamiltonian, *rest: Any) -> Any:
        specs = jax.tree.map(lambda _: _WHOLE, kernel)
        specs = specs.replace(metric=_SPLIT) if has_own_metrics else specs
        in_specs = (specs, _WHOLE, _WHOLE, _SPLIT, _SPLIT, _WHOLE)
        sharded = jax.shard_map(
            on_device, mesh=mesh, in_specs=in_specs, out_specs=_SPLIT, check_vma=False
        )
        return sharded(kernel, *rest)

    return on_all
