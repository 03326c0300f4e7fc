"""What a Model's parameters and observations must satisfy, traced once and judged in NumPy."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayesjax.distributions import ops
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.scalar_sets import is_unbounded, is_whole, show
from bayesjax.models.graph import Node
from bayesjax.models.observations import Masked
from bayesjax.trees import entry_name

_MASK_HINT = "To treat such entries as missing, pass np.ma.masked_invalid(values)."


class Claim(NamedTuple):
    """That `subject` is `wanted`. The last `ndim` axes of its value are judged together."""

    subject: str
    wanted: str
    ndim: int = 0
    hint: str = ""


class Checks:
    """Claims, and for each a result: where it holds, the value, and any bound to quote."""

    def __init__(self) -> None:
        self.claims: list[Claim] = []
        self.results: list[tuple] = []

    def clear(self) -> None:
        self.claims, self.results = [], []

    def add(self, claim: Claim, holds: Any, value: Any, *bound: Any) -> None:
        if ops.in_jax(holds) or not np.all(holds):
            self.claims.append(claim)
            self.results.append((holds, value, *bound))

    def add_parameters(self, node: Node, distribution: Distribution) -> None:
        """The parameters that could not be checked when the distribution was made."""
        if not callable(node.definition):
            return
        family = type(distribution).__name__
        sources = ", ".join(f"data '{name}'" for name in node.inputs)
        hint = f"It is made from {sources}." if sources and not node.parents else ""
        hint = hint or f"Its function reads {', '.join(p.name for p in node.arguments)}."
        for name, (holds, wanted) in distribution.requirements().items():
            value = distribution.parameters.get(name)
            if name in distribution.domains and value is not None:
                subject = f"For '{node.name}', {family}'s {name}"
                self.add(
                    Claim(subject, wanted, distribution.domains[name].ndim, hint), holds, value
                )
        for inner in distribution.parameters.values():
            for part in inner if isinstance(inner, tuple | list) else [inner]:
                if isinstance(part, Distribution):
                    self.add_parameters(node, part)

    def add_support(self, subject: str, distribution: Distribution, given: Any) -> None:
        """Each bound is a claim of its own, since another may depend on a latent variable."""
        support, family = distribution.support, type(distribution).__name__
        is_masked = isinstance(given, Masked)
        value = given.values if is_masked else given

        def add(wanted: str, holds: Any, *bound: Any, ndim: int = 0) -> None:
            holds = holds | ~given.seen_events(ndim) if is_masked else holds
            self.add(
                Claim(subject, f"{wanted}, as it has a {family} distribution", ndim),
                holds,
                value,
                *bound,
            )

        if support.is_traced or np.ndim(support.low) or np.ndim(support.high):
            add("finite", ops.isfinite(value))
            if support.is_discrete:
                add("a whole number", is_whole(value))
            if not is_unbounded(support.low):
                add("at least {}", value >= support.low, support.low)
            if not is_unbounded(support.high):
                add("at most {}", value <= support.high, support.high)
        wanted = "inside the support" if support.is_traced else support.requirement
        add(wanted, support.contains(value * 1.0), ndim=support.event_ndim)

    def add_terms(self, name: str, terms: Any) -> None:
        self.add(Claim(f"The log density of '{name}'", "finite"), jnp.isfinite(terms), terms)


def first_faults(claims: list[Claim], results: list[Any], count: int) -> list[str | None]:
    """For each of a batch, the first claim that fails. Results that are unknown pass."""
    faults: list[str | None] = [None] * count
    for claim, (holds, *values) in zip(claims, results, strict=True):
        if holds is None or any(value is None for value in values) or holds.all():
            continue
        failing = ~holds.reshape(len(holds), -1).all(axis=1)
        for index in np.flatnonzero(np.broadcast_to(failing, count)).tolist():
            if faults[index] is None:
                own = (array[index % len(array)] for array in (holds, *values))
                faults[index] = _describe(claim, *own)
    return faults


def _describe(claim: Claim, holds: np.ndarray, value: np.ndarray, *bound: np.ndarray) -> str:
    index = tuple(np.argwhere(~holds)[0]) if holds.ndim else ()
    found = np.broadcast_to(value, holds.shape + value.shape[value.ndim - claim.ndim :])[index]
    place = f" at index {entry_name('', index)}" if index else ""
    if holds.size > 1:
        place += f" ({holds.size - holds.sum()} of {holds.size} entries fail)"
    is_nan = np.isnan(found).any()
    if is_nan and claim.subject.startswith("data"):
        return f"{claim.subject} is NaN or missing{place}. {_MASK_HINT}"
    wanted = claim.wanted
    for limit in bound:
        wanted = wanted.replace("{}", show(np.broadcast_to(limit, holds.shape)[index]))
    shown = "NaN" if is_nan else show(found)
    return f"{claim.subject} is {shown}{place}; it must be {wanted}. {claim.hint}".strip()
