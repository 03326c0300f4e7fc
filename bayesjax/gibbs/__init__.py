"""Automatic Gibbs sampling: the updates of a Model, found from its traced program."""

from bayesjax.gibbs.planning import Sweep, plan_sweep

__all__ = ["Sweep", "plan_sweep"]
