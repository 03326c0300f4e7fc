"""How the results of a traced function depend on some of its arguments, proved step by step.

An operation without a rule here proves nothing, so its results count as arbitrary functions.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.gibbs.sources import Sources, follow, moved_operands
from bayesjax.models.host import Step, shared, tape_of
from bayesjax.models.host_rules import ELEMENTWISE
from bayesjax.models.lifted import Lifted
from bayesjax.models.program import types_of

_EXPONENTS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0, "neg": 1.0}
_SUMS = ("add", "add_any", "sub")


class Form(NamedTuple):
    """What holds of every entry of a value. Below, b and c do not depend on the variable v."""

    is_affine: bool = False
    """It is b plus a linear function of v."""
    power: float | None = None
    """It is c * element ** power, for one element of a positive v."""
    is_copy: bool = False
    """It is an element of v."""
    is_partial: bool = False
    """Some entries may be b, in place of the last two."""


class Reach(NamedTuple):
    """How a value depends on a variable."""

    sources: Sources = None
    choice: int | None = None
    """Set if each entry reads one element, which other variables choose. Equal choices agree."""
    form: Form = Form()

    @property
    def reads_one(self) -> bool:
        """Whether no entry reads more than one element."""
        return self.choice is not None or self.reads_one_fixed

    @property
    def reads_one_fixed(self) -> bool:
        """Whether the data alone decide which that is."""
        return self.sources is not None and len(self.sources) == 1


class Dependence:
    """`results` holds those of the function that follow from the data alone, and else None."""

    def __init__(self, function: Lifted) -> None:
        self._function, self._tape = function, tape_of(function.program)
        self._known: dict[int, Any] = {}
        count, size = len(function.constants), function.inputs.num_leaves
        self.arguments = function.inputs.unflatten(range(count, count + size))
        """The number of each argument, in their structure."""
        results = self._tape.run(
            [*map(shared, function.constants), *[None] * size],
            watch=lambda step, operands: self._known.update(
                zip(step.inputs, operands, strict=True)
            ),
        )
        self.results = function.outputs.unflatten([x if x is None else x[0] for x in results])

    def on(self, numbers: Sequence[int]) -> Any:
        """A `Reach` for each result that depends on these arguments, and None for the others.

        Their elements are counted through, in the order given.
        """
        tape, found, first = self._tape, {}, 0
        for number in numbers:
            shape = types_of(self._function.program.jaxpr.invars)[number].shape
            elements = np.arange(first, first := first + math.prod(shape), dtype=np.int32)
            form = Form() if number in tape.custom else Form(True, 1.0, True)
            found[number] = Reach(elements.reshape(1, *shape), None, form)
        for step in tape.steps:
            if read := {place: found[n] for place, n in enumerate(step.inputs) if n in found}:
                known = [self._known[number] for number in step.inputs]
                for number, reach in zip(step.outputs, _through(step, read, known), strict=True):
                    # Statistics come from derivatives, which a custom rule may not leave true.
                    found[number] = reach._replace(form=Form()) if number in tape.custom else reach
        return jax.tree.unflatten(self._function.outputs, map(found.get, tape.outputs))


def _through(step: Step, read: dict[int, Reach], known: list[Any]) -> list[Reach]:
    sources = follow(step, {place: reach.sources for place, reach in read.items()}, known)
    moved = moved_operands(step)
    if all(place in moved for place in read):
        form = _moved_form([reach.form for reach in read.values()], len(read) < len(moved))
        reads_one = all(reach.reads_one for reach in read.values())
        pairs = zip(sources, step.outputs, strict=True)
        return [Reach(found, number if reads_one else None, form) for found, number in pairs]
    choices = {reach.choice for reach in read.values()}
    choice = choices.pop() if len(choices) == 1 and step.name in ELEMENTWISE else None
    reaches = [Reach(found, choice) for found in sources]
    forms = {place: reach.form for place, reach in read.items()}
    return [
        reach._replace(form=_computed_form(step, forms, known, reach.reads_one))
        for reach in reaches
    ]


def _moved_form(forms: list[Form], mixes_in_others: bool) -> Form:
    powers = {form.power for form in forms}
    return Form(
        is_affine=all(form.is_affine for form in forms),
        power=powers.pop() if len(powers) == 1 else None,
        is_copy=all(form.is_copy for form in forms),
        is_partial=mixes_in_others or any(form.is_partial for form in forms),
    )


def _computed_form(step: Step, forms: dict[int, Form], known: list[Any], reads_one: bool) -> Form:
    name, (first, *others) = step.name, forms.values()
    if name in ("convert_element_type", "copy"):
        return first if jnp.issubdtype(step.output_type.dtype, np.floating) else Form()
    is_scaled = not others and (
        name in ("mul", "neg", "dot_general", "reduce_sum", "cumsum")
        or (name, *forms) in (("div", 0), ("triangular_solve", 1))
    )
    is_affine = (is_scaled or name in _SUMS) and all(form.is_affine for form in forms.values())
    power = _power(step, forms, known) if reads_one else None
    return Form(is_affine, power, False, first.is_partial)


def _power(step: Step, forms: dict[int, Form], known: list[Any]) -> float | None:
    name = step.name
    powers = {place: form.power for place, form in forms.items() if form.power is not None}
    if len(powers) < len(forms) or (len(forms) > 1 and any(f.is_partial for f in forms.values())):
        return None
    left, right = powers.get(0, 0.0), powers.get(1, 0.0)
    if name in ("mul", "div"):
        return left + right if name == "mul" else left - right
    if name in _SUMS:
        return left if left == right else None
    if name == "integer_pow":
        return left * step.params["y"]
    if name == "pow" and known[1] is not None and known[1].size == 1:
        return left * known[1].item()
    return left * _EXPONENTS[name] if name in _EXPONENTS else None
