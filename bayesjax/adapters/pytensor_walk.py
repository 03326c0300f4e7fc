"""Evaluating a PyTensor graph: in NumPy where its inputs are known, and in JAX elsewhere.

So shapes, masks and all work on the data alone are done before XLA sees the program, and PyTensor
compiles nothing.
"""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bayesjax.adapters.pytensor_dispatch import jax_funcify, jax_sample_fn
from bayesjax.errors import ModelError

# These need sizes as plain numbers, which PyTensor's own functions take only from constants.
_SHAPED: dict[str, Callable] = {
    "Reshape": lambda op, x, shape: jnp.reshape(x, tuple(shape)),
    "Split": lambda op, x, *rest: jnp.split(
        x, np.cumsum(rest[-1][:-1]), int(rest[0]) if len(rest) > 1 else op.axis
    ),
    "PosDefMatrix": lambda op, x: jnp.isfinite(jnp.linalg.cholesky(x)).all(),
}
_SIZES: dict[str, Callable] = {
    "Shape": lambda op, x: np.array(np.shape(x), np.int64),
    "Shape_i": lambda op, x: np.array(np.shape(x)[op.i], np.int64),
}
# Some versions of PyTensor need TensorFlow Probability for these, or give them NaN gradients.
_SPECIAL: dict[str, Callable] = {
    "Softplus": jax.nn.softplus,
    "Erfcx": lambda x: 2 * jnp.exp(x * x + special.log_ndtr(-math.sqrt(2) * x)),
    "Erfcinv": lambda x: -special.ndtri(x / 2) / math.sqrt(2),
}


class Walk:
    """The values of a graph's variables, worked out as they are asked for.

    Those in `data` may differ at the next fit, so neither they nor what follows from them may
    shape the traced program. Random variables draw with `key`, or in NumPy if there is none.
    """

    def __init__(self, values: dict, data: Iterable = (), key: Any = None) -> None:
        self._values, self._data, self._key = dict(values), set(data), key
        self._generator = np.random.default_rng(0)

    def __call__(self, outputs: Sequence[Any]) -> list[Any]:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # of skipped assertions, and of narrower floats
            for node in toposort(outputs, blockers=list(self._values)):
                if all(output in self._values for output in node.outputs):
                    continue
                results = self._apply(node, [self._read(variable) for variable in node.inputs])
                for output, result in zip(node.outputs, results, strict=True):
                    self._values.setdefault(output, result)
                if type(node.op).__name__ not in _SIZES and not self._data.isdisjoint(node.inputs):
                    self._data.update(node.outputs)
        return [self._read(output) for output in outputs]

    def in_jax(self, outputs: Sequence[Any]) -> list[jax.Array]:
        return [self._stage(*pair) for pair in zip(outputs, self(outputs), strict=True)]

    def _read(self, variable: Any) -> Any:
        if variable in self._values:
            return self._values[variable]
        if isinstance(variable.type, RandomType):
            return self._generator
        if isinstance(variable, Constant):
            return variable.data
        return variable.get_value()

    def _apply(self, node: Any, inputs: list[Any]) -> Sequence[Any]:
        op, name = node.op, type(node.op).__name__
        if name in _SIZES:
            return [_SIZES[name](op, *inputs)]
        if isinstance(op, CheckAndRaise):
            return [self._check(node, *inputs)]
        if isinstance(op, RandomVariable) and self._key is not None:
            return [inputs[0], self._draw(node, *inputs[1:])]
        is_known = not any(isinstance(value, jax.Array) for value in inputs)
        if isinstance(op, OpFromGraph) and (is_known or not _has_own_function(op)):
            pairs = list(zip(op.inner_inputs, node.inputs, strict=True))
            data = [inner for inner, outer in pairs if outer in self._data]
            inner = Walk(dict(zip(op.inner_inputs, inputs, strict=True)), data, self._next_key())
            return inner(op.inner_outputs)
        if is_known and not isinstance(
            op.core_op if isinstance(op, Blockwise) else op, HasInnerGraph
        ):
            storage: list[list[Any]] = [[None] for _ in node.outputs]
            op.perform(node, inputs, storage)
            return [cell[0] for cell in storage]
        if isinstance(op, Elemwise):
            results = self._elementwise(node, inputs)
        else:
            function = (
                functools.partial(_SHAPED[name], op) if name in _SHAPED else _function(op, node)
            )
            results = function(*self._operands(node, inputs))
        results = results if isinstance(results, list | tuple) else [results]
        is_traced = any(isinstance(result, jax.core.Tracer) for result in results)
        return results if is_traced else [np.asarray(result) for result in results]

    def _check(self, node: Any, value: Any, *conditions: Any) -> Any:
        """An invalid parameter gives zero density, as it does in PyMC's own samplers."""
        unknown = [holds for holds in conditions if isinstance(holds, jax.Array)]
        fails = not all(np.all(x) for x in conditions if not isinstance(x, jax.Array))
        if not getattr(node.op, "can_be_replaced_by_ninf", False):
            if fails:
                raise ModelError(f"A check of the model fails: {node.op.msg}")
            return value
        if fails:
            return np.full(np.shape(value), -np.inf)
        if not unknown:
            return value
        holds = functools.reduce(jnp.logical_and, map(jnp.all, unknown))
        return jnp.where(holds, self._stage(node.inputs[0], value), -jnp.inf)

    def _elementwise(self, node: Any, inputs: list[Any]) -> Any:
        scalar_op, name = node.op.scalar_op, type(node.op.scalar_op).__name__
        shape = np.broadcast_shapes(*map(np.shape, inputs))
        operands = [
            np.asarray(value).item()
            if variable not in self._data and _is_one_number(value)
            else self._stage(variable, value)
            for variable, value in zip(node.inputs, inputs, strict=True)
        ]
        is_float = node.outputs[0].dtype.startswith("float")
        if name == "Switch" and (branch := self._sure_branch(node, inputs)):
            result = operands[branch]
        elif name == "Pow" and isinstance(operands[1], int | float) and operands[1] % 1 == 0:
            result = operands[0] ** int(operands[1])
        elif name in ("Log", "Log1p") and (logit := _logit_inside(node)) is not None:
            sign = 1 if name == "Log" else -1
            result = jax.nn.log_sigmoid(sign * self._stage(logit, self._read(logit)))
        elif name == "Cast" and is_float:
            result = operands[0]
        else:
            result = (_SPECIAL.get(name) or _function(scalar_op, node))(*operands)
        if len(node.outputs) > 1:
            return [jnp.broadcast_to(one, shape) for one in result]
        return jnp.broadcast_to(jnp.asarray(result, float if is_float else None), shape)

    def _sure_branch(self, node: Any, inputs: list[Any]) -> int | None:
        """The input that a switch takes throughout, for these data and any other valid ones."""
        condition = inputs[0]
        if isinstance(condition, jax.Array) or np.any(condition) != np.all(condition):
            return None
        taken, other = (1, 2) if np.all(condition) else (2, 1)
        guards_support = _is_one_number(inputs[other]) and inputs[other] == -np.inf
        return taken if guards_support or node.inputs[0] not in self._data else None

    def _draw(self, node: Any, size: Any, *parameters: Any) -> jax.Array:
        op, count = node.op, len(node.inputs) - len(parameters)
        staged = [self._stage(*pair) for pair in zip(node.inputs[count:], parameters, strict=True)]
        if size is None:
            batches = (x.shape[: x.ndim - n] for x, n in zip(staged, op.ndims_params, strict=True))
            size = np.broadcast_shapes(*batches)
        dtype = jax.dtypes.canonicalize_dtype(node.outputs[1].dtype)
        return jax_sample_fn(op, node=node)(self._next_key(), tuple(map(int, size)), dtype, *staged)

    def _next_key(self) -> Any:
        if self._key is None:
            return None
        self._key, key = jax.random.split(self._key)
        return key

    def _operands(self, node: Any, inputs: list[Any]) -> list[Any]:
        """Known whole numbers and masks stay known where they may be sizes or axes."""
        size_is_first = type(node.op).__name__ in ("Scan", "Join")
        operands = []
        for position, (variable, value) in enumerate(zip(node.inputs, inputs, strict=True)):
            if isinstance(value, np.ndarray | np.generic):
                if value.dtype.kind == "f" or (position == 0) != size_is_first:
                    value = self._stage(variable, value)
                elif not value.ndim:
                    value = value.item()
            operands.append(value)
        return operands

    def _stage(self, variable: Any, value: Any) -> jax.Array:
        if isinstance(value, jax.Array):
            return value
        value = np.asarray(value)
        dtype = {"f": float, "b": bool}.get(value.dtype.kind, int)
        if value.ndim or variable not in self._data:
            return jnp.asarray(value.astype(jax.dtypes.canonicalize_dtype(dtype)))
        # JAX would write a scalar into the program, where a vector becomes an argument.
        return self._stage(variable, value[None]).reshape(())


