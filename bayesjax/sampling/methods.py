"""The names that `method=` takes, and the sampler behind each."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bayesjax.errors import ModelError
from bayesjax.models.target import Target
from bayesjax.sampling.hamiltonian.gradient_sampler import GradientSampler
from bayesjax.sampling.progress import Progress
from bayesjax.sampling.sampler import Sampler, Settings
from bayesjax.sampling.storage.journal import Journal
from bayesjax.sampling.sweeps.families import MetropolisSampler, TemperingSampler
from bayesjax.sampling.sweeps.gibbs_sampler import GibbsSampler


class Method(NamedTuple):
    build: Callable[[Target, Settings, Progress, Journal], Sampler]
    needs_gradient: bool = True


def _by_kind(target: Target, *others: Any) -> Sampler:
    return (GibbsSampler if target.discrete.any() else GradientSampler)(target, *others)


def _by_gradient(target: Target, settings: Settings, *others: Any) -> Sampler:
    if names := target.joint.discrete:
        raise ModelError(
            f"{', '.join(map(repr, names))} {'is' if len(names) == 1 else 'are'} discrete, and "
            f"method={settings.method!r} needs continuous variables. Use method='auto', or sum "
            "discrete variables out, as dist.Mixture does."
        )
    return GradientSampler(target, settings, *others)


METHODS = {
    "auto": Method(_by_kind),
    "hmc": Method(_by_gradient),
    "nuts": Method(_by_gradient),
    "gibbs": Method(GibbsSampler, needs_gradient=False),
    "metropolis": Method(MetropolisSampler, needs_gradient=False),
    "tempering": Method(TemperingSampler, needs_gradient=False),
}


def find_method(name: str) -> Method:
    if not (isinstance(name, str) and name in METHODS):
        raise ModelError(f"method is {name!r}; choose one of {', '.join(map(repr, METHODS))}.")
    return METHODS[name]
