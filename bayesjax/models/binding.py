"""From a Model and its data to a Target, or to one for each data set of a batch."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from bayesjax.distributions.scalar_sets import real
from bayesjax.errors import ModelError
from bayesjax.models import batches
from bayesjax.models.data import Data, data_name, describe_non_finite
from bayesjax.models.frames import open_frames
from bayesjax.models.layout import Layout, read_values, shapes_of_one_chain
from bayesjax.models.observations import Masked, gaps_name, read_data, require_measured
from bayesjax.models.precision import computing_in
from bayesjax.models.program import Trace
from bayesjax.models.sites import ModelJoint
from bayesjax.models.sketches import take_sketch
from bayesjax.models.survey import Survey
from bayesjax.models.survey_runs import SurveyRuns
from bayesjax.models.target import Target, assemble_target
from bayesjax.trees import suggest_name


class _Group(NamedTuple):
    """What the data sets that share a trace have in common."""

    runs: SurveyRuns
    target: Target

    @property
    def trace(self) -> Trace:
        concrete = self.runs.trace.concrete | self.target.trace.concrete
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

    def trace(self, index: int) -> _Group:
        numbers = self.data.select(index) if self.batched else self.data
        masks = {name: x[index] if self.batched else x for name, x in self.masks.items()}
        sketch = take_sketch(self.model, numbers, self.dtype)
        survey = Survey(self.model.nodes, masks, self.argument)
        runs = SurveyRuns(survey, numbers, self.chosen, self.dtype, self.model, sketch)
        survey = runs.survey
        if sketch is None and runs.trace.concrete:
            # Only the survey finds which data must be concrete.
            sketch = take_sketch(self.model, numbers, self.dtype)
        for name in self.chosen:
            if name in survey.sites and survey.sites[name].observed:
                raise ModelError(f"`{self.argument}` names '{name}', which is observed. Remove it.")
        joint = _joint(self.model, survey, runs.verifiable(), sketch)
        points = np.zeros((1, joint.layout.dimension))
        target = assemble_target(
            joint, points, numbers, self.dtype, self.gradient, source=self.model
        )
        if target.warnings and any(site.kind == "factor" for site in joint.sites):
            raise ModelError(target.warnings[0])
        return _Group(runs, dataclasses.replace(target, warnings=()))

    def mask_keys(self, group: _Group) -> list[np.ndarray]:
        """What of the masks decides the program: gaps that are sampled add coordinates."""
        keys = []
        for name, mask in self.masks.items() if self.batched else ():
            site = group.runs.survey.sites[name]
            if site.event_shape or site.children:
                keys.append(mask if site.event_shape else mask.reshape(len(mask), -1).sum(axis=1))
        return keys

    def finish(self, group: _Group, members: list[int]) -> list[Any]:
        """Check the data sets of a group all at once, and give each its start."""
        first = group.target
        if not self.batched:
            (points,), (fault,) = group.runs.judge(self.data, None, first.layout)
            return [_target_or_error(dataclasses.replace(first, points=points), fault, True)]
        starts, faults = group.runs.judge(self.data, members, first.layout)
        has_gaps = batches.sets_with_gaps(group.trace, self.data)
        return [
            _target_or_error(
                batches.sibling(first, self.data, index, points), fault, has_gaps[index]
            )
            for index, points, fault in zip(members, starts, faults, strict=True)
        ]


def _target_or_error(target: Target, fault: str | None, may_have_gaps: bool) -> Any:
    arrays = target.numbers.arrays if may_have_gaps else {}
    floats = {data_name(path): x for path, x in arrays.items() if x.dtype.kind == "f"}
    gaps = {name: gap for name, x in floats.items() if (gap := describe_non_finite(name, x))}
    if fault := fault or target.stray_label:
        causes = (f"Note that {gap}." for name, gap in gaps.items() if not fault.startswith(name))
        return ModelError(" ".join([fault, *causes]))
    return batches.refuse_if_nan(target) if gaps else target


def _joint(model: Any, survey: Survey, verified: set[str], sketch: Hashable) -> ModelJoint:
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
    return ModelJoint(model, layout, sites, verified, survey.is_drawable, sketch)


def _require_observations(target: Target, frame: Any) -> None:
    """A frame's other columns are ignored, so a misspelt one would quietly leave the prior."""
    if not any(site.kind in ("observed", "factor") for site in target.sites):
        last = [site.name for site in target.sites if site.kind == "latent"][-1]
        raise ModelError(
            f"No column of `data` is named like a variable, such as '{last}', so nothing is "
            f"observed. {suggest_name(last, frame.columns)} To sample the prior, pass a dict."
        )
