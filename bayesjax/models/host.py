"""Running a traced program in NumPy, for work that would take less time than its compile.

Every value has a leading batch axis, of length 1 where the batch shares it. A value that is
unknown, or that comes from an operation with no NumPy rule, is None, and so is all that follows.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesjax.models.host_rules import RULES
from bayesjax.models.jaxprs import open_jaxpr
from bayesjax.models.program import Program

_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "closed_call": "call_jaxpr", "checkpoint": "jaxpr"}
_CALLS |= dict.fromkeys(("custom_jvp_call", "custom_vjp_call"), "call_jaxpr")


class Step(NamedTuple):
    """One operation, on numbered values."""

    name: str
    params: dict[str, Any]
    inputs: list[int]
    outputs: list[int]
    input_types: list[Any]
    output_type: Any


class Tape:
    """The operations of a program in a flat list, with calls inlined."""

    def __init__(self, program: Program) -> None:
        self.steps: list[Step] = []
        self._count = len(program.jaxpr.invars)
        self._values: list[Any] = [None] * self._count
        self.custom: set[int] = set()  # the values whose derivatives are not those of the steps
        self.outputs = self._inline(program.jaxpr, list(range(self._count)))

    @functools.cached_property
    def is_complete(self) -> bool:
        """Whether NumPy has a rule for every operation."""
        return all(step.name in RULES for step in self.steps)

    @functools.cached_property
    def entries(self) -> int:
        """The entries of all values that follow from the last argument, for one of a batch."""
        varying, entries = {self._count - 1}, 1
        for step in self.steps:
            if not varying.isdisjoint(step.inputs):
                varying.update(step.outputs)
                entries += math.prod(getattr(step.output_type, "shape", ()))
        return entries

    @functools.cached_property
    def all_entries(self) -> int:
        """The entries of all values, for one of a batch."""
        return 1 + sum(math.prod(getattr(step.output_type, "shape", ())) for step in self.steps)

    def run(
        self, inputs: Sequence[Any], wanted: Any = None, watch: Callable | None = None
    ) -> list[Any]:
        """The program's results, or those at the positions `wanted` and None for the others.

        `watch(step, operands)` sees each operation before it runs.
        """
        values = [*inputs, *self._values[self._count :]]
        with np.errstate(all="ignore"):
            for step in self.steps if wanted is None else self._steps_for(wanted):
                operands = [values[number] for number in step.inputs]
                if watch:
                    watch(step, operands)
                if step.name in RULES and all(operand is not None for operand in operands):
                    for number, result in zip(step.outputs, _apply(step, operands), strict=False):
                        values[number] = result
        return [values[number] for number in self.outputs]

    def _steps_for(self, wanted: Any) -> list[Step]:
        needed, steps = {self.outputs[position] for position in wanted}, []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        return steps[::-1]

    def _add(self, value: Any = None, aval: Any = None) -> int:
        self._values.append(None if value is None else shared(value, aval.dtype))
        return len(self._values) - 1

    def _inline(self, nested: Any, inputs: list[int]) -> list[int]:
        jaxpr, constants = open_jaxpr(nested)
        numbers = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, constant in zip(jaxpr.constvars, constants, strict=True):
            numbers[variable] = self._add(constant, variable.aval)

        def read(atom: Any) -> int:
            return self._add(atom.val, atom.aval) if hasattr(atom, "val") else numbers[atom]

        for equation in jaxpr.eqns:
            name, operands = equation.primitive.name, list(map(read, equation.invars))
            if name in _CALLS:
                outputs = self._inline(equation.params[_CALLS[name]], operands)
                self.custom.update(outputs if name.startswith("custom") else ())
            else:
                outputs = [self._add() for _ in equation.outvars]
                types = [atom.aval for atom in equation.invars]
                result = equation.outvars[0].aval if outputs else None
                self.steps.append(Step(name, equation.params, operands, outputs, types, result))
            numbers.update(zip(equation.outvars, outputs, strict=True))
        return list(map(read, jaxpr.outvars))


def tape_of(program: Program) -> Tape:
    """The tape of `program`, made once."""
    if program.tape is None:
        program.tape = Tape(program)
    return program.tape


def shared(value: Any, dtype: Any = None) -> np.ndarray | None:
    """`value` as one that the whole batch shares, or None if NumPy cannot hold it."""
    try:
        return np.asarray(value, dtype)[None]
    except TypeError:
        return None


def _apply(step: Step, operands: list[np.ndarray]) -> list[np.ndarray]:
    try:
        result = RULES[step.name](step, *operands)
    except (NotImplementedError, np.linalg.LinAlgError):
        return []
    results = result if isinstance(result, list) else [result]
    return [array.astype(step.output_type.dtype, copy=False) for array in results]
