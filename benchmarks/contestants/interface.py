"""What a contestant is told, and what it hands back."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Setup:
    """What stays fixed in one process.

    A peer's one program has room for `max_draws`. `vectorised` puts it under vmap, not pmap.
    Without `exact_starts`, bayesjax gets the centre of the starts as `init`. `on_device` makes it
    take its accelerator path on a CPU too. `precompiled` compiles before any run.
    """

    max_draws: int
    num_chains: int = 4
    dtype: str = "float64"
    vectorised: bool = False
    exact_starts: bool = True
    on_device: bool = False
    precompiled: bool = False


@dataclass(frozen=True)
class Outcome:
    """Unconstrained draws `(chain, draw, dimension)` and the gradients spent, warm-up included.

    The other fields are filled in by the contestants that know them.
    """

    draws: np.ndarray
    gradients: int
    warmup_gradients: int | None = None
    compile_seconds: float | None = None
    verdict: bool | None = None


class Sampler(Protocol):
    def sample(self, starts: np.ndarray, seed: int, num_draws: int, check: bool) -> Outcome:
        """Warm up and draw. `check` asks for the library's own verdict, if it has one."""
