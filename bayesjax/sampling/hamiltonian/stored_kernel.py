"""A tuned Hamiltonian kernel as named arrays. The names are part of the stored format."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from bayesjax.kernels.base import LogDensity
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.hmc import HMC
from bayesjax.kernels.metrics import Dense, Diagonal, LowRank
from bayesjax.kernels.nuts import NUTS
from bayesjax.kernels.warps import Coupling, Rotation, Skew, WarpedDensity, warp_of

_KINDS = {
    kind.__name__: kind for kind in (HMC, NUTS, Dense, Diagonal, LowRank, Coupling, Rotation, Skew)
}


def kernel_arrays(kernel: Hamiltonian) -> dict[str, np.ndarray]:
    arrays = _arrays(kernel, "kernel") | _arrays(kernel.metric, "metric")
    for index, layer in enumerate(warp_of(kernel)):
        arrays |= _arrays(layer, f"warp-{index}")
    return arrays


def kernel_from(arrays: dict[str, np.ndarray], logdensity: LogDensity) -> Hamiltonian:
    layers = itertools.takewhile(arrays.__contains__, (f"warp-{i}" for i in itertools.count()))
    if warp := tuple(_build(arrays, layer) for layer in layers):
        logdensity = WarpedDensity(logdensity, warp)
    return _build(arrays, "kernel", logdensity=logdensity, metric=_build(arrays, "metric"))


def _arrays(node: Any, prefix: str) -> dict[str, np.ndarray]:
    names = [f.name for f in dataclasses.fields(node) if f.name not in ("logdensity", "metric")]
    values = {f"{prefix}.{name}": np.asarray(getattr(node, name)) for name in names}
    return {prefix: np.array(type(node).__name__), **values}


def _build(arrays: dict[str, np.ndarray], prefix: str, **given: Any) -> Any:
    kind = _KINDS[str(arrays[prefix])]
    for field in dataclasses.fields(kind):
        if field.name not in given:
            value = arrays[f"{prefix}.{field.name}"]
            given[field.name] = value.item() if field.metadata.get("static") else value
    return kind(**given)
