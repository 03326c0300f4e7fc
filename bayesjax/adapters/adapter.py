"""The two entry points, and the steps from either library's model to a Target."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesjax.adapters import screening
from bayesjax.adapters.foreign import ForeignJoint
from bayesjax.errors import ModelError
from bayesjax.extras import require
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target, assemble_target


def from_numpyro(model: Callable, /, *args: Any, **kwargs: Any) -> "Adapter":
    """A NumPyro model with the arguments that `mcmc.run` would get, for `sample` and the rest.

    The latent variables must be continuous. The arguments are read afresh at each fit.
    """
    require("numpyro", "from_numpyro")
    from bayesjax.adapters.numpyro_joint import NumPyroJoint

    if not callable(model):
        raise ModelError(
            f"The model is {model!r:.60}. Pass the function itself, and then its arguments: "
            "from_numpyro(model, x, y=y)."
        )
    return Adapter("from_numpyro", functools.partial(NumPyroJoint, model, args, kwargs))


def from_pymc(model: Any = None) -> "Adapter":
    """A `pymc.Model`, by default that of the enclosing `with` block, for `sample` and the rest.

    The latent variables must be continuous. Each fit reads the present values of `pm.Data`.
    """
    pymc = require("pymc", "from_pymc")
    from bayesjax.adapters.pymc_graphs import GraphReader
    from bayesjax.adapters.pymc_joint import PyMCJoint

    if model is None:
        model = pymc.Model.get_context(error_if_none=False)
    if not isinstance(model, pymc.Model):
        raise ModelError(
            f"The model is {model!r:.60}. Pass a pymc.Model, or call from_pymc in its `with` block."
        )
    return Adapter("from_pymc", functools.partial(PyMCJoint, GraphReader(model)))


@dataclasses.dataclass(frozen=True, eq=False)
class Adapter:
    """Another library's model, with its data."""

    maker: str
    read: Callable[[np.dtype], ForeignJoint] = dataclasses.field(repr=False)

    def to_target(
        self,
        init: Any = None,
        *,
        starts: Any = None,
        data: Any = None,
        constraints: Any = None,
        dtype: Any = np.float64,
        gradient: bool = True,
    ) -> Target:
        """Check and trace the model as it now is."""
        if data is not None:
            raise ModelError(
                f"The result of {self.maker} holds its own data, so it takes no `data`. For other "
                "data, call from_numpyro again, or use pm.set_data."
            )
        if constraints is not None:
            raise ModelError(
                f"The result of {self.maker} takes no `constraints`: they come from the model."
            )
        width = np.dtype(dtype)
        with computing_in(width):
            joint = self.read(width)
            origin = np.zeros((1, joint.layout.dimension))
            target = assemble_target(joint, origin, joint.numbers, width, gradient, source=self)
            target = dataclasses.replace(
                target,
                points=screening.starting_points(target, init, starts),
                # The shapes of observed variables were checked exactly.
                warnings=target.warnings if joint.has_factors else (),
            )
            joint.inspect(target)
            screening.require_valid_indices(target)
            screening.require_possible_data(target)
        return target
