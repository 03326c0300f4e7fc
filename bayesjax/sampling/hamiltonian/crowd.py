"""Warm-up from more exact starts than the host can hold windows for.

The chains are dealt into groups of bounded size, which take turns in one set of lanes. The first
group tunes the kernel. Each other climbs from its own starts, and then runs under that kernel.
"""

import math

import numpy as np

from bayesjax.adaptation import approach
from bayesjax.adaptation.forms import Form
from bayesjax.adaptation.step_size import Reflex
from bayesjax.arrays import even_length
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.models.target import Target
from bayesjax.sampling import starts
from bayesjax.sampling.hamiltonian.approaching import find_typical_set
from bayesjax.sampling.hamiltonian.chains import Chains
from bayesjax.sampling.hamiltonian.scout import Scout

_ENTRIES_PER_GROUP, _LEAST_GROUP = 2**23, 128


def group_size(num_chains: int, dimension: int, form: Form) -> int:
    """While it climbs, each chain has its recent positions and gradients, and its own metric."""
    entries = dimension * (2 * approach.memory(dimension) + form.capacity)
    return even_length(num_chains, max(_ENTRIES_PER_GROUP // entries, _LEAST_GROUP))


class Crowd:
    """Checks every start, and leaves `chains` on those of the first group."""

    def __init__(self, chains: Chains, target: Target, form: Form) -> None:
        count = len(target.points)
        num_groups = math.ceil(count / chains.count)
        # Shuffled, since starts may come in any pattern. Spare places repeat the first chains.
        order = np.random.default_rng(0).permutation(count) if num_groups > 1 else np.arange(count)
        self._groups = np.resize(order, (num_groups, chains.count))
        self._starts = np.empty((count, chains.rows.shape[1]), chains.dtype)
        for members in self._groups[::-1]:
            starts.place_exactly(chains, target, form, members)
            self._starts[members] = chains.rows

    def warm_rows(self, scout: Scout, kernel: Hamiltonian) -> np.ndarray:
        """Every chain's row after warm-up, once `scout` has tuned `kernel` on the first group."""
        chains, rows = scout.chains, np.empty_like(self._starts)
        rows[self._groups[0]] = chains.rows
        length, warp = scout.transitions_used, scout.warp
        for members in self._groups[1:]:
            chains.rows, scout.warp = self._starts[members], ()
            scout.begin_again(length)
            find_typical_set(scout)
            scout.rewarp(warp)
            _settle_under(kernel, scout)
            rows[members] = chains.rows
        return rows


def _settle_under(kernel: Hamiltonian, scout: Scout) -> None:
    """Strays are restarted after the first window, which leaves them time to part again."""
    chains, reflex = scout.chains, Reflex.guarding(kernel.step_size)
    longest = approach.memory(chains.dimension)
    if (first := min(longest, int(scout.transitions_left) // 2)) >= approach.WINDOW:
        window = scout.window(kernel, first, reflex)
        scout.restart_stragglers(window, np.asarray(kernel.metric.scale))
    while left := int(scout.transitions_left):
        chains.advance(kernel, chains.empty(min(left, longest), chains.dtype), reflex)
