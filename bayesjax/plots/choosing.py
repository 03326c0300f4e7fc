"""Which scalars and chains a plot shows, when there are too many to show them all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesjax.diagnostics.agreement import rhat
from bayesjax.diagnostics.inputs import MIN_DRAWS, as_named_draws
from bayesjax.diagnostics.labels import count_scalars, scalar_labels
from bayesjax.diagnostics.mixing import MAX_RHAT
from bayesjax.errors import ModelError
from bayesjax.trees import display_name, leaves_by_path, suggest_name

Names = str | Sequence[str] | None
MAX_CHAINS = 8


class Scalars(NamedTuple):
    names: list[str]
    draws: list[np.ndarray]
    """Views of shape (chain, draw)."""
    variables: list[str]
    note: str = ""


def read_scalars(source: Any, names: Names, caller: str, min_draws: int = 1) -> Scalars:
    """Every scalar of a fit or of named draws that `names` covers, by variable or by entry."""
    arrays = as_named_draws(_named_draws(source), f"{caller} takes a fit or named draws", min_draws)
    labels = scalar_labels(arrays)
    owners = [name for name, x in arrays.items() for _ in range(count_scalars(x))]
    views = [x[(..., *index)] for x in arrays.values() for index in np.ndindex(x.shape[2:])]
    places: dict[str, list[int]] = {}
    for place, keys in enumerate(zip(owners, labels, strict=True)):
        for key in set(keys):
            places.setdefault(key, []).append(place)
    asked: Any = [names] if isinstance(names, str) or not np.iterable(names) else names
    wanted: list[Any] = list(dict.fromkeys(owners) if names is None else asked)
    for name in wanted:
        if not isinstance(name, str) or name not in places:
            hint = suggest_name(name, [*arrays, *labels[:1000]])
            raise ModelError(f"{caller}: there is no variable {name!r}. {hint}")
    chosen = list(dict.fromkeys(place for name in wanted for place in places[name]))
    if not chosen:
        raise ModelError(f"{caller} has nothing to show. Name at least one variable.")
    return _subset(Scalars(labels, views, owners), chosen)


def choose_scalars(source: Any, names: Names, caller: str, most: int, min_draws: int) -> Scalars:
    """At most `most`: those that mix worst, then the first entries of each variable."""
    scalars = read_scalars(source, names, caller, min_draws)
    total = len(scalars.names)
    if total <= most:
        return scalars
    depth, seen = [], dict.fromkeys(scalars.variables, 0)
    for variable in scalars.variables:
        depth.append(seen[variable])
        seen[variable] += 1
    badness = np.zeros(total)
    if scalars.draws[0].shape[1] >= MIN_DRAWS:
        badness = np.nan_to_num([rhat(x, "split") for x in scalars.draws])
    worst = np.argsort(-badness, stable=True)[: max(1, most // 2)]
    worst = worst[: max(1, np.count_nonzero(badness[worst] > MAX_RHAT))]
    order = dict.fromkeys([*worst.tolist(), *np.argsort(depth, stable=True).tolist()])
    note = f"{most} of {total:,} scalars, with the worst R-hat. Choose others by name."
    return _subset(scalars, sorted(list(order)[:most]))._replace(note=note)


def choose_chains(draws: np.ndarray) -> np.ndarray:
    """Chains evenly spaced in the order of their means, so that a stray one is among them."""
    if len(draws) <= MAX_CHAINS:
        return np.arange(len(draws))
    return np.argsort(draws.mean(axis=1))[evenly_spaced(len(draws), MAX_CHAINS)]


def chains_note(draws: np.ndarray) -> str:
    if len(draws) <= MAX_CHAINS:
        return ""
    return f"Lines: {MAX_CHAINS} of {len(draws):,} chains, from the lowest mean to the highest."


def evenly_spaced(total: int, most: int) -> np.ndarray:
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)


def divergent_draws(source: Any) -> np.ndarray | None:
    """A (chain, draw) mask, or None if there is no divergence."""
    mask = getattr(source, "stats", {}).get("diverging")
    return mask.astype(bool) if mask is not None and mask.any() else None


def _named_draws(source: Any) -> Any:
    if hasattr(source, "named_draws"):
        return source.named_draws
    if not hasattr(source, "draws"):
        return source
    return {display_name(path): x for path, x in leaves_by_path(source.draws).items()}


def _subset(scalars: Scalars, places: list[int]) -> Scalars:
    return Scalars(
        [scalars.names[place] for place in places],
        [scalars.draws[place] for place in places],
        [scalars.variables[place] for place in places],
    )
