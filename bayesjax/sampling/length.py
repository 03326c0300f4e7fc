"""How long a run goes on: a set number of draws, or until the ESS is reached."""

import math
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from bayesjax.arguments import in_range, whole_number
from bayesjax.diagnostics.mixing import MAX_RHAT
from bayesjax.diagnostics.ranked import least_mixed
from bayesjax.errors import ModelError
from bayesjax.sampling.hosts import from_each
from bayesjax.sampling.sampler import Arrays

_DEFAULT_CAP = 50
_LEAST_TO_JUDGE = 20
_MARGIN, _MIN_GROWTH, _MAX_GROWTH = 1.1, 1.25, 4.0
_BYTES_OF_STATS = 40


class Length(NamedTuple):
    num_draws: int
    until_ess: float | None
    max_draws: int

    @classmethod
    def checked(cls, num_draws: int, until_ess: float | None, max_draws: int | None) -> "Length":
        num_draws = whole_number("num_draws", num_draws, 1)
        if until_ess is None:
            if max_draws is not None:
                raise ModelError("max_draws caps until_ess, which is not given. Use num_draws.")
            return cls(num_draws, None, num_draws)
        ess = in_range("until_ess", until_ess, 1, 1e12, "a number of at least 1, such as 1000")
        first = max(num_draws, _LEAST_TO_JUDGE)
        if max_draws is None:
            return cls(first, ess, _DEFAULT_CAP * max(first, 1000))
        cap = whole_number("max_draws", max_draws, _LEAST_TO_JUDGE)
        return cls(min(first, cap), ess, cap)

    def within(self, num_chains: int, bytes_per_draw: int, folder: Path | None) -> "Length":
        """Refuses draws that cannot fit, and lowers the cap to those that can."""
        if not bytes_per_draw:
            return self
        each = num_chains * (bytes_per_draw + _BYTES_OF_STATS)
        place, room = _room(folder)
        room = float(from_each(np.float32(room)).min())  # hosts must stop at the same draw
        if self.num_draws * each > room:
            ways = "thin, keep only some variables" + " or stream to a checkpoint" * (not folder)
            raise ModelError(
                f"{num_chains:,} chains of {self.num_draws:,} draws need "
                f"{self.num_draws * each / 1e9:,.1f} GB, and {place} has {room / 1e9:,.1f} GB. "
                f"Lower num_draws or num_chains, {ways}."
            )
        return self._replace(
            max_draws=max(self.num_draws, int(min(self.max_draws, room / each / 2)))
        )

    def after(self, draws: Arrays, fixed: Arrays, mesh: Mesh | None) -> tuple[int, str | None]:
        """How many draws the run should have, and what is amiss if the cap stops it."""
        assert self.until_ess is not None
        count = next(iter(draws.values())).shape[1]
        # Derived quantities need not vary, but if nothing else is kept, they are the goal.
        is_all_masked = all(np.all(fixed.get(name, False)) for name in draws)
        ess, rhat = least_mixed(draws, {} if is_all_masked else fixed, mesh)
        if ess >= self.until_ess and rhat < MAX_RHAT:
            return count, None
        if count >= self.max_draws:
            return count, (
                f"The cap of {self.max_draws:,} draws a chain was hit with an ESS of {ess:,.0f} "
                f"and an R-hat of {rhat:.3f}, short of until_ess={self.until_ess:g} and "
                f"{MAX_RHAT}. Raise max_draws, unless another problem explains it."
            )
        # Both the ESS and the inverse of R-hat's excess grow in step with the draws.
        shortfall = np.fmax(self.until_ess / max(ess, 1), (rhat - 1) / (MAX_RHAT - 1))
        growth = min(max(_MARGIN * shortfall, _MIN_GROWTH), _MAX_GROWTH)
        return min(math.ceil(growth * count), self.max_draws), None


def _room(folder: Path | None) -> tuple[str, float]:
    if folder is not None:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        return "the checkpoint's disk", shutil.disk_usage(existing).total
    if not hasattr(os, "sysconf"):
        return "", math.inf
    return "this machine", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
