"""Building, reading and running jaxprs. The one module that uses `jax.extend`."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from bayesjax.models import callbacks
from bayesjax.models.work import operation_work

Equation = core.JaxprEqn
Jaxpr = core.Jaxpr
Literal = core.Literal


def run_jaxpr(jaxpr: Jaxpr, *args: Any) -> list[jax.Array]:
    return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, ()))(*args)


def is_well_typed(jaxpr: Jaxpr) -> bool:
    """Whether every operation gets operands of the types that it was traced for."""
    try:
        core.check_jaxpr(jaxpr)
    except TypeError:
        return False
    return True


def assemble(inputs: list[Any], outputs: Sequence[Any], equations: list[Equation]) -> Jaxpr:
    effects = set().union(*(equation.effects for equation in equations))
    debug_info = core.DebugInfo("bayesjax", "log_density", None, None)
    return core.Jaxpr((), inputs, outputs, equations, effects, debug_info)


def run_equation(equation: Equation, operands: Sequence[Any]) -> list[Any]:
    """The results of one operation, given a value for each of its operands."""
    pairs = zip(equation.invars, operands, strict=True)
    inputs = {atom: value for atom, value in pairs if not isinstance(atom, core.Literal)}
    jaxpr = assemble(list(inputs), equation.outvars, [equation])
    return run_jaxpr(jaxpr, *inputs.values())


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


def copy_constant(constant: Any) -> Any:
    return np.array(constant) if isinstance(constant, np.ndarray) else constant


def is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def open_jaxpr(jaxpr: Any) -> tuple[Jaxpr, Sequence[Any]]:
    """A nested jaxpr and its constants."""
    return (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, core.ClosedJaxpr) else (jaxpr, ())


def nested_jaxprs(equation: Equation) -> Iterator[Any]:
    for value in equation.params.values():
        yield from filter(is_jaxpr, value if isinstance(value, tuple) else [value])


def jaxpr_work(jaxpr: Jaxpr) -> float:
    return sum(
        operation_work(
            equation, sum(jaxpr_work(open_jaxpr(nested)[0]) for nested in nested_jaxprs(equation))
        )
        for equation in jaxpr.eqns
    )


def _holds_constants(equation: Equation) -> bool:
    return any(
        constants or any(map(_holds_constants, jaxpr.eqns))
        for jaxpr, constants in map(open_jaxpr, nested_jaxprs(equation))
    )


def _holds_callbacks(equation: Equation) -> bool:
    inner = (e for nested in nested_jaxprs(equation) for e in open_jaxpr(nested)[0].eqns)
    return callbacks.needs_rewriting(equation) or any(map(_holds_callbacks, inner))


def detach(equation: Equation, originals: list[Any]) -> Equation:
    """`equation` with copies of the arrays inside it. Nested constants are added to `originals`."""

    def detach_jaxpr(value: Any) -> Any:
        if not is_jaxpr(value):
            return value
        jaxpr, constants = open_jaxpr(value)
        originals.extend(constants)
        jaxpr = jaxpr.replace(eqns=[detach(inner, originals) for inner in jaxpr.eqns])
        if isinstance(value, core.ClosedJaxpr):
            return core.ClosedJaxpr(jaxpr, [copy_constant(constant) for constant in constants])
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
