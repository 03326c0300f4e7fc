"""What `sample` asks of a family of samplers. It does the keeping, saving and judging itself."""

import abc
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from bayesjax.models.target import Target
from bayesjax.sampling.progress import Progress
from bayesjax.sampling.storage.journal import Journal

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Settings:
    """The checked arguments that decide the draws, as JSON can hold them."""

    method: str
    num_chains: int
    num_warmup: int | None
    seed: list[int]
    exact_starts: bool
    """`target.points` holds one start for each chain, and not one point to scatter around."""
    metric: str
    target_acceptance: float
    thin: int
    num_devices: int
    """How many devices share the chains, side by side. Zero means the host's threads."""


class Report(NamedTuple):
    """What a fit says of how it was made."""

    description: str
    """Such as "HMC, 4-step paths"."""
    updates: dict[str, str]
    """What ran on each variable."""
    num_warmup: int
    num_gradients: int
    notes: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    """Reasons not to trust the draws."""
    num_superchains: int | None = None
    """Set only where nested R-hat is valid."""

    def with_problems(self, faults: Iterable[str], notes: Iterable[str]) -> "Report":
        return self._replace(
            faults=tuple(dict.fromkeys([*self.faults, *faults])),
            notes=tuple(dict.fromkeys([*self.notes, *notes])),
        )


class Trial(Protocol):
    """The draws of a run, as a sampler sees them while it tries out its tuning."""

    @property
    def num_transitions(self) -> int:
        """How many the caller asked for, in each chain."""

    def advance_to(self, transitions: int) -> None:
        """Calls `Sampler.advance` until so many are made, or all that were asked for."""

    def discard(self) -> None: ...


class Sampler(abc.ABC):
    """Chains on a target's flat vector.

    The methods are called inside `with sampler:` and `computing_in(target.dtype)`: first `warm_up`
    and `try_out`, or else `restore`, and then `advance` any number of times. Building a sampler
    and restoring it compile nothing.
    """

    def __init__(
        self, target: Target, settings: Settings, progress: Progress, journal: Journal
    ) -> None:
        self.target, self.settings = target, settings
        self.progress, self.journal = progress, journal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027
        """Lets go of threads."""

    @abc.abstractmethod
    def warm_up(self, num_transitions: int) -> None:
        """Starts the chains, and freezes a kernel that each is to run so many times.

        Costly calls go through `journal.recall`.
        """

    def try_out(self, draws: Trial) -> None:  # noqa: B027
        """A chance to look at the first draws, and to retune and discard them."""

    @abc.abstractmethod
    def advance(self, positions: np.ndarray) -> Arrays:
        """Fills `positions`, (chain, length, dimension), and returns (chain, length) statistics.

        They include `log_density`. How a run is cut into calls must change no draw, and a
        KeyboardInterrupt must leave the chains where they were.
        """

    @abc.abstractmethod
    def snapshot(self) -> Arrays:
        """Copies of all that `restore` needs to go on bit for bit: tuning, states and counts."""

    @abc.abstractmethod
    def restore(self, snapshot: Arrays) -> None: ...

    @abc.abstractmethod
    def report(self) -> Report: ...

    @abc.abstractmethod
    def parts(self) -> tuple[Any, Any]:
        """The frozen kernel and the chains' last states, as `bj.run` takes them."""
