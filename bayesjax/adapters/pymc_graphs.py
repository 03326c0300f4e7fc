"""The PyTensor graphs of a PyMC model, with its data as inputs."""

from dataclasses import dataclass
from typing import Any

import pymc
import pytensor
from pymc.initial_point import make_initial_point_expression, make_initial_point_fn
from pymc.pytensorf import rewrite_pregrad
from pymc.util import UNSET
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant

from bayesjax.adapters.foreign import discrete_latent
from bayesjax.errors import ModelError

# Integer constants up to this size may be shapes or axes, which PyTensor's rewrites need to see.
_MOST_AXES = 4


@dataclass(frozen=True)
class Graphs:
    """Functions of the unconstrained values. Each dict goes by the name of the variable."""

    free: dict[str, Any]  # the inputs
    values: dict[str, Any]
    jacobians: dict[str, Any]
    priors: dict[str, Any]
    pointwise: dict[str, Any]
    factors: dict[str, Any]
    data: dict[Any, Any]  # each further input, and the constant or shared variable that fills it


class GraphReader:
    """Reads a model's graphs once, and again only if it gains or loses a variable."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._cached: tuple[list, Graphs] | None = None

    def graphs(self) -> Graphs:
        model = self.model
        members = [*model.basic_RVs, *model.deterministics, *model.potentials]
        state = [*members, *model.rvs_to_values.values()]
        if self._cached is None or list(map(id, state)) != list(map(id, self._cached[0])):
            _require_supported(model)
            # Folding constants would otherwise call the C compiler.
            with pytensor.config.change_flags(cxx=""):
                self._cached = state, _read_graphs(model)
        return self._cached[1]

    def start(self, names: Any = ()) -> tuple[dict[str, Any], list[Any]]:
        """Inputs for the natural values of `names`, and PyMC's unconstrained start given those."""
        model = self.model
        chosen = [rv for rv in model.free_RVs if rv.name in names]
        inputs = {rv: TensorType(rv.dtype, rv.type.shape)() for rv in chosen}
        with pytensor.config.change_flags(cxx=""):
            outputs = make_initial_point_expression(
                free_rvs=model.free_RVs,
                rvs_to_transforms=model.rvs_to_transforms,
                initval_strategies=model.rvs_to_initial_values | inputs,
                return_transformed=True,
            )
        return {rv.name: variable for rv, variable in inputs.items()}, outputs

    def compiled_start(self, values: dict[str, Any]) -> list[Any]:
        """The same start by PyMC's own, slower, means."""
        overrides = {self.model[name]: value for name, value in values.items()}
        try:
            with pytensor.config.change_flags(cxx=""):
                return list(
                    make_initial_point_fn(model=self.model, overrides=overrides)(0).values()
                )
        except (IndexError, NotImplementedError, TypeError, ValueError) as error:
            raise ModelError(f"PyMC cannot find the model's initial point: {error}") from error

    def prior_draws(self) -> list[Any] | None:
        """The unconstrained values as random variables, unless those miss the prior's density."""
        draws = []
        for rv in self.model.free_RVs:
            transform = self.model.rvs_to_transforms[rv]
            if _kind(rv) == "PartialObservedRV" or not _keeps_support(rv, transform):
                return None
            draws.append(rv if transform is None else transform.forward(rv, *rv.owner.inputs))
        return draws


def _kind(variable: Any) -> str:
    return type(variable.owner.op).__name__ if variable.owner else ""


def _keeps_support(rv: Any, transform: Any) -> bool:
    """False for a transform such as `ordered`, which the density follows and draws do not."""

    def describe(one: Any) -> tuple:
        return type(one), getattr(getattr(one, "args_fn", None), "__code__", None)

    return transform is None or describe(transform) == describe(_default_transform(rv))


def _default_transform(rv: Any) -> Any:
    """A model keeps no record of it, so the variable is shown to an empty one."""
    empty = pymc.Model(model=None)
    empty.create_value_var(rv, default_transform=UNSET, transform=UNSET)
    return empty.rvs_to_transforms[rv]


