"""Warm-up. Each estimate is written once over the array API.

`bj.warmup` scans them under `jit`; `bj.sample` calls them in NumPy between chunks of draws.
"""
