"""A NumPyro model and its arguments as a Joint."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from numpyro import handlers

from bayesjax.adapters import numpyro_sites as read
from bayesjax.adapters.foreign import Evaluation, ForeignJoint, require_matching_shapes, scattered
from bayesjax.adapters.numpyro_sites import Site, Supervisor
from bayesjax.models.data import Data
from bayesjax.models.program import trace_program
from bayesjax.models.recording import map_points
from bayesjax.models.tracing import trace_with_data
from bayesjax.trees import map_leaves


class NumPyroJoint(ForeignJoint):
    """Its data are the model's arguments, by name."""

    def __init__(self, model: Callable, args: tuple, kwargs: dict, dtype: np.dtype) -> None:
        self._model, self._positional = model, _argument_names(model, len(args), kwargs)
        arguments = dict(zip(self._positional, args, strict=True)) | kwargs
        self.numbers = Data(map_leaves(_shield, arguments))
        function = inspect.unwrap(getattr(model, "func", model))
        self.code = getattr(function, "__code__", type(function))
        trace_with_data(trace_program, self._survey, self.numbers, (), dtype, code=self.code)

    def evaluate(self, data: Any, free: dict[str, jax.Array]) -> Evaluation:
        sites = self._run(data, Supervisor({}, free))
        found = Evaluation({n: sites[n]["value"] for n in self.recorded or ()}, [], {}, {}, {}, {})
        for name, site in sites.items():
            if read.is_latent(site):
                found.priors[name] = read.log_prob(site)
                if (jacobian := read.log_jacobian(site, free[name])) is not None:
                    found.jacobians.append(jacobian)
                partner = name.removesuffix("_unobserved") + "_observed"
                if name.endswith("_unobserved") and partner in sites:
                    found.priors[name] += _tether(site, sites[partner], free[name], jacobian)
            elif site["type"] == "sample" and read.is_factor(site):
                found.factors[name] = read.log_prob(site)
            elif site["type"] == "sample":
                found.pointwise[name], found.observations[name] = _observe(site)
        self.has_factors, self._observed_names = bool(found.factors), list(found.pointwise)
        return found

    def find_starts(self, target: Any, chosen: dict[str, np.ndarray]) -> np.ndarray:
        if not chosen:
            return np.zeros((1, target.dimension))
        rows = np.hstack([value.reshape(len(value), -1) for value in chosen.values()])
        ends = np.cumsum([value[0].size for value in chosen.values()])

        def unconstrain(data: Any, row: jax.Array) -> jax.Array:
            parts = zip(chosen.items(), jnp.split(row, ends[:-1]), strict=True)
            natural = {name: part.reshape(value.shape[1:]) for (name, value), part in parts}
            return self._flatten(self._run(data, Supervisor(natural, {})))

        return map_points(target.lift(unconstrain, rows[0]), rows)

    def inspect(self, target: Any) -> None:
        super().inspect(target)
        found = map_points(target.part("observations"), scattered(target, np.ones(2)))
        self.observations = {}
        for name in self._observed_names:
            (value, other), (seen, seen_too) = found[name]
            if value.dtype.kind == "f":
                value = np.where(value == other, value, np.nan)  # as a function of latent values
            is_masked = not seen.all() and np.array_equal(seen, seen_too)
            self.observations[name] = np.ma.array(value, mask=~seen) if is_masked else value

    def _survey(self, data: Any, _: Any) -> tuple:
        sites = self._run(data, Supervisor({}, {}))
        latent = {name: site for name, site in sites.items() if read.is_latent(site)}
        shapes = {}
        for name, site in latent.items():
            shape = jnp.shape(site["value"])
            shapes[name] = shape, tuple(read.bijection(site).inverse_shape(shape))
        self.lay_out(shapes, [name for name, site in sites.items() if _is_recorded(site)])
        self.draw_prior = self._draw if all(map(read.is_drawable, latent.values())) else None
        return ()

    def _draw(self, data: Any, key: jax.Array) -> jax.Array:
        with handlers.seed(rng_seed=key):
            return self._flatten(self._run(data, Supervisor({}, {}, draws=True)))

    def _flatten(self, sites: dict[str, Site]) -> jax.Array:
        latent = (sites[parameter.name] for parameter in self.layout.parameters)
        return jnp.concatenate([jnp.ravel(read.bijection(s).inv(s["value"])) for s in latent])

    def _run(self, data: Any, supervisor: Supervisor) -> dict[str, Site]:
        keywords = map_leaves(_unshield, data)
        positional = [keywords.pop(name) for name in self._positional]
        return supervisor.run(lambda: self._model(*positional, **keywords))


class _Frame:
    """A data frame that reaches the model as one, since the model may use any of its methods."""

    def __init__(self, frame: Any) -> None:
        self.frame = copy.deepcopy(frame)


def _shield(_: Any, leaf: Any) -> Any:
    return _Frame(leaf) if hasattr(leaf, "columns") else leaf


def _unshield(_: Any, leaf: Any) -> Any:
    return copy.deepcopy(leaf.frame) if isinstance(leaf, _Frame) else leaf


def _argument_names(model: Callable, count: int, keywords: dict) -> list[str]:
    parameters = inspect.signature(model).parameters.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [
        names[i] if i < len(names) and names[i] not in keywords else f"args[{i}]"
        for i in range(count)
    ]


def _is_recorded(site: Site) -> bool:
    is_array = isinstance(site["value"], jax.Array | np.ndarray | np.number | int | float)
    return site["type"] == "deterministic" and is_array


def _observe(site: Site) -> tuple[Any, tuple]:
    """The terms of an observed site, and its values and mask in the shape of those."""
    value, events = jnp.asarray(site["value"]), site["fn"].event_shape
    terms = jnp.asarray(read.within_support(site, read.log_prob(site)))
    given = value.shape[: max(value.ndim - len(events), 0)]
    require_matching_shapes(site["name"], given, terms.shape)
    seen = jnp.asarray(read.counted(site["fn"]))[(..., *[None] * len(events))]
    return terms, tuple(jnp.broadcast_to(x, terms.shape + events) for x in (value, seen))


def _tether(site: Site, partner: Site, free: jax.Array, jacobian: Any) -> jax.Array:
    """A standard normal for the coordinates that `obs_mask` creates and never reads.

    They would otherwise be flat, and no chain would settle.
    """
    rank = jnp.ndim(site["value"]) - site["fn"].event_dim

    def by_entry(terms: Any) -> jax.Array:
        return jnp.sum(terms, axis=tuple(range(rank, jnp.ndim(terms))))

    terms = by_entry(norm.logpdf(free)) - (0 if jacobian is None else by_entry(jacobian))
    return jnp.where(read.counted(partner["fn"]), terms, 0)
