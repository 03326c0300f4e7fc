"""From what a user writes to a log density on one unconstrained vector."""
