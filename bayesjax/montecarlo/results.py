"""What every result offers: a verdict, and a warning when it cannot be trusted."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

from bayesjax.arrays import is_traced
from bayesjax.diagnostics.problems import Problem
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ConvergenceWarning


class Judged:
    """The verdict is worked out on first use, so a result that left a `jit` has one too."""

    def _problems(self) -> Iterator[Problem]:
        raise NotImplementedError

    @cached_property
    def verdict(self) -> Verdict:
        """`converged` and `problems` together, printable."""
        found = sorted(self._problems(), key=lambda problem: not problem.is_fatal)
        converged = not any(problem.is_fatal for problem in found)
        return Verdict(converged, tuple(dict.fromkeys(problem.text for problem in found)))

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    @property
    def problems(self) -> tuple[str, ...]:
        """What is wrong and what to do, worst first."""
        return self.verdict.problems


T = TypeVar("T", bound=Judged)


def announced(result: T) -> T:
    """`result`, after a warning to the caller's caller if it cannot be trusted."""
    if not is_traced(result) and not result.converged:
        warnings.warn(str(result.verdict), ConvergenceWarning, stacklevel=3)
    return result
