"""Running a Model's survey in NumPy, over data sets and chains: the starts, and what is wrong."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesjax.models.checks import first_faults
from bayesjax.models.compiled import compile_once
from bayesjax.models.data import Data
from bayesjax.models.fingerprints import describe_array
from bayesjax.models.host import shared, tape_of
from bayesjax.models.indices import index_faults, matching_key
from bayesjax.models.layout import Layout
from bayesjax.models.lifted import Lifted
from bayesjax.models.precision import cast_data, computing_in
from bayesjax.models.program import Trace, trace_program
from bayesjax.models.sketches import trace_once
from bayesjax.models.survey import Survey
from bayesjax.models.tracing import trace_with_data

_ENTRIES_PER_CHUNK = 2**23


class SurveyRuns:
    """`survey`, traced on one data set. `chosen` are starting values, with an axis for chains."""

    def __init__(
        self,
        survey: Survey,
        numbers: Data,
        chosen: dict[str, Any],
        dtype: np.dtype,
        code: Any,
        sketch: Hashable,
    ) -> None:
        example = ({name: values[0] for name, values in chosen.items()}, 0.0, False)

        def trace() -> Trace:
            made = trace_with_data(trace_program, survey, numbers, example, dtype, code=code)
            # What is kept must not hold on to the user's functions.
            del survey.nodes, survey.masks
            return replace(made, notes=survey)

        shapes = tuple((name, values.shape[1:], values.dtype) for name, values in chosen.items())
        name = "survey", survey.argument, shapes, *map(describe_array, survey.masks.values())
        self.trace = trace_once(sketch, name, numbers, trace)
        self.survey: Survey = self.trace.notes
        self._numbers, self._dtype = numbers, dtype
        self._tape = tape_of(self.trace.program)
        self._chosen = [values.astype(self.trace.width) for values in jax.tree.leaves(chosen)]
        self._positions = self._unflatten(range(self.trace.outputs.num_leaves))
        self._own_checks = self._check(self._constants(numbers, None))

    def verifiable(self) -> set[str]:
        """The observed variables whose support can be checked without any latent value."""
        return {
            name
            for name, claims in self.survey.support_claims.items()
            if all(self._own_checks[claim][0] is not None for claim in claims)
        }

    def judge(
        self, data: Data, members: list[int] | None, layout: Layout
    ) -> tuple[list[np.ndarray], list[str | None]]:
        """The starts and the first fault of each of the `members` of a batch, or of lone data."""
        size = max(1, _ENTRIES_PER_CHUNK // self._tape.all_entries)
        chunks = [members[at : at + size] for at in range(0, len(members), size)] if members else []
        starts: list[np.ndarray] = []
        faults: list[str | None] = []
        for chunk in chunks or [[]]:
            constants, count = self._constants(data, chunk), len(chunk) or 1
            results = self._check(constants) if chunk else self._own_checks
            points, bad_starts = self._starts(constants, count, layout)
            found = first_faults(self.survey.checks.claims, results, count)
            found_by_kind = zip(found, self._bad_indices(constants, count), bad_starts, strict=True)
            faults += [next(filter(None, kinds), None) for kinds in found_by_kind]
            starts += list(points)
        return starts, faults

    def _check(self, constants: list[Any]) -> list[Any]:
        inputs = [*constants, *[None] * len(self._chosen), None, None]
        wanted = jax.tree.leaves(self._positions["checks"])
        return self._unflatten(self._tape.run(inputs, wanted))["checks"]

    def _bad_indices(self, constants: list[Any], count: int) -> list[str | None]:
        """Among those that the data give, and that discrete variables give at their highest."""
        inputs = [*constants, *(values[:1] for values in self._chosen), None, np.ones(1, bool)]
        return index_faults(self._tape, inputs, self._paths, count)

    def _paths(self) -> list[Any]:
        """The data behind each constant. Those that had to be concrete entered as closed over."""
        concrete = {path: self._numbers.arrays[path] for path in self.trace.concrete}
        return [
            label or matching_key(concrete, constant)
            for label, constant in zip(self.trace.labels, self.trace.constants, strict=True)
        ]

    def _starts(self, constants: list[Any], count: int, layout: Layout) -> tuple[np.ndarray, list]:
        chains = max(map(len, self._chosen), default=1)
        points = np.empty((count, chains, layout.dimension), self._dtype)
        faults: list[str | None] = [None] * count
        # The batch axis runs over the chains of a lone data set, and otherwise over the sets.
        for some in [slice(None)] if count == 1 else [slice(c, c + 1) for c in range(chains)]:
            results = self._start([*constants, *(values[some] for values in self._chosen)])
            rows = points[0] if count == 1 else points[:, some.start]
            for name, coordinates in layout.slices.items():
                block = results["blocks"][name]
                rows[:, coordinates] = block.reshape(len(block), -1)
            found = first_faults(
                self.survey.start_checks.claims, results["start_checks"], len(rows)
            )
            found = [next(filter(None, found), None)] if count == 1 else found
            faults = [old or new for old, new in zip(faults, found, strict=True)]
        return points, faults

    def _start(self, inputs: list[Any]) -> dict[str, Any]:
        inputs = [*inputs, np.zeros(1, self.trace.width), np.zeros(1, bool)]
        wanted = jax.tree.leaves((self._positions["blocks"], self._positions["start_checks"]))
        results = self._tape.run(inputs, wanted)
        if all(results[position] is not None for position in wanted):
            return self._unflatten(results)
        # NumPy lacks an operation that a start needs.
        trace, count = self.trace, max(map(len, inputs))
        leaves: Any = tuple(np.broadcast_to(x, (count, *x.shape[1:])) for x in inputs)
        nothing = jax.tree.structure(())
        function = Lifted(leaves, trace.program, trace.width, trace.width, nothing, trace.outputs)
        with computing_in(trace.width):
            return jax.device_get(compile_once(_over_batch, function)(function))

    def _constants(self, data: Data, members: list[int] | None) -> list[Any]:
        def batch(array: np.ndarray) -> np.ndarray:
            return array[members] if members and array.ndim else array[None]

        paths: list[Any] = self.trace.labels
        return [
            shared(own) if path is None else cast_data(batch(data.arrays[path]), self.trace.width)
            for path, own in zip(paths, self.trace.constants, strict=True)
        ]

    def _unflatten(self, leaves: Any) -> dict[str, Any]:
        return jax.tree.unflatten(self.trace.outputs, leaves)


def _over_batch(function: Lifted) -> Any:
    return jax.vmap(Lifted.__call__)(function)
