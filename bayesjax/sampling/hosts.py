"""Several hosts under `jax.distributed`. Each makes the same call and gets the whole fit."""

import hashlib

import jax
import numpy as np

from bayesjax.errors import ModelError


def is_alone() -> bool:
    return jax.process_count() == 1


def gather(array: jax.Array) -> np.ndarray:
    """The whole of an array that is split along its first axis, by a collective if need be."""
    if array.is_fully_addressable:
        return np.asarray(array)
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(array, tiled=True)


def require_agreement(description: str) -> None:
    """Hosts that differ would hang in a collective, or blend two posteriors."""
    from jax.experimental import multihost_utils

    digest = np.frombuffer(hashlib.sha256(description.encode()).digest(), np.uint8)
    digests = multihost_utils.process_allgather(digest)
    if (differing := np.flatnonzero((digests != digests[0]).any(axis=1))).size:
        raise ModelError(
            f"Process {differing[0]} was given another model, data, key or settings than process "
            "0. Make the same call on every host, with the whole of the data."
        )
