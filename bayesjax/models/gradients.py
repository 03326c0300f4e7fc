"""The value-and-gradient program of a function, derived once for each distinct program.

Autodiff takes several times as long as tracing the value, and is most of the cost of a refit.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax

from bayesjax.models.fingerprints import describe_array
from bayesjax.models.program import Trace, raising_afterwards, select_outputs, trace_program


def trace_value(function: Callable, arguments: dict[Any, Any], x: jax.ShapeDtypeStruct) -> Trace:
    """Trace `function(arguments, x)`, which returns a value and some more, for the value alone."""
    return select_outputs(trace_program(function, arguments, x), 0, rules=())


def trace_value_and_grad(
    function: Callable, arguments: dict[Any, Any], x: jax.ShapeDtypeStruct
) -> Trace:
    """The same, with the gradient of the value in `x`."""
    value = select_outputs(trace_program(function, arguments, x, rules_matter=True), 0)
    try:
        derivative = value.program.derivative or _differentiate(value, x)
    except Exception:
        # A custom rule that closes over traced data works only while its own trace lasts. Any
        # other fault recurs here, with the user's code in its traceback.
        trace = trace_program(_with_gradient(lambda *args: function(*args)[0]), arguments, x)
        return dataclasses.replace(trace, rules=trace.program, whole=value.whole)
    positions: list[Any] = derivative.labels
    in_rules = (describe_array(own) for own in derivative.constants if own is not None)
    return Trace(
        program=derivative.program,
        constants=[
            own if position is None else value.constants[position]
            for position, own in zip(positions, derivative.constants, strict=True)
        ],
        labels=[None if position is None else value.labels[position] for position in positions],
        embedded=value.embedded,
        seen=value.seen + derivative.seen,
        rules=(derivative.program, *in_rules),
        whole=value.whole,
    )


def _with_gradient(function: Callable) -> Callable:
    differentiate = functools.partial(jax.value_and_grad, argnums=1)
    return functools.partial(raising_afterwards, differentiate, function)


def _differentiate(value: Trace, x: jax.ShapeDtypeStruct) -> Trace:
    """The derivative of a program, labelled by the positions of that program's constants."""
    program = value.program
    replay = _with_gradient(lambda constants, x: program(list(constants.values()), x)[0])
    trace = trace_program(replay, dict(enumerate(value.constants)), x)
    # What is kept holds only the constants of derivative rules, and none of the data.
    own = [
        c if label is None else None for label, c in zip(trace.labels, trace.constants, strict=True)
    ]
    program.derivative = dataclasses.replace(trace, constants=own, embedded=[])
    trace.program.primal = program
    return program.derivative
