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
    """A result that knows whether it can be trusted."""

    verdict: Verdict

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    @property
    def problems(self) -> tuple[str, ...]:
        """What is wrong and what to do, worst first. A converged result may list blemishes."""
        return self.verdict.problems


class JudgedLazily(Judged):
    """The verdict is worked out on first use, so a result that left a `jit` has one too."""

    def _problems(self) -> Iterator[Problem]:
        raise NotImplementedError

    @cached_property
    def verdict(self) -> Verdict:  # type: ignore[override]
        """`converged` and `problems` together, printable."""
        return Verdict.of(dict.fromkeys(self._problems()))


T = TypeVar("T", bound=Judged)


def warn_if_untrusted(result: T) -> T:
    """Returns `result`. Call it from the public function, so the warning points at its caller."""
    if not is_traced(result) and not result.converged:
        warnings.warn(str(result.verdict), ConvergenceWarning, stacklevel=3)
    return result
