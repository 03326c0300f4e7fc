"""Compiled programs, kept so that a refit compiles nothing."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from bayesjax.models.density import Density
from bayesjax.models.lifted import Lifted

CAPACITY = 32

_executables: dict[Hashable, jax.stages.Compiled] = {}
_lock = threading.Lock()


def compile_once(
    function: Callable,
    *args: Any,
    compiler_options: dict[str, Any] | None = None,
    donate_argnums: tuple[int, ...] = (),
) -> jax.stages.Compiled:
    """The executable of `function` for arguments like `args`, compiled on first request.

    `function` is known by its identity, so it must read nothing that changes but its arguments.
    A model enters as a `Density` or `Lifted`: its program is in the key, and its data are not.
    """
    leaves, structure = jax.tree.flatten(args)
    key = (
        function,
        structure,
        donate_argnums,
        tuple(map(_signature, leaves)),
        tuple(sorted((compiler_options or {}).items())),
        jax.config.jax_enable_x64,
        jax.config.jax_default_matmul_precision,
    )
    cache = _cache_for(args)
    with _lock:
        executable = cache.pop(key, None)
        if executable is None:
            # JAX's own caches let go of a fresh wrapper, and so of the models it was traced on.
            jitted = jax.jit(lambda *args: function(*args), donate_argnums=donate_argnums)
            executable = jitted.lower(*args).compile(compiler_options)
        cache[key] = executable
        if len(cache) > CAPACITY:
            del cache[next(iter(cache))]
    return executable


def quick_cpu_options() -> dict[str, Any]:
    """`compiler_options` for a sampler's loop on a CPU."""
    # The older emitters compile twice as fast and run as fast. Later versions reject the option.
    return {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def _signature(leaf: Any) -> Hashable:
    kind = jax.typeof(leaf)
    return kind.shape, kind.dtype, kind.weak_type, _placement(leaf)


def _placement(leaf: Any) -> Hashable:
    """Where a leaf is, or will be put. A host array matches one on the default device."""
    sharding = getattr(leaf, "sharding", None)
    if sharding is None:
        device = jax.config.jax_default_device
        return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]
    return next(iter(sharding.device_set)) if sharding.num_devices == 1 else sharding


def _cache_for(args: Any) -> dict[Hashable, jax.stages.Compiled]:
    for node in jax.tree.leaves(args, is_leaf=lambda node: isinstance(node, Density | Lifted)):
        if isinstance(node, Density | Lifted) and not node.program.is_shared:
            return node.program.executables
    return _executables
