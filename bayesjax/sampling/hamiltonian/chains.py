"""The chains of one run, wherever they are computed."""

from typing import Any

import jax
import numpy as np

from bayesjax.adaptation.step_size import Reflex
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.sampling.hamiltonian.on_devices import OnDevices
from bayesjax.sampling.hamiltonian.on_threads import OnThreads
from bayesjax.sampling.hamiltonian.rows import SCALARS, Row
from bayesjax.sampling.storage.journal import Journal


def with_float_width(kernel: Hamiltonian, dtype: np.dtype) -> Hamiltonian:
    """`kernel` with its tuning values as NumPy arrays, the floats among them in `dtype`."""

    def typed(leaf: Any) -> np.ndarray:
        leaf = np.asarray(leaf)
        return leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf

    tuning = jax.tree.map(typed, kernel.replace(logdensity=None))
    return tuning.replace(logdensity=kernel.logdensity)


class Chains:
    """Chains that advance together."""

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: np.dtype,
        place: OnThreads | OnDevices,
        journal: Journal,
    ) -> None:
        (self.count, self.dimension), self.dtype = shape, dtype
        self.num_transitions = 0
        self.num_gradients = 0
        self.rows = np.zeros((self.count, 2 * self.dimension + len(SCALARS)), dtype)
        self.side_by_side = isinstance(place, OnDevices)
        self._place, self._journal = place, journal

    @property
    def current(self) -> Row:
        """Views of each chain's latest row."""
        return Row.of(self.rows)

    def copy(self, sources: np.ndarray, destinations: np.ndarray) -> None:
        self.rows[destinations] = self.rows[sources]

    def place(self, kernel: Hamiltonian, positions: np.ndarray) -> Row:
        """Moves the chains to `positions`. Where the density is invalid, the log density is -inf.

        A step of size zero away from an impossible state evaluates the density with the program
        that samples it, and so spares a second compile.
        """
        self.rows[:] = 0
        self.current.position[:] = positions
        impossible = -np.finfo(self.dtype).max / 2
        self.current.column("log_density")[:] = impossible
        self.advance(kernel, self.empty(1, self.dtype), step_size=0.0)
        log_density = self.current.column("log_density")
        log_density[log_density == impossible] = -np.inf
        return self.current

    def empty(self, length: int, dtype: Any, parts: int = 0) -> Row:
        """Room for `length` scalars of every chain. One part adds positions, and two gradients."""
        widths = (self.dimension * (parts > 0), self.dimension * (parts > 1), len(SCALARS))
        return Row(*(np.empty((self.count, length, width), dtype) for width in widths))

    def advance(
        self,
        kernel: Hamiltonian,
        into: Row,
        reflex: Reflex | None = None,
        step_size: Any = None,
    ) -> None:
        """Fills `into` with transitions. If it is interrupted, the chains stay where they were.

        `step_size` and the leaves of the kernel's metric may have a leading chain axis.
        """

        def compute() -> dict[str, np.ndarray]:
            latest = self.rows.copy()
            Row.of(latest).column("next_step_size")[:] = (
                kernel.step_size if step_size is None else step_size
            )
            typed = with_float_width(kernel.replace(step_size=None), self.dtype)
            response = reflex or Reflex.frozen()
            gradients = self._place.fill(typed, response, latest, self.num_transitions, into)
            return {"latest": latest, "gradients": np.array(gradients), **into._asdict()}

        result = self._journal.recall(compute)
        for name, part in into._asdict().items():
            if result[name] is not part:
                part[...] = result[name]
        self.rows = result["latest"]
        self.num_transitions += into.scalars.shape[1]
        self.num_gradients += int(result["gradients"])
