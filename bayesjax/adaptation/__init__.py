"""Warm-up. Each estimate is written once over the array API.

`bj.warmup` scans them under `jit`; `bj.sample` calls them in NumPy between chunks of draws.
Importing a scheme here is what registers it for its kind of kernel.
"""

from bayesjax.adaptation import blockwise, proposals, secants, temperatures

__all__ = ["blockwise", "proposals", "secants", "temperatures"]
