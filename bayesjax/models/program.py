"""Traced programs, apart from their constants. The one module that looks inside a jaxpr."""

import functools
import hashlib
import re
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.extend import core

from bayesjax.errors import ModelError
from bayesjax.models import callbacks
from bayesjax.models.arrays import is_key
from bayesjax.models.work import operation_work

Equation = core.JaxprEqn

# These carry derivative rules, which are opaque and often new objects on each trace.
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")


class Program:
    """A function of `(*constants, *args)`. Programs that compute alike are the same object.

    So comparing them, which every call of an executable does, costs nothing.
    """

    def __init__(self, jaxpr: core.Jaxpr, *, is_shared: bool) -> None:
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
        return core.jaxpr_as_fun(core.ClosedJaxpr(self.jaxpr, ()))(*constants, *args)

    @property
    def input(self) -> Any:
        """The type of the last argument, which for a density is the unconstrained vector."""
        return self.jaxpr.invars[-1].aval

    @functools.cached_property
    def digest(self) -> bytes:
        """A hash of what the program computes, the same in every process. Callbacks are opaque."""
        text = repr(_describe_jaxpr(self.jaxpr)) if self.is_shared else str(self.jaxpr)
        return hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", text).encode()).digest()

    @functools.cached_property
    def work(self) -> float:
        """The rough cost of one call, in multiply-adds. It depends on shapes alone."""
        return _work(self.jaxpr)

    def is_well_typed(self) -> bool:
        """Whether every operation gets operands of the types that it was traced for."""
        try:
            core.check_jaxpr(self.jaxpr)
        except TypeError:
            return False
        return True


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
    sources = [(None, _copy(value)) for value in closed.consts] + list(arguments.items())
    count = len(arguments)
    inputs = zip([*jaxpr.constvars, *jaxpr.invars[:count]], sources, strict=True)
    used = {variable: source for variable, source in inputs if id(variable) in needed}
    embedded: list[Any] = []
    equations = [_detach(equation, embedded) for equation in equations]
    lifted = _assemble([*used, *jaxpr.invars[count:]], jaxpr.outvars, equations)
    return Trace(
        program=_intern(lifted, tuple(_rule_ids(lifted)) if rules_matter else rules),
        constants=[value for _, value in used.values()],
        labels=[label for label, _ in used.values()],
        embedded=[_copy(value) for value in embedded],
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
        part = _assemble(inputs, outputs, equations)
        parts[key] = _intern(part, tuple(_rule_ids(part)) if rules is None else rules), used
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
        first = _assemble(list(constants), handed, needed_equations(early, handed)[0])
        second = _assemble([*handed, *arguments], jaxpr.outvars, late)
        before, after = (Program(part, is_shared=program.is_shared) for part in (first, second))
        before.whole = after.whole = program
        program.stages = before, after
    return program.stages


def types_of(variables: Sequence[Any]) -> list[Any]:
    """The shape and dtype of each variable of a jaxpr."""
    return [variable.aval for variable in variables]


def run_equation(equation: Equation, operands: Sequence[Any]) -> list[Any]:
    """The results of one operation, given a value for each of its operands."""
    pairs = zip(equation.invars, operands, strict=True)
    inputs = {atom: value for atom, value in pairs if not isinstance(atom, core.Literal)}
    jaxpr = _assemble(list(inputs), equation.outvars, [equation])
    return Program(jaxpr, is_shared=False)((), *inputs.values())


def _assemble(inputs: list[Any], outputs: Sequence[Any], equations: list[Equation]) -> core.Jaxpr:
    effects = set().union(*(equation.effects for equation in equations))
    debug_info = core.DebugInfo("bayesjax", "log_density", None, None)
    return core.Jaxpr((), inputs, outputs, equations, effects, debug_info)


def needed_equations(
    equations: Sequence[Equation], outputs: Sequence[Any]
) -> tuple[list[Equation], set[int]]:
    """The equations that `outputs` depend on, and the ids of the variables that they read."""
    needed = set(map(id, outputs))
    kept = []
    for equation in reversed(equations):
        if equation.effects or not needed.isdisjoint(map(id, equation.outvars)):
            kept.append(equation)
            needed.update(map(id, equation.invars))
    return kept[::-1], needed


def _copy(constant: Any) -> Any:
    return np.array(constant) if isinstance(constant, np.ndarray) else constant


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def open_jaxpr(jaxpr: Any) -> tuple[core.Jaxpr, Sequence[Any]]:
    """A nested jaxpr and its constants."""
    return (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, core.ClosedJaxpr) else (jaxpr, ())


def _nested(equation: Equation) -> Iterator[Any]:
    for value in equation.params.values():
        yield from filter(_is_jaxpr, value if isinstance(value, tuple) else [value])


def _work(jaxpr: core.Jaxpr) -> float:
    return sum(
        operation_work(equation, sum(_work(open_jaxpr(nested)[0]) for nested in _nested(equation)))
        for equation in jaxpr.eqns
    )


def _holds_constants(equation: Equation) -> bool:
    return any(
        constants or any(map(_holds_constants, jaxpr.eqns))
        for jaxpr, constants in map(open_jaxpr, _nested(equation))
    )


def _holds_callbacks(equation: Equation) -> bool:
    inner = (e for nested in _nested(equation) for e in open_jaxpr(nested)[0].eqns)
    return callbacks.needs_rewriting(equation) or any(map(_holds_callbacks, inner))


def _detach(equation: Equation, originals: list[Any]) -> Equation:
    """`equation` with copies of the arrays inside it. Nested constants are added to `originals`."""

    def detach_jaxpr(value: Any) -> Any:
        if not _is_jaxpr(value):
            return value
        jaxpr, constants = open_jaxpr(value)
        originals.extend(constants)
        jaxpr = jaxpr.replace(eqns=[_detach(inner, originals) for inner in jaxpr.eqns])
        if isinstance(value, core.ClosedJaxpr):
            return core.ClosedJaxpr(jaxpr, [_copy(constant) for constant in constants])
        return jaxpr

    if callbacks.needs_rewriting(equation):
        equation = callbacks.rewritten(equation)
    elif _holds_constants(equation) or _holds_callbacks(equation):
        equation = equation.replace(params=jax.tree.map(detach_jaxpr, dict(equation.params)))
    operands = [
        core.Literal(atom.val.copy(), atom.aval)
        if isinstance(atom, core.Literal) and isinstance(atom.val, np.ndarray)
        else atom
        for atom in equation.invars
    ]
    return equation.replace(invars=operands)


class _Unshareable(Exception):
    """What the program does cannot be read from its jaxpr."""


def _intern(jaxpr: core.Jaxpr, rules: Hashable) -> Program:
    try:
        key = _describe_jaxpr(jaxpr), rules
    except _Unshareable:
        return Program(jaxpr, is_shared=False)
    return _programs.setdefault(key, Program(jaxpr, is_shared=True))


def _rule_ids(jaxpr: core.Jaxpr) -> Iterator[int]:
    for equation in jaxpr.eqns:
        if equation.primitive.name in _CUSTOM_DERIVATIVES:
            yield from (id(value) for value in equation.params.values() if not _is_jaxpr(value))
        for nested in _nested(equation):
            yield from _rule_ids(open_jaxpr(nested)[0])


def _describe_jaxpr(value: Any) -> Hashable:
    """Everything that decides what a jaxpr computes. Its text would omit nested constants."""
    jaxpr, constants = open_jaxpr(value)
    numbers: dict[Any, int] = {}

    def define(variables: Sequence[Any]) -> Hashable:
        for variable in variables:
            numbers.setdefault(variable, len(numbers))
        return tuple(variable.aval for variable in variables)

    def read(atoms: Sequence[Any]) -> Hashable:
        return tuple(
            (atom.aval, describe_array(atom.val))
            if isinstance(atom, core.Literal)
            else numbers[atom]
            for atom in atoms
        )

    inputs = define([*jaxpr.constvars, *jaxpr.invars])
    steps = tuple((_describe_operation(e), read(e.invars), define(e.outvars)) for e in jaxpr.eqns)
    return inputs, tuple(map(describe_array, constants)), steps, read(jaxpr.outvars)


def _describe_operation(equation: Equation) -> Hashable:
    primitive, params = equation.primitive, equation.params
    if equation.effects or "callback" in primitive.name:
        raise _Unshareable
    names = ["call_jaxpr"] if primitive.name in _CUSTOM_DERIVATIVES else sorted(params)
    settings = tuple((name, _describe_param(params[name])) for name in names if name != "name")
    return primitive, settings, equation.ctx


def _describe_param(value: Any) -> Hashable:
    if _is_jaxpr(value):
        return _describe_jaxpr(value)
    if isinstance(value, tuple | list):
        return tuple(map(_describe_param, value))
    if isinstance(value, np.ndarray | jax.Array | float):
        return describe_array(value)
    if not isinstance(value, Hashable):
        raise _Unshareable
    return value


def describe_array(value: Any) -> Hashable:
    """The type and content of an array, in a few bytes."""
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    content = array.tobytes()
    return array.dtype, array.shape, hashlib.sha256(content).digest() if array.ndim else content