def _is_one_number(value: Any) -> bool:
    return not isinstance(value, jax.Array) and np.size(value) == 1


def _logit_inside(node: Any) -> Any:
    """The x of log(sigmoid(x)) or log1p(-sigmoid(x)), which PyTensor's rewrites can miss."""
    name, inputs = _producer(node.inputs[0])
    if type(node.op.scalar_op).__name__ == "Log1p":
        is_scaled = name == "Mul" and len(inputs) == 2 and isinstance(inputs[0], Constant)
        if name != "Neg" and not (is_scaled and np.all(inputs[0].data == -1)):
            return None
        name, inputs = _producer(inputs[-1])
    return inputs[0] if name == "Sigmoid" else None


def _producer(variable: Any) -> tuple[str, list[Any]]:
    """The elementwise operation behind `variable` and any new leading axes, and its inputs."""
    node = variable.owner
    if node is not None and getattr(node.op, "is_left_expand_dims", False):
        return _producer(node.inputs[0])
    if node is None or not isinstance(node.op, Elemwise):
        return "", []
    return type(node.op.scalar_op).__name__, node.inputs


def _has_own_function(op: Any) -> bool:
    return jax_funcify.dispatch(type(op)) is not jax_funcify.dispatch(OpFromGraph)


def _function(op: Any, node: Any) -> Callable:
    try:
        return jax_funcify(op, node=node)
    except NotImplementedError as error:
        raise ModelError(
            f"PyTensor cannot run the operation {op} in JAX. Rewrite the part of the model that "
            f"uses it, or register a function for it with jax_funcify. PyTensor says: {error}"
        ) from error
