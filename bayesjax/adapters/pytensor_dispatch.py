"""PyTensor's JAX functions, imported without the change that they make to JAX's x64 flag."""

import importlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax


def _import_dispatch() -> Any:
    # A new thread sees the global flag, whatever `jax.enable_x64` block this one is in.
    with ThreadPoolExecutor(1) as pool:
        before = pool.submit(lambda: jax.config.jax_enable_x64).result()
    try:
        return importlib.import_module("pytensor.link.jax.dispatch")
    finally:
        jax.config.update("jax_enable_x64", before)


_dispatch = _import_dispatch()
jax_funcify = _dispatch.jax_funcify
jax_sample_fn = _dispatch.random.jax_sample_fn
