"""From a Model and its data to a Target, or to one for each data set of a batch."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayesjax.distributions.scalar_sets import real
from bayesjax.errors import ModelError
from bayesjax.models import batches
from bayesjax.models.arrays import open_frames
from bayesjax.models.checks import first_faults
from bayesjax.models.compiled import compile_once
from bayesjax.models.data import Data, data_name, describe_non_finite
from bayesjax.models.host import shared, tape_of
from bayesjax.models.indices import index_faults
from bayesjax.models.layout import Layout, read_values, shapes_of_one_chain
from bayesjax.models.lifted import Lifted
from bayesjax.models.observations import Masked, gaps_name, read_data, require_measured
from bayesjax.models.precision import cast_data, computing_in
from bayesjax.models.program import Trace, trace_program
from bayesjax.models.sites import ModelJoint
from bayesjax.models.survey import Survey
from bayesjax.models.target import Target, assemble_target
from bayesjax.models.tracing import trace_with_data
from bayesjax.models.trees import suggest_name


@dataclass(frozen=True)
class _Group:
    """What the data sets that share a trace have in common."""

    survey: Survey
    surveyed: Trace
    target: Target

    @property
    def trace(self) -> Trace:
        concrete = self.surveyed.concrete | self.target.trace.concrete
        return dataclasses.replace(self.target.trace, concrete=concrete)


def bind_model(
    model: Any,
    init: Any,
    *,
    batched: bool,
    starts: Any = None,
    data: Any = None,
    constraints: Any = None,
    dtype: Any = np.float64,
    gradient: bool = True,
) -> list[Any]:
    """The Target of each data set, or what is wrong with it."""
    if constraints is not None:
        raise ModelError(
            "A Model takes no `constraints`: they come from the supports of its distributions. "
            "Use one with the right support, such as HalfNormal, Truncated or Flat(support)."
        )
    entries = read_data(model.nodes, data, batched=batched)
    require_measured(model.nodes, entries)
    binding = _Binding(model, entries, batched, np.dtype(dtype), gradient)
    binding.choose(init, starts)
    results: list[Any] = [None] * binding.count
    with computing_in(dtype):
        groups = batches.trace_groups(binding.data, binding.trace, results, binding.mask_keys)
        for group, members in groups:
            if hasattr(data, "columns"):
                _require_observations(group.target, data)
            for index, result in zip(members, binding.finish(group, members), strict=True):
                results[index] = result
    if not batched and isinstance(results[0], Target):
        return [dataclasses.replace(results[0], data=data)]
    return results


class _Binding:
    def __init__(
        self, model: Any, entries: dict[str, Any], batched: bool, dtype: np.dtype, gradient: bool
    ) -> None:
        self.model, self.dtype, self.gradient, self.batched = model, dtype, gradient, batched
        self.data = Data(entries)
        self.count = self.data.count_sets() if batched else 1
        self.masks = {name: ~x.seen for name, x in entries.items() if isinstance(x, Masked)}

    def choose(self, init: Any, starts: Any) -> None:
        """Read the values to start from, each with a leading axis for the chains."""
        self.argument = "init" if starts is None else "starts"
        tree = open_frames(init if starts is None else starts, dict)
        if not isinstance(tree, dict | None):
            raise ModelError(
                f"`{self.argument}` is {tree!r:.60}. For a Model it is a dict with values for some "
                "of the variables, or is left out. Pass the data as `data=`."
            )
        values = read_values(tree or {}, self.argument)
        if starts is not None:
            shapes_of_one_chain(values)
        known = [*self.model.variables, *map(gaps_name, self.masks)]
        for path in values:
            if len(path) > 1 or path[0] not in known:
                raise ModelError(
                    f"`{self.argument}` names '{path[0]}', which is not a variable that takes an "
                    f"array. {suggest_name(path[0], known)}"
                )
        self.chosen: dict[Any, np.ndarray] = {
            path[0]: x[None] if starts is None else x for path, x in values.items()
        }
        self.chains = max(map(len, self.chosen.values()), default=1)

    def trace(self, index: int) -> _Group:
        numbers = self.data.select(index) if self.batched else self.data
        masks = {name: x[index] if self.batched else x for name, x in self.masks.items()}
        survey = Survey(self.model.nodes, masks, self.argument)
        example = ({name: x[0] for name, x in self.chosen.items()}, 0.0, False)
        surveyed = trace_with_data(
            trace_program, survey, numbers, example, self.dtype, code=self.model
        )
        for name in self.chosen:
            if name not in survey.shapes and name in survey.sites and survey.sites[name].observed:
                raise ModelError(f"`{self.argument}` names '{name}', which is observed. Remove it.")
        results = self._run(surveyed, self._constants(surveyed, [index]), None, None)["checks"]
        verified = {
            name
            for name, claims in survey.support_claims.items()
            if all(results[claim][0] is not None for claim in claims)
        }
        joint = _joint(self.model, survey, verified)
        points = np.zeros((1, joint.layout.dimension))
        target = assemble_target(
            joint, points, numbers, self.dtype, self.gradient, source=self.model
        )
        if target.warnings and any(site.kind == "factor" for site in joint.sites):
            raise ModelError(target.warnings[0])
        return _Group(survey, surveyed, dataclasses.replace(target, warnings=()))

    def mask_keys(self, group: _Group) -> list[np.ndarray]:
        """What of the masks decides the program: gaps that are sampled add coordinates."""
        keys = []
        for name, mask in self.masks.items() if self.batched else ():
            site = group.survey.sites[name]
            if site.event_shape or site.children:
                keys.append(mask if site.event_shape else mask.reshape(len(mask), -1).sum(axis=1))
        return keys

    def finish(self, group: _Group, members: list[int]) -> list[Any]:
        """Check the data sets of a group all at once, and give each its start."""
        trace, count = group.surveyed, len(members)
        constants = self._constants(trace, members)
        results = self._run(trace, constants, None, None)["checks"]
        faults = first_faults(group.survey.checks.claims, results, count)
        inputs = self._inputs(trace, constants, None, np.ones(1, bool))
        labels = [*trace.labels, *[None] * (len(inputs) - len(constants))]
        indices = index_faults(tape_of(trace.program), inputs, labels, count)
        points, bad_starts = self._starts(group, constants, count)
        has_gaps = batches.sets_with_gaps(group.trace, self.data) if self.batched else [None]
        targets: list[Any] = []
        for place, index in enumerate(members):
            if self.batched:
                target = batches.sibling(group.target, self.data, index, points[place])
            else:
                target = dataclasses.replace(group.target, points=points[place])
            gaps = [] if has_gaps[index] is np.False_ else _gaps(target)
            if fault := faults[place] or indices[place] or bad_starts[place]:
                causes = [f"Note that {gap}." for gap in gaps if gap.split(" is ")[0] not in fault]
                targets.append(ModelError(" ".join([fault, *causes])))
            else:
                targets.append(batches.refuse_if_nan(target) if gaps else target)
        return targets

    def _starts(self, group: _Group, constants: list[Any], count: int) -> tuple[np.ndarray, list]:
        """The points, (data set, chain, dimension), and what is wrong with each set's."""
        layout, claims = group.target.layout, group.survey.start_checks.claims
        points = np.empty((count, self.chains, layout.dimension), self.dtype)
        faults: list[str | None] = [None] * count
        # The batch axis runs over the chains of a lone data set, and otherwise over the sets.
        for chain in [slice(None)] if count == 1 else range(self.chains):
            chains = chain if isinstance(chain, slice) else slice(chain, chain + 1)
            results = self._run(group.surveyed, constants, np.zeros(1), np.zeros(1, bool), chains)
            rows = points[0] if count == 1 else points[:, chain]
            for name, coordinates in layout.slices.items():
                block = results["blocks"][name]
                rows[:, coordinates] = block.reshape(len(block), -1)
            found = first_faults(claims, results["start_checks"], len(rows))
            if count == 1:
                found = [next(filter(None, found), None)]
            faults = [old or new for old, new in zip(faults, found, strict=True)]
        return points, faults

    def _constants(self, trace: Trace, members: list[int]) -> list[Any]:
        def batch(path: Any) -> np.ndarray:
            array = self.data.arrays[path]
            if not (self.batched and array.ndim):
                return array[None]
            return array if len(members) == len(array) else array[members]

        return [
            shared(constant) if path is None else cast_data(batch(path), trace.width)
            for path, constant in zip(trace.labels, trace.constants, strict=True)
        ]

    def _inputs(
        self, trace: Trace, constants: list[Any], zero: Any, highest: Any, chains: Any = slice(1)
    ) -> list[Any]:
        chosen = [x[chains].astype(trace.width) for x in jax.tree.leaves(self.chosen)]
        return [*constants, *chosen, None if zero is None else zero.astype(trace.width), highest]

    def _run(
        self, trace: Trace, constants: list[Any], zero: Any, highest: Any, chains: Any = slice(1)
    ) -> dict[str, Any]:
        inputs = self._inputs(trace, constants, zero, highest, chains)
        results = jax.tree.unflatten(trace.outputs, tape_of(trace.program).run(inputs))
        needed = jax.tree.leaves((results["blocks"], results["start_checks"]), lambda x: x is None)
        if zero is not None and any(value is None for value in needed):
            return _run_compiled(trace, inputs)
        return results


