"""What to tell the user when a log density cannot be traced."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesjax.arrays import is_real
from bayesjax.errors import ModelError
from bayesjax.models.data import Data, data_name, describe_non_finite
from bayesjax.models.frames import Table
from bayesjax.trees import Path, suggest_name

_REMEDIES: dict[type[Exception], str] = {
    jax.errors.TracerBoolConversionError: (
        "uses Python's `if`, `while`, `and`, `or`, `min` or `max` on a traced value. Use "
        "jnp.where or jax.lax.cond, and declare the bounds of a parameter in `constraints`."
    ),
    jax.errors.TracerArrayConversionError: (
        "hands a traced value to NumPy, SciPy or pandas, or indexes a NumPy array with one. Use "
        "jax.numpy and jax.scipy in their place, and pass arrays in `data`."
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "selects entries with a mask that depends on the parameters. Keep the shape fixed with "
        "jnp.where(mask, terms, 0)."
    ),
    jax.errors.TracerIntegerConversionError: (
        "uses a traced value as a size or as the index of a list. Sizes cannot depend on the "
        "parameters; to index a list, make it a JAX array first."
    ),
    jax.errors.ConcretizationTypeError: (
        "turns a traced value into a Python number, as float() and the math module do. Use "
        "jax.numpy in their place."
    ),
}


class VariableFailure(Exception):
    """The function of one variable of a `Model` raised the error that is this one's cause."""

    def __init__(self, name: str, position: int, hint: str = "") -> None:
        super().__init__(name)
        self.name = name
        self.position = position
        self.hint = hint


def check_signature(logdensity: Callable, has_data: bool) -> None:
    """Raise unless `logdensity` takes the arguments that it is going to get."""
    if not callable(logdensity):
        raise ModelError(f"The log density is {logdensity!r:.60}. It must be a function.")
    try:
        inspect.signature(logdensity, follow_wrapped=False).bind(*range(1 + has_data))
    except TypeError as error:
        call = (
            "logdensity(params, data), since `data` is given"
            if has_data
            else "logdensity(params), since no `data` is given"
        )
        raise ModelError(f"The log density cannot be called as {call}: {error}.") from None


def as_scalar(value: Any) -> Any:
    """What the log density returned, if that is one real number."""
    if isinstance(value, numbers.Real):
        return value
    if not isinstance(value, jax.Array | np.ndarray) or not is_real(value):
        found = f"an array of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
        hint = " Is `return` missing?" if value is None else ""
        raise ModelError(f"The log density must return one real number, not {found}.{hint}")
    if value.size != 1:
        raise ModelError(
            f"The log density returned an array of shape {value.shape}, and must return one "
            "number. Add up its terms with jnp.sum."
        )
    return value.reshape(()) if value.ndim else value


def not_differentiable(error: Exception) -> str:
    """The message for a density that has a value but no gradient."""
    return (
        "JAX cannot differentiate the log density. Replace a `while_loop` by a `scan` of fixed "
        "length, and give a callback a derivative with jax.custom_jvp. Or sample "
        f'with method="metropolis", which needs no gradient. JAX says: {_gist(error)}'
    )


def explain_failure(error: Exception, parameters: list[Path], data: Data) -> str:
    """The cause of `error`, which the user's code raised, and the remedy where one is known."""
    if isinstance(error, VariableFailure):
        cause = _explain(f"The function for '{error.name}'", error.__cause__, data)
        return f"{error.hint} {cause}".strip()
    if (name := _missing_name(error)) is not None:
        paths = parameters + data.paths
        return _explain_missing_name(name, [key for path in paths for key in path])
    return _explain("The log density", error, data)


def _explain(subject: str, error: Any, data: Data) -> str:
    if isinstance(error, ModelError):
        return f"{subject} failed. {error}"
    for kind, remedy in _REMEDIES.items():
        if isinstance(error, kind):
            return f"{subject} {remedy}"
    sentences = [f"{subject} raised {type(error).__name__}: {_gist(error)}"]
    if isinstance(error, AttributeError) and isinstance(error.obj, jax.Array | np.ndarray):
        sentences.append("Parameters and columns arrive as plain arrays: use them as they are.")
    elif isinstance(error, TypeError | IndexError | ValueError):
        sentences += _data_hints(str(error), data)
    return "\n".join(sentences)


def _missing_name(error: Exception) -> object:
    if isinstance(error, KeyError) and error.args:
        return error.args[0]
    if isinstance(error, AttributeError) and isinstance(error.obj, Table):
        return error.name
    return None


def _explain_missing_name(name: object, known: list[Any]) -> str:
    if name in known:
        return (
            f"The log density looks for '{name}' in the wrong place. Check whether it belongs to "
            "the parameters, which are the first argument, or to the data, which are the second."
        )
    return (
        f"The log density asks for '{name}', which is in neither the parameters nor the data. "
        + suggest_name(name, known)
    )


def _data_hints(message: str, data: Data) -> list[str]:
    hints = []
    if "integer" in message:
        for path, array in data.arrays.items():
            if gap := describe_non_finite(data_name(path), array):
                hints.append(f"Note that {gap}, so it holds floats. Drop or fill those entries.")
            elif "Index" in message and array.dtype.kind == "f" and (array % 1 == 0).all():
                hints.append(f"Note that {data_name(path)} holds floats. Use .astype(int).")
    if any(
        sign in message
        for sign in ("abstract array", "dtype object", "with type object", "dtype <U", "'str'")
    ):
        hints.append(
            "Text and dates cannot enter arithmetic or serve as indices. Turn them into numbers "
            "first, as np.unique(column, return_inverse=True) does."
        )
    return hints


def _gist(error: Exception) -> str:
    return str(error).strip()[:600]