def _require_supported(model: Any) -> None:
    for rv in model.free_RVs:
        if not rv.dtype.startswith("float"):
            raise discrete_latent(rv.name, _kind(rv).removesuffix("RV"), "pm.Mixture")
    for rv in model.basic_RVs:
        inputs = ancestors([rv, model.rvs_to_values[rv]])
        if any("Minibatch" in _kind(variable) for variable in inputs):
            raise ModelError(
                f"'{rv.name}' subsamples with pm.Minibatch or `total_size`, which makes the "
                "density random. Observe all the data."
            )
        if "Simulator" in _kind(rv):
            raise ModelError(f"'{rv.name}' is a pm.Simulator, which has no fixed density.")


def _read_graphs(model: Any) -> Graphs:
    latent, transforms = model.free_RVs, model.rvs_to_transforms
    jacobians = {
        rv.name: transforms[rv].log_jac_det(model.rvs_to_values[rv], *rv.owner.inputs)
        for rv in latent
        if transforms[rv] is not None
    }
    recorded = [*latent, *model.deterministics]
    groups = [recorded, [model[name] for name in jacobians]]
    groups += [latent, model.observed_RVs, model.potentials]
    try:
        outputs = model.replace_rvs_by_values([*recorded, *jacobians.values()])
        outputs = [*outputs, *model.logp(jacobian=False, sum=False)]
    except (NotImplementedError, RuntimeError, ValueError) as error:
        raise ModelError(_explain_missing_density(model, error)) from error
    _require_no_draws([variable.name for group in groups for variable in group], outputs)
    inputs = {source: source.type() for source in _data_sources(model, outputs)}
    rewritten = iter(rewrite_pregrad(_without_named_axes(clone_replace(outputs, inputs))))
    named = [{variable.name: next(rewritten) for variable in group} for group in groups]
    free = {rv.name: model.rvs_to_values[rv] for rv in latent}
    return Graphs(free, *named, data={variable: source for source, variable in inputs.items()})  # type: ignore[misc]


def _without_named_axes(outputs: list[Any]) -> Any:
    """Plain tensor operations in place of those of `pymc.dims`."""
    if not any(hasattr(variable.type, "dims") for variable in ancestors(outputs)):
        return outputs
    plain = [output.values if hasattr(output.type, "dims") else output for output in outputs]
    return rewrite_graph(plain, include=("lower_xtensor",))


def _explain_missing_density(model: Any, error: Exception) -> str:
    for rv in model.observed_RVs:
        given = model.rvs_to_values[rv]
        try:
            pymc.logp(rv, given, warn_rvs=False)
        except (NotImplementedError, RuntimeError, ValueError):
            return (
                f"PyMC cannot derive the log density of '{rv.name}', whose observations have shape "
                f"{given.type.shape}. If a column of shape (n, 1) meets a vector, flatten it with "
                f".ravel(). PyMC says: {error}"
            )
    return f"PyMC cannot derive the model's log density: {error}"


def _require_no_draws(names: list[str], outputs: list[Any]) -> None:
    for name, output in zip(names, outputs, strict=True):
        if any(isinstance(variable.type, RandomType) for variable in graph_inputs([output])):
            raise ModelError(
                f"'{name}' depends on a random draw that is not a variable of the model, such as "
                "that of a .dist() call. Make the draw a named variable."
            )


def _data_sources(model: Any, outputs: list[Any]) -> list[Any]:
    """Rewrites never see these, so the program does not depend on their values."""
    observations = {model.rvs_to_values[rv] for rv in model.observed_RVs}

    def is_data(variable: Any) -> bool:
        if not isinstance(variable, TensorConstant):
            return isinstance(variable, SharedVariable)
        most = _MOST_AXES if variable.data.dtype.kind in "iu" else 1
        return variable in observations or variable.data.size > most

    return list(filter(is_data, graph_inputs(outputs)))
