"""Traced programs, apart from their constants."""

import functools
import hashlib
import re
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from bayesjax.errors import ModelError
from bayesjax.models.fingerprints import Unshareable, describe_jaxpr, rule_ids
from bayesjax.models.jaxprs import (
    Jaxpr,
    assemble,
    copy_constant,
    detach,
    is_well_typed,
    jaxpr_work,
    needed_equations,
    run_jaxpr,
)


class Program:
    """A function of `(*constants, *args)`. Programs that compute alike are the same object.

    So comparing them, which every call of an executable does, costs nothing.
    """

    def __init__(self, jaxpr: Jaxpr, *, is_shared: bool) -> None:
        self.jaxpr = jaxpr
        self.is_shared = is_shared
        # Executables that hold callbacks live here, so they go when the model does.
        self.executables: dict[Hashable, Any] = {}
        # A value program and its derivative keep each other alive, for the next refit.
        self.derivative: Trace | None = None
        self.primal: Program | None = None
        # So do a program and the parts cut from it.
        self.parts: dict[Hashable, tuple[Program, list[int]]] = {}
        self.whole: Program | None = None
        self.tape: Any = None  # the same operations, for NumPy
        self.stages: tuple[Program, Program] | None = None

    def __call__(self, constants: Sequence[jax.Array], *args: jax.Array) -> list[jax.Array]:
        return run_jaxpr(self.jaxpr, *constants, *args)

    @property
    def input(self) -> Any:
        """The type of the last argument, which for a density is the unconstrained vector."""
        return self.jaxpr.invars[-1].aval

    @functools.cached_property
    def digest(self) -> bytes:
        """A hash of what the program computes, the same in every process. Callbacks are opaque."""
        text = repr(describe_jaxpr(self.jaxpr)) if self.is_shared else str(self.jaxpr)
        return hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", text).encode()).digest()

    @functools.cached_property
    def work(self) -> float:
        """The rough cost of one call, in multiply-adds. It depends on shapes alone."""
        return jaxpr_work(self.jaxpr)

    def is_well_typed(self) -> bool:
        return is_well_typed(self.jaxpr)


@dataclass(frozen=True)
class Trace:
    """A program, with the values it was traced on."""

    program: Program
    constants: list[Any]  # the inputs of the program before its arguments
    labels: list[Hashable | None]  # for each: its key in `arguments`, or None if closed over
    embedded: list[Any]  # constants that the caller's own `jit` froze into the program
    seen: list[weakref.ref]  # JAX's own views of the NumPy arrays that were closed over
    outputs: Any = None  # the tree structure of the result
    rules: Hashable = None  # tells apart gradients that differ only in custom derivative rules
    concrete: frozenset = frozenset()  # the data that were fixed, not traced
    width: Any = None  # the float width that it was traced at
    whole: Any = None  # the Trace that this one was cut from
    notes: Any = None  # what the function found out while it was traced


_programs: weakref.WeakValueDictionary[Hashable, Program] = weakref.WeakValueDictionary()


