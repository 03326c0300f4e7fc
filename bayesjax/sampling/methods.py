"""The names that `method=` takes, and the sampler behind each."""

from collections.abc import Callable
from typing import NamedTuple

from bayesjax.errors import ModelError
from bayesjax.models.target import Target
from bayesjax.sampling.gradient_sampler import GradientSampler
from bayesjax.sampling.journal import Journal
from bayesjax.sampling.progress import Progress
from bayesjax.sampling.sampler import Sampler, Settings
from bayesjax.sampling.sweep_methods import MetropolisSampler, TemperingSampler


class Method(NamedTuple):
    build: Callable[[Target, Settings, Progress, Journal], Sampler]
    needs_gradient: bool = True


METHODS = {
    "auto": Method(GradientSampler),
    "hmc": Method(GradientSampler),
    "nuts": Method(GradientSampler),
    "metropolis": Method(MetropolisSampler, needs_gradient=False),
    "tempering": Method(TemperingSampler, needs_gradient=False),
}


def find_method(name: str) -> Method:
    if not (isinstance(name, str) and name in METHODS):
        raise ModelError(f"method is {name!r}; choose one of {', '.join(map(repr, METHODS))}.")
    return METHODS[name]
