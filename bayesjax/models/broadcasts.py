"""Finding a column of shape (n, 1) that met a vector of shape (n,) by accident."""

from bayesjax.models.jaxprs import Equation, needed_equations
from bayesjax.models.program import Program

_RESHAPES = ("broadcast_in_dim", "reshape")


def broadcast_warnings(program: Program) -> tuple[str, ...]:
    """A warning if the density forms all n * n pairs of the two, and only adds them up.

    A column that the density makes itself, as in `x[:, None]`, shows intent and is let be.
    """
    equations, _ = needed_equations(program.jaxpr.eqns, program.jaxpr.outvars[:1])
    made_columns: set[int] = set()
    promoted_rows: set[int] = set()
    for position, equation in enumerate(equations):
        size = _accidental_size(equation, made_columns, promoted_rows)
        if size and _is_only_summed(equations[position:], size):
            return (
                f"The log density broadcasts an array of shape ({size}, 1) against one of shape "
                f"({size},) and sums all {size} x {size} pairs, so each observation is compared "
                "with every prediction. Flatten the column with .ravel(). If all pairs are "
                "meant, pass it flat and write column[:, None].",
            )
        _track_origins(equation, made_columns, promoted_rows)
    return ()


def _shape(variable: object) -> tuple[int, ...]:
    return getattr(getattr(variable, "aval", None), "shape", ())


def _track_origins(equation: Equation, made_columns: set[int], promoted_rows: set[int]) -> None:
    inputs = set(map(id, equation.invars))
    is_reshape = equation.primitive.name in _RESHAPES
    for output in equation.outvars:
        if len(shape := _shape(output)) != 2:
            continue
        if shape[1] == 1 and equation.primitive.name != "dot_general":
            columns = {id(variable) for variable in equation.invars if _shape(variable) == shape}
            if not columns or columns & made_columns:
                made_columns.add(id(output))
        elif shape[0] == 1 and (is_reshape or inputs & promoted_rows):
            source = _shape(equation.invars[0])
            if not is_reshape or len(source) == 1:
                promoted_rows.add(id(output))


def _accidental_size(equation: Equation, made_columns: set[int], promoted_rows: set[int]) -> int:
    """n if `equation` spreads a given column and a vector into an (n, n) array, else 0."""
    for output in equation.outvars:
        shape = _shape(output)
        if len(shape) == 2 and shape[0] == shape[1] > 1:
            size = shape[0]
            operands = [(id(variable), _shape(variable)) for variable in equation.invars]
            has_column = any(s == (size, 1) and i not in made_columns for i, s in operands)
            has_row = any(
                s == (size,) or (s == (1, size) and i in promoted_rows) for i, s in operands
            )
            return size if has_column and has_row else 0
    return 0


def _is_only_summed(equations: list[Equation], size: int) -> bool:
    """Whether the square result of the first equation passes, entry by entry, into a total."""
    squares = set(map(id, equations[0].outvars))
    for equation in equations[1:]:
        if not any(id(v) in squares and _shape(v) == (size, size) for v in equation.invars):
            continue
        name, shape = equation.primitive.name, _shape(equation.outvars[0])
        if name == "reduce_sum" and shape == ():
            continue
        if name == "dot_general" or shape != (size, size):
            return False
        squares.update(map(id, equation.outvars))
    return True