def raising_afterwards(transform: Callable, function: Callable, *args: Any) -> Any:
    """`transform(function)(*args)`, with any error of `function` held until JAX has finished.

    JAX never frees a trace that an exception cut short, nor its views of the user's arrays.
    """
    errors = []

    def guarded(*args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            errors.append(error)
            return 0.0

    result = transform(guarded)(*args)
    if errors:
        del result
        raise errors.pop()
    return result


def trace_jaxpr(function: Callable, arguments: dict[Any, Any], x: Any) -> tuple[Any, Any]:
    """The jaxpr of `function(arguments, x)` and the shapes of its result. `x` is any pytree.

    JAX has no cache of it, since the wrapper is new.
    """
    return raising_afterwards(
        functools.partial(jax.make_jaxpr, return_shape=True),
        lambda values, x: function(dict(zip(arguments, values, strict=True)), x),
        [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in arguments.values()],
        x,
    )


def trace_program(
    function: Callable,
    arguments: dict[Any, Any],
    x: Any,
    *,
    rules_matter: bool = False,
    rules: Hashable = None,
) -> Trace:
    """Trace `function(arguments, x)` afresh. The result shares no NumPy array with its closure.

    A program that is yet to be differentiated needs `rules_matter`: it then equals another only
    if their custom derivative rules are the same objects. The `rules` of a traced gradient of the
    same model do instead, and stay equal from one trace to the next.
    """
    closed, result = trace_jaxpr(function, arguments, x)
    if any(isinstance(constant, jax.core.Tracer) for constant in closed.consts):
        raise ModelError(
            "The log density closes over a value from another JAX trace. Sample outside `jit` and "
            "`vmap`, and do not keep traced values between calls."
        )
    jaxpr = closed.jaxpr
    equations, needed = needed_equations(jaxpr.eqns, jaxpr.outvars)
    sources = [(None, copy_constant(value)) for value in closed.consts] + list(arguments.items())
    count = len(arguments)
    inputs = zip([*jaxpr.constvars, *jaxpr.invars[:count]], sources, strict=True)
    used = {variable: source for variable, source in inputs if id(variable) in needed}
    embedded: list[Any] = []
    equations = [detach(equation, embedded) for equation in equations]
    lifted = assemble([*used, *jaxpr.invars[count:]], jaxpr.outvars, equations)
    return Trace(
        program=_intern(lifted, tuple(rule_ids(lifted)) if rules_matter else rules),
        constants=[value for _, value in used.values()],
        labels=[label for label, _ in used.values()],
        embedded=[copy_constant(value) for value in embedded],
        seen=[weakref.ref(v) for v in (*closed.consts, *embedded) if isinstance(v, np.ndarray)],
        outputs=jax.tree.structure(result),
    )


def select_outputs(whole: Trace, positions: Any, rules: Hashable = None) -> Trace:
    """The part of `whole` that gives the results at `positions`, a pytree of their numbers.

    Without `rules`, it equals another only if their custom derivative rules are the same objects.
    """
    numbers, structure = jax.tree.flatten(positions)
    key, parts, jaxpr = (tuple(numbers), rules), whole.program.parts, whole.program.jaxpr
    if key not in parts:
        outputs, count = [jaxpr.outvars[number] for number in numbers], len(whole.constants)
        equations, needed = needed_equations(jaxpr.eqns, outputs)
        used = [number for number in range(count) if id(jaxpr.invars[number]) in needed]
        inputs = [*(jaxpr.invars[number] for number in used), *jaxpr.invars[count:]]
        part = assemble(inputs, outputs, equations)
        parts[key] = _intern(part, tuple(rule_ids(part)) if rules is None else rules), used
    program, used = parts[key]
    program.whole = whole.program
    return replace(
        whole,
        program=program,
        constants=[whole.constants[number] for number in used],
        labels=[whole.labels[number] for number in used],
        outputs=structure,
        whole=whole,
    )


def split_stages(program: Program, count: int) -> tuple[Program, Program]:
    """The work on the first `count` inputs alone, and the rest, whose constants are its results."""
    if program.stages is None:
        jaxpr = program.jaxpr
        constants, arguments = jaxpr.invars[:count], jaxpr.invars[count:]
        varying, from_data = set(map(id, arguments)), set(map(id, constants))
        early, late, ready = [], [], list(constants)
        for equation in jaxpr.eqns:
            if equation.effects or not varying.isdisjoint(map(id, equation.invars)):
                varying.update(map(id, equation.outvars))
                late.append(equation)
                continue
            early.append(equation)
            reads_data = not from_data.isdisjoint(map(id, equation.invars))
            from_data.update(map(id, equation.outvars if reads_data else ()))
            # XLA folds literals, and a broadcast costs less to repeat than to read.
            if reads_data and equation.primitive.name != "broadcast_in_dim":
                ready += equation.outvars
            else:
                late.append(equation)
        late, needed = needed_equations(late, jaxpr.outvars)
        handed = [variable for variable in ready if id(variable) in needed]
        first = assemble(list(constants), handed, needed_equations(early, handed)[0])
        second = assemble([*handed, *arguments], jaxpr.outvars, late)
        before, after = (Program(part, is_shared=program.is_shared) for part in (first, second))
        before.whole = after.whole = program
        program.stages = before, after
    return program.stages


def types_of(variables: Sequence[Any]) -> list[Any]:
    """The shape and dtype of each variable of a jaxpr."""
    return [variable.aval for variable in variables]


def _intern(jaxpr: Jaxpr, rules: Hashable) -> Program:
    try:
        key = describe_jaxpr(jaxpr), rules
    except Unshareable:
        return Program(jaxpr, is_shared=False)
    return _programs.setdefault(key, Program(jaxpr, is_shared=True))
