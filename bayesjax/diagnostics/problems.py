"""What the checks behind the verdict report."""

from typing import NamedTuple

SMALLER_STEPS = "Raise target_acceptance (for example to 0.95) for smaller steps"
REPARAMETERISE = "reparameterise the model (non-centre hierarchical terms)"


class Problem(NamedTuple):
    text: str  # what is wrong, where, and what to do
    is_fatal: bool = True


def share_of_draws(count: int, total: int) -> str:
    percent = 100 * count / total
    return f"{count:,} of {total:,} draws ({percent:.{0 if percent >= 10 else 2}f}%)"
