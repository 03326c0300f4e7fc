"""One comparison, and the timers that the areas share."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

_SECONDS_OF_REPEATS = 0.2


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


@dataclass(frozen=True)
class Row:
    """`ours` and `theirs` are the seconds that the same job takes, such as 1000 effective draws."""

    feature: str
    size: str
    peer: str
    ours: float
    theirs: float
    goal: float
    peak_megabytes: float = field(default_factory=_peak_megabytes)
    """Of the area's process up to this row, peers included, unless the area measures its own."""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def seconds_once(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - start


def seconds_later(job: Callable[[], Any]) -> float:
    """The best of the calls after the first, repeated for a fifth of a second."""
    seconds_once(job)
    return best_seconds(job)


def best_seconds(job: Callable[[], Any]) -> float:
    """`seconds_later` for a job that compiles and imports nothing: its first call counts too."""
    times = [seconds_once(job)]
    while sum(times) < _SECONDS_OF_REPEATS and len(times) < 200:
        times.append(seconds_once(job))
    return min(times)


def compare(
    feature: str,
    size: str,
    peer: str,
    ours: Callable[[], Any],
    theirs: Callable[[], Any],
    goal: float,
) -> Row:
    """Of later calls of two jobs that must give the same numbers."""
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-6, atol=1e-9, err_msg=feature)
    return Row(feature, size, peer, seconds_later(ours), seconds_later(theirs), goal)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a module-level function where nothing is compiled yet. Both travel as JSON."""
    code = (
        f"import json, sys; from {function.__module__} import {function.__name__} as job; "
        "print(); print(json.dumps(job(*json.loads(sys.argv[1]))))"
    )
    command = [sys.executable, "-c", code, json.dumps(arguments)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])
