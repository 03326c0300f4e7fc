"""Rewriting `log(scale[label])` as `log(scale)[label]`, short lookups as selections, and the logs
and powers of an exponential as arithmetic on its exponent.

XLA does none of it, and would compute a logarithm for every observation in a loop that it cannot
vectorise. Values stay the same to rounding. Derivatives may not, where an entry that nothing reads
is invalid.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.models.host_rules import ELEMENTWISE
from bayesjax.models.jaxprs import Equation, open_jaxpr, run_equation
from bayesjax.models.lifted import Lifted
from bayesjax.models.precision import computing_in
from bayesjax.models.program import trace_program, types_of

# Tables this short are read by selections, and summed into by masks.
_MAX_SELECTED = 8


@dataclass(frozen=True, eq=False)
class _Lookup:
    """`table[index]`, not yet carried out."""

    table: jax.Array
    index: jax.Array

    @functools.cached_property
    def array(self) -> jax.Array:
        if len(self.table) > _MAX_SELECTED:
            return jnp.take(self.table, self.index, mode="clip")
        result = jnp.broadcast_to(self.table[0], self.index.shape)
        for place in range(1, len(self.table)):
            result = jnp.where(self.index >= place, self.table[place], result)
        return result


@dataclass(frozen=True, eq=False)
class _Repeated:
    scalar: Any
    array: jax.Array


@dataclass(frozen=True, eq=False)
class _Exponential:
    log: jax.Array
    array: jax.Array


def with_late_lookups(function: Lifted) -> Lifted:
    """An equal function, for use without derivatives."""
    program = function.program
    if "lookups" not in program.parts:
        types = [jax.ShapeDtypeStruct(t.shape, t.dtype) for t in types_of(program.jaxpr.invars)]
        with computing_in(function.width):
            trace = trace_program(
                lambda _, inputs: list(map(_array, _run(program.jaxpr, inputs))),
                {},
                types,
                rules=program.digest,
            )
            program.parts["lookups"] = trace.program, jax.device_put(trace.constants)
        trace.program.whole = program
    rewritten, embedded = program.parts["lookups"]
    return replace(function, program=rewritten, constants=(*embedded, *function.constants))  # type: ignore[arg-type]


def _array(value: Any) -> Any:
    return value.array if isinstance(value, _Lookup | _Repeated | _Exponential) else value


def _run(nested: Any, inputs: list[Any]) -> list[Any]:
    jaxpr, constants = open_jaxpr(nested)
    values = dict(zip(jaxpr.constvars, constants, strict=True))
    values.update(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Any:
        return np.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(equation: Equation, operands: list[Any]) -> list[Any]:
    name, params = equation.primitive.name, equation.params
    if name in ("jit", "pjit"):
        return _run(params["jaxpr"], operands)
    if name in ELEMENTWISE and (result := _on_tables(equation, operands)):
        return [result]
    arrays = list(map(_array, operands))
    if name == "log" and isinstance(operands[0], _Exponential):
        return [operands[0].log]
    if name == "pow" and isinstance(operands[0], _Exponential):
        log = operands[0].log * jnp.asarray(arrays[1], arrays[0].dtype)
        return [_Exponential(log, jnp.exp(log))]
    if name == "gather" and _is_by_entry(equation) and params["mode"].name != "FILL_OR_DROP":
        return [_Lookup(jnp.asarray(arrays[0]), jnp.asarray(arrays[1])[..., 0])]
    if name == "scatter-add" and _is_by_entry(equation) and len(arrays[0]) <= _MAX_SELECTED:
        into, index, amounts = map(jnp.ravel, arrays)
        index = jnp.clip(index, 0, len(into) - 1) if params["mode"].name == "CLIP" else index
        is_due = index == jnp.arange(len(into), dtype=index.dtype)[:, None]
        return [into + jnp.where(is_due, amounts, 0).sum(axis=1, dtype=into.dtype)]
    results = run_equation(equation, arrays)
    if name == "exp":
        return [_Exponential(jnp.asarray(arrays[0]), results[0])]
    if name == "broadcast_in_dim" and not np.ndim(arrays[0]):
        return [_Repeated(arrays[0], results[0])]
    return results


def _is_by_entry(equation: Equation) -> bool:
    """Whether a gather or scatter has many indices, each for one entry of a short vector."""
    table, index = (kind.shape for kind in types_of(equation.invars[:2]))
    window, dropped, *_ = equation.params["dimension_numbers"]
    is_plain = len(table) == 1 and not window and tuple(dropped) == (0,) and index[-1:] == (1,)
    return is_plain and 0 < 2 * table[0] <= np.prod(index)


def _on_tables(equation: Equation, operands: list[Any]) -> _Lookup | None:
    first = next((x for x in operands if isinstance(x, _Lookup)), None)
    if first is None or types_of(equation.outvars)[0].shape != first.index.shape:
        return None
    tables = []
    for x in operands:
        if isinstance(x, _Lookup) and x.index is first.index:
            tables.append(x.table)
        elif isinstance(x, _Repeated):
            tables.append(lax.broadcast(x.scalar, first.table.shape))
        elif isinstance(x, _Lookup) or np.ndim(_array(x)):
            return None
        else:
            tables.append(_array(x))
    return _Lookup(equation.primitive.bind(*tables, **equation.params), first.index)
