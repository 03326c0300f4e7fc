"""What a jaxpr computes, as a value that can be hashed and compared."""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from bayesjax.arrays import is_key
from bayesjax.models.jaxprs import Equation, Jaxpr, Literal, is_jaxpr, nested_jaxprs, open_jaxpr

# These carry derivative rules, which are opaque and often new objects on each trace.
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")


class Unshareable(Exception):
    """What the program does cannot be read from its jaxpr."""


def rule_ids(jaxpr: Jaxpr) -> Iterator[int]:
    for equation in jaxpr.eqns:
        if equation.primitive.name in _CUSTOM_DERIVATIVES:
            yield from (id(value) for value in equation.params.values() if not is_jaxpr(value))
        for nested in nested_jaxprs(equation):
            yield from rule_ids(open_jaxpr(nested)[0])


def describe_jaxpr(value: Any) -> Hashable:
    """Everything that decides what a jaxpr computes. Its text would omit nested constants."""
    jaxpr, constants = open_jaxpr(value)
    numbers: dict[Any, int] = {}

    def define(variables: Sequence[Any]) -> Hashable:
        for variable in variables:
            numbers.setdefault(variable, len(numbers))
        return tuple(variable.aval for variable in variables)

    def read(atoms: Sequence[Any]) -> Hashable:
        return tuple(
            (atom.aval, describe_array(atom.val)) if isinstance(atom, Literal) else numbers[atom]
            for atom in atoms
        )

    inputs = define([*jaxpr.constvars, *jaxpr.invars])
    steps = tuple((_describe_operation(e), read(e.invars), define(e.outvars)) for e in jaxpr.eqns)
    return inputs, tuple(map(describe_array, constants)), steps, read(jaxpr.outvars)


def _describe_operation(equation: Equation) -> Hashable:
    primitive, params = equation.primitive, equation.params
    if equation.effects or "callback" in primitive.name:
        raise Unshareable
    names = ["call_jaxpr"] if primitive.name in _CUSTOM_DERIVATIVES else sorted(params)
    settings = tuple((name, _describe_param(params[name])) for name in names if name != "name")
    return primitive, settings, equation.ctx


def _describe_param(value: Any) -> Hashable:
    if is_jaxpr(value):
        return describe_jaxpr(value)
    if isinstance(value, tuple | list):
        return tuple(map(_describe_param, value))
    if isinstance(value, np.ndarray | jax.Array | float):
        return describe_array(value)
    if not isinstance(value, Hashable):
        raise Unshareable
    return value


def describe_array(value: Any) -> Hashable:
    """The type and content of an array, in a few bytes."""
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    content = array.tobytes()
    return array.dtype, array.shape, hashlib.sha256(content).digest() if array.ndim else content
