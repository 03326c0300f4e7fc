"""Any kernel's `info` as named scalars, which is how a fit keeps it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array
from bayesjax.kernels.base import Info
from bayesjax.kernels.ladder import LadderInfo
from bayesjax.kernels.sweep import SweepInfo

GRADIENTS = "num_gradients"
# What the verdict reads, and so what a combinator passes on from its parts.
_FLAGS = ("diverging", "out_of_support", "hit_pole", "nan_gradient", "hit_max_steps")


@functools.singledispatch
def statistics(info: Any) -> dict[str, Array]:
    """The scalar fields, and the gradients that the transition computed."""
    scalars = {name: x for name, x in info._asdict().items() if not np.ndim(x) and name != "energy"}
    return scalars | {GRADIENTS: info.num_steps if isinstance(info, Info) else np.int32(0)}


def _nested(info: Any) -> dict[str, Array]:
    """Inside a combinator, a gradient kernel starts each move with a gradient."""
    stats = statistics(info)
    return stats | {GRADIENTS: stats[GRADIENTS] + isinstance(info, Info)}


@statistics.register
def _of_sweep(info: SweepInfo) -> dict[str, Array]:
    stats = {"acceptance": info.acceptance, "moved": info.moved, GRADIENTS: np.int32(0)}
    for block, its_info in info.blocks.items():
        its = _nested(its_info)
        stats[GRADIENTS] += its.pop(GRADIENTS)
        stats |= {flag: its[flag] | stats.get(flag, False) for flag in _FLAGS if flag in its}
        stats |= {f"{block}.{name}": x for name, x in its.items() if name not in _FLAGS}
    return stats


@statistics.register
def _of_ladder(info: LadderInfo) -> dict[str, Array]:
    rungs = jax.vmap(_nested)(info.rungs)
    return {
        **{flag: rungs[flag][0] for flag in _FLAGS if flag in rungs},
        "acceptance": info.acceptance,
        "moved": info.moved,
        "round_trips": info.round_trips,
        "swap_acceptance": jnp.mean(info.swap_acceptance),
        # Rungs side by side all compute as many gradients as the longest path among them.
        GRADIENTS: rungs[GRADIENTS].max() * len(rungs[GRADIENTS]),
    }


def is_summed(name: str, value: Any) -> bool:
    """Whether a draw of several transitions adds them up. Flags of trouble are of the last."""
    return value.dtype != bool or name.endswith("moved")


def unpack(columns: np.ndarray, types: dict[str, np.dtype], thin: int) -> dict[str, np.ndarray]:
    """Named (chain, draw) arrays from the log density and the totals over `thin` transitions."""
    stats = {"log_density": columns[..., 0]}
    for index, (name, dtype) in enumerate(sorted(types.items()), 1):
        column = columns[..., index]
        stats[name] = column / thin if dtype.kind == "f" else column.astype(dtype)
    return stats
