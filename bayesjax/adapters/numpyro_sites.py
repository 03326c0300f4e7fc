"""Running a NumPyro model with given values, and reading the sites that it leaves."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions, handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from bayesjax.adapters.foreign import discrete_latent
from bayesjax.errors import ModelError

Site = dict[str, Any]

_WRAPPERS = (
    distributions.ExpandedDistribution,
    distributions.Independent,
    distributions.MaskedDistribution,
)


class Supervisor(numpyro.primitives.Messenger):
    """Refuses what has no fixed posterior, and gives latent sites their values.

    A site takes its value from `natural` or `free`. Failing those it is drawn, if `draws`, or else
    lies at the unconstrained origin.
    """

    def __init__(self, natural: dict[str, Any], free: dict[str, Any], draws: bool = False) -> None:
        super().__init__()
        self._natural, self._free, self._draws = natural, free, draws
        self._is_reversed = False

    def process_message(self, msg: Site) -> None:
        kind = msg["type"]
        if kind == "plate" and msg["args"][1] not in (None, msg["args"][0]):
            raise ModelError(
                f"The plate '{msg['name']}' subsamples {msg['args'][1]} of {msg['args'][0]} "
                "entries, which makes the density random. Remove `subsample_size`."
            )
        if kind == "mutable":
            raise ModelError(f"'{msg['name']}' is a numpyro.mutable, whose state no draw can hold.")
        if kind == "prng_key":
            raise ModelError(
                "The model calls numpyro.prng_key, as a neural network module or a numpyro.param "
                "with a random initial value does. Use numpyro.sample, or a fixed value."
            )
        if kind == "control_flow":
            self._is_reversed = msg["fn"].__name__ == "scan_wrapper" and msg["args"][4]

    def value_of(self, site: Site) -> Any:
        if not is_latent(site):
            return None
        name, transform = site["name"], bijection(site)
        if name in self._natural:
            return self._at_step(site, self._natural[name])
        if name in self._free:
            return transform(self._at_step(site, self._free[name]))
        shape = site["kwargs"]["sample_shape"] + site["fn"].shape()
        return None if self._draws else transform(jnp.zeros(transform.inverse_shape(shape)))

    def run(self, model: Callable[[], Any]) -> dict[str, Site]:
        """The sites of `model()`."""
        with handlers.trace() as sites, handlers.substitute(substitute_fn=self.value_of), self:
            model()
        return sites

    def _at_step(self, site: Site, values: Any) -> Any:
        step = site["infer"].get("_scan_current_index")
        if step is None:
            return values
        return values[len(values) - 1 - step if self._is_reversed else step]


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_factor(site: Site) -> bool:
    """Whether an observed site is a free term, as those of `factor` and of reparametrisers are."""
    is_term = isinstance(innermost(site["fn"]), distributions.Unit | distributions.Delta)
    return is_term or site["infer"].get("is_auxiliary", False)


def bijection(site: Site) -> Any:
    """The map from unconstrained values onto the support of a latent site."""
    name, support = site["name"], site["fn"].support
    family = type(innermost(site["fn"])).__name__
    if support.is_discrete:
        raise discrete_latent(name, family, "MixtureSameFamily or numpyro.factor")
    if family == "Delta":
        raise ModelError(f"'{name}' has a Delta distribution. Make it a numpyro.deterministic.")
    try:
        return biject_to(support)
    except NotImplementedError:
        raise ModelError(
            f"NumPyro has no bijection onto the support of '{name}' ({family}, {support}). Give "
            "it a reparametriser from numpyro.infer.reparam."
        ) from None


def log_jacobian(site: Site, free: Any) -> Any:
    """One term for each entry of the batch, or None on the real line."""
    support = site["fn"].support
    if getattr(support, "base_constraint", support) is constraints.real:
        return None
    return bijection(site).log_abs_det_jacobian(free, site["value"])


def log_prob(site: Site) -> Any:
    """The terms of a site as NumPyro's samplers count them, with any mask and scale."""
    extra = [site["intermediates"]] if site["intermediates"] else []
    terms = site["fn"].log_prob(site["value"], *extra)
    return terms if site["scale"] is None else site["scale"] * terms


def within_support(site: Site, terms: Any) -> Any:
    """`terms`, with -inf for observations outside the support.

    NumPyro sees to that itself, except inside a `scan` or with validation off. A distribution made
    with `validate_args=False` is let be.
    """
    distribution, inner = site["fn"], innermost(site["fn"])
    is_settled = inner._validate_args or vars(inner).get("_validate_args") is False
    if is_settled or inner.support is None or constraints.is_dependent(inner.support):
        return terms
    holds = jnp.asarray(inner.support(site["value"]))
    for layer in layers(distribution):
        if isinstance(layer, distributions.MaskedDistribution):
            grouped = layer.event_dim - inner.event_dim
            holds = holds | ~jnp.asarray(layer._mask)[(..., *[None] * grouped)]
    grouped = min(distribution.event_dim - inner.event_dim, holds.ndim)
    return jnp.where(holds.all(axis=tuple(range(-grouped, 0))), terms, -jnp.inf)


def layers(distribution: Any) -> list[Any]:
    """A distribution, and those inside it that it only expands, masks or groups."""
    inner = layers(distribution.base_dist) if isinstance(distribution, _WRAPPERS) else []
    return [distribution, *inner]


def innermost(distribution: Any) -> Any:
    return layers(distribution)[-1]


def counted(distribution: Any) -> Any:
    """Which entries of the batch no mask leaves out: an array, or a bool for all."""
    result: Any = True
    for layer in layers(distribution):
        if isinstance(layer, distributions.MaskedDistribution):
            mask, grouped = layer._mask, distribution.event_dim - layer.event_dim
            if grouped and np.ndim(mask):
                mask = mask.any(axis=tuple(range(-grouped, 0)))
            result = result & mask
    return result


def is_drawable(site: Site) -> bool:
    """Whether draws of a latent site follow the density that it adds."""
    is_improper = isinstance(innermost(site["fn"]), distributions.ImproperUniform)
    is_masked = any(getattr(layer, "_mask", True) is not True for layer in layers(site["fn"]))
    return not (is_improper or is_masked or site["scale"] is not None)
