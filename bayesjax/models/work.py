"""A fixed price list of JAX's operations, so that warm-up can weigh costs without a clock."""

import math
from typing import Any

_FREE = {"broadcast_in_dim", "convert_element_type", "reshape", "slice", "squeeze", "transpose"}
_CHEAP = {"add", "add_any", "sub", "mul", "neg", "max", "min", "abs", "select_n", "integer_pow"}
_CHEAP |= {"reduce_sum", "square", "eq", "ne", "lt", "le", "gt", "ge", "pad", "concatenate"}
_FACTORISATIONS = {"cholesky", "triangular_solve", "lu", "qr", "eigh", "svd"}
_PER_OTHER_ENTRY = 10
_GUESSED_TRIPS = 30
_PER_CALLBACK = 1e6


def operation_work(equation: Any, nested_work: float) -> float:
    """The cost of a jaxpr equation in multiply-adds, given that of the programs inside it."""
    name = equation.primitive.name
    if name == "scan":
        return equation.params["length"] * nested_work
    if name == "while":
        return _GUESSED_TRIPS * nested_work
    if "callback" in name:
        return _PER_CALLBACK
    if nested_work or name in _FREE:
        return nested_work
    shapes: list[Any] = [
        getattr(atom.aval, "shape", ()) for atom in (*equation.invars, *equation.outvars)
    ]
    if name == "dot_general":
        contracted = equation.params["dimension_numbers"][0][0]
        return math.prod(shapes[-1]) * math.prod(shapes[0][axis] for axis in contracted)
    entries = max(map(math.prod, shapes), default=0)
    if name in _FACTORISATIONS:
        return entries * shapes[0][-1]
    return entries * (1 if name in _CHEAP else _PER_OTHER_ENTRY)
