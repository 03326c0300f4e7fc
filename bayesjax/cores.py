"""How many threads are worth starting."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_pool() -> AbstractContextManager[ThreadPoolExecutor | None]:
    """Compiled calls release the GIL, so threads use every core. One core needs no pool."""
    cores = usable_cores()
    return ThreadPoolExecutor(cores) if cores > 1 else nullcontext()
