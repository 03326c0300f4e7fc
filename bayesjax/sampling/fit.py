"""The result of `sample`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from bayesjax.diagnostics.summary import Summary, summarize
from bayesjax.diagnostics.verdict import Verdict, judge
from bayesjax.kernels.base import State
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.hmc import HMC
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target

_DRAWS_FOR_PRECISION = 50


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Posterior draws, how they were made, and whether to trust them.

    Attributes:
        stats: A (chain, draw) array for `log_density` and for each field of `bj.kernels.Info`.
        num_gradients: Every gradient computed, with warm-up and discarded draws.
        num_warmup: The transitions of each chain before its first kept draw.
        unconstrained: The draws as the kernel sees them, (chain, draw, dimension).
    """

    stats: dict[str, np.ndarray]
    num_gradients: int
    num_warmup: int
    unconstrained: np.ndarray
    _kernel: Hamiltonian
    _states: State
    _target: Target
    _notes: tuple[str, ...]

    @property
    def target(self) -> Target:
        return self._target

    @cached_property
    def draws(self) -> Any:
        """The parameters' pytree, with NumPy leaves (chain, draw, ...) on the natural scale."""
        return self.constrain(self.unconstrained)

    @cached_property
    def kernel(self) -> Hamiltonian:
        """The frozen kernel, on the flat unconstrained vector."""
        plain = jax.tree.map(
            lambda x: x if x.ndim else x.item(), self._kernel.replace(logdensity=None, metric=None)
        )
        return plain.replace(
            logdensity=self._kernel.logdensity, metric=self._on_device(self._kernel.metric)
        )

    @cached_property
    def states(self) -> State:
        """The chains' last states. `bj.run(fit.kernel, fit.states, key, n)` continues them."""
        return self._on_device(self._states)

    def _on_device(self, tree: Any) -> Any:
        # JAX arrays keep their width, where a float32 trace would round NumPy ones for good.
        with computing_in(self._target.dtype):
            return jax.device_put(tree)

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    @property
    def problems(self) -> tuple[str, ...]:
        """What is wrong and what to do, worst first. A converged fit may list small blemishes."""
        return self.verdict.problems

    @cached_property
    def verdict(self) -> Verdict:
        """`converged` and `problems` together, printable. Worked out on first use."""
        target = self._target
        mixing = judge(target.named(self.draws), self.stats, target.fixed)
        faults = (*target.warnings, *self._precision_problems())
        problems = (*faults, *mixing.problems, *target.notes, *self._notes)
        return Verdict(mixing.converged and not faults, problems)

    def constrain(self, positions: ArrayLike) -> Any:
        """The parameters' pytree from the kernel's positions, (..., dimension)."""
        return self._target.constrain(positions)

    def summary(self, probs: Sequence[float] | None = None) -> Summary:
        """Mean, spread, the quantiles at `probs` and the diagnostics of every scalar."""
        options = {} if probs is None else {"probs": probs}
        return summarize(self._target.named(self.draws), **options)

    def _precision_problems(self) -> list[str]:
        every = max(1, self.unconstrained.shape[1] // _DRAWS_FOR_PRECISION)
        some = self.unconstrained[:, ::every].astype(np.float64)
        with np.errstate(all="ignore"):
            centre, scale = some.mean(axis=(0, 1)), some.std(axis=(0, 1))
        height = float(np.median(self.stats["log_density"]))
        return self._target.precision_problems(centre, scale, height)

    def __repr__(self) -> str:
        chains, draws, dimension = self.unconstrained.shape
        kernel = self._kernel
        method = f"HMC, {kernel.num_steps:.0f}-step paths" if isinstance(kernel, HMC) else "NUTS"
        return (
            f"Fit: {chains} chains of {draws:,} draws in {dimension:,} dimensions "
            f"({method}; {self.num_gradients:,} gradients)\n{self.verdict}"
        )