def _run_compiled(trace: Trace, inputs: list[Any]) -> dict[str, Any]:
    """The survey, where NumPy lacks an operation that a start needs."""
    count = max(map(len, inputs))
    inputs = [np.broadcast_to(x, (count, *x.shape[1:])) for x in inputs]
    width = trace.width
    function = Lifted(
        tuple(inputs), trace.program, width, width, jax.tree.structure(()), trace.outputs
    )
    with computing_in(width):
        return jax.device_get(compile_once(_over_batch, function)(function))


def _over_batch(function: Lifted) -> Any:
    return jax.vmap(Lifted.__call__)(function)


def _joint(model: Any, survey: Survey, verified: set[str]) -> ModelJoint:
    sampled = [survey.sites[name] for name in model.variables if survey.sites[name].block]
    if not sampled:
        raise ModelError(
            "There is nothing to sample, since `data` names every variable. Leave out those to "
            "infer, or use model.log_probs(data) for the density."
        )
    blocks: dict[Any, Any] = {site.block: site.constraint or real for site in sampled}
    layout = Layout(dict.fromkeys(blocks, 0.0), {(n,): survey.shapes[n] for n in blocks}, blocks)
    slices = layout.slices
    sites = [
        dataclasses.replace(site, slice=slices[site.block]) if site.block else site
        for site in survey.sites.values()
    ]
    return ModelJoint(model, layout, sites, verified, survey.is_drawable)


def _gaps(target: Target) -> list[str]:
    arrays = target.numbers.arrays.items()
    found = (describe_non_finite(data_name(path), x) for path, x in arrays if x.dtype.kind == "f")
    return list(filter(None, found))


def _require_observations(target: Target, frame: Any) -> None:
    """A frame's other columns are ignored, so a misspelt one would quietly leave the prior."""
    if not any(site.kind in ("observed", "factor") for site in target.sites):
        last = [site.name for site in target.sites if site.kind == "latent"][-1]
        raise ModelError(
            f"No column of `data` is named like a variable, such as '{last}', so nothing is "
            f"observed. {suggest_name(last, frame.columns)} To sample the prior, pass a dict."
        )
