"""From what a user writes to a log density on one unconstrained vector."""

from bayesjax.models.model import Factor, Model

__all__ = ["Factor", "Model"]
