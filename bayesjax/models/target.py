"""The Target: all that an inference method knows about a model."""

import functools
import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bayesjax.arrays import is_key
from bayesjax.errors import ModelError
from bayesjax.models import explanations, precision
from bayesjax.models.batches import build_in_groups, constants_for
from bayesjax.models.broadcasts import broadcast_warnings
from bayesjax.models.data import Data, data_name
from bayesjax.models.density import Density
from bayesjax.models.fingerprints import describe_array
from bayesjax.models.gradients import trace_value, trace_value_and_grad
from bayesjax.models.indices import stray_label_faults
from bayesjax.models.joint import FunctionJoint, Joint
from bayesjax.models.layout import Layout, lay_out
from bayesjax.models.lifted import Lifted
from bayesjax.models.program import Trace, select_outputs, trace_program
from bayesjax.models.recording import map_points
from bayesjax.models.sketches import trace_once
from bayesjax.models.tracing import trace_with_data


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """A log density on an unconstrained vector, and the way back to the user's parameters.

    `log_density`, `natural` and the other functions are pytrees whose leaves are the data, so a
    compiled program that takes them as arguments serves new data too. Each takes one vector.
    Those that the source cannot supply are None.
    """

    density: Density
    joint: Joint
    points: np.ndarray  # `init` or `starts`, unconstrained: (1 or chains, dimension)
    notes: tuple[str, ...]  # worth knowing about the fit
    warnings: tuple[str, ...]  # reasons not to trust it
    source: Any
    data: Any  # as the user gave them
    numbers: Data  # our copy of those
    trace: Trace

    @property
    def layout(self) -> Layout:
        return self.joint.layout

    @property
    def dimension(self) -> int:
        return self.layout.dimension

    @property
    def dtype(self) -> np.dtype:
        return self.density.dtype

    @property
    def sites(self) -> tuple[Any, ...]:
        """The variables of a `Model`, parents first."""
        return self.joint.sites

    @property
    def derived(self) -> tuple[str, ...]:
        """The recorded values that are functions of the sampled ones."""
        return self.joint.derived

    @cached_property
    def discrete(self) -> np.ndarray:
        """Which coordinates hold whole numbers."""
        mask, slices = np.zeros(self.dimension, bool), self.layout.slices
        for name in self.joint.discrete:
            mask[slices[name]] = True
        return mask

    @cached_property
    def observed(self) -> dict[str, np.ndarray]:
        """The observations. Those with missing entries are masked arrays."""
        return self.joint.observed(self.numbers.rebuild(self.numbers.arrays))

    @property
    def fixed(self) -> dict[str, np.ndarray]:
        """Masks of the entries that need not vary: constants by construction, and derived ones."""
        masks = {p.name: p.constraint.fixed(p.shape) for p in self.layout.parameters}
        if self.derived:
            types = jax.tree.unflatten(self.natural.outputs, self.natural.program.jaxpr.outvars)
            masks |= {name: np.ones(types[name].aval.shape, bool) for name in self.derived}
        return {name: mask for name, mask in masks.items() if mask.any()}

    @property
    def inputs(self) -> tuple[tuple[str, Any], ...]:
        """The arrays that the density reads, named and as given."""
        labelled: list[Any] = list(zip(self.trace.labels, self.trace.constants, strict=True))
        labelled += [(None, constant) for constant in self.trace.embedded]
        return tuple(
            (f"a closed-over array of shape {array.shape}", array)
            if path is None
            else (data_name(path), self.numbers.arrays[path])
            for path, array in labelled
            if not is_key(array)
        )

    @property
    def stray_label(self) -> str | None:
        """What is wrong with a vector of indices among the inputs, if anything is."""
        return next(stray_label_faults(self.trace, self.numbers.arrays), None)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the program, the names and the data, the same in every process."""
        names = [(parameter.name, parameter.shape) for parameter in self.layout.parameters]
        arrays = [(name, describe_array(array)) for name, array in self.inputs]
        text = repr((self.density.program.digest, str(self.dtype), names, arrays))
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def log_density(self) -> Density:
        """The log density, Jacobian included."""
        return self.density

    @cached_property
    def log_jacobian(self) -> Lifted:
        return self.part("log_jacobian")

    @cached_property
    def natural(self) -> Lifted:
        """The named values on the natural scale, with any derived ones."""
        return self.part("natural")

    @cached_property
    def log_prior(self) -> Lifted | None:
        """The log prior, Jacobian included."""
        return self.part("log_prior")

    @cached_property
    def log_likelihood(self) -> Lifted | None:
        """The rest of the log density, free terms included."""
        return self.part("log_likelihood")

    @cached_property
    def pointwise(self) -> Lifted | None:
        """The terms of each observed variable. A masked one gives its seen terms, in a vector."""
        every_term = self.part("pointwise")
        if not any(map(np.ma.is_masked, self.observed.values())):
            return every_term

        def seen_terms(_: Any, x: jax.Array) -> dict[str, jax.Array]:
            terms = every_term(x)
            return {name: _drop_masked(terms[name], self.observed[name]) for name in terms}

        return self.lift(seen_terms, self.points[0])

    @cached_property
    def draw_prior(self) -> Lifted | None:
        """An unconstrained vector from the prior, as a function of a key."""
        if self.joint.draw_prior is None:
            return None
        key = jax.eval_shape(jax.random.key, 0)
        return self.lift(self.joint.draw_prior, key, name="draw_prior")

    def lift(self, function: Callable, *examples: Any, name: Hashable = None) -> Lifted:
        """`function(data, *args)` as a pytree function of arguments shaped like `examples`.

        With a `name`, the trace is shared by the models that have this one's sketch. The name must
        then tell apart all else that the function reads, and the shapes of `examples`.
        """
        method = functools.partial(trace_program, rules=self.trace.rules)
        trace = trace_once(
            self.joint.sketch,
            name and (name, self.trace.rules),
            self.numbers,
            lambda: self._trace(method, lambda data, args: function(data, *args), examples),
            lambda: self.joint.is_as_sketched(self.numbers, self.dtype),
        )
        return self._lifted(trace, trace.constants, examples)

    def require_unchanged(self) -> None:
        """Raise if the model would now compute something else. `lift` runs its code afresh."""
        if self.joint.is_as_sketched(self.numbers, self.dtype):
            return
        now = self._trace(trace_value, self.joint.parts, self.points[0])
        if _summarise(now) != _summarise(self.trace):
            raise ModelError(
                "A global or closed-over value that the model reads has changed since it was "
                "fitted. Restore it, or pass it in `data`, of which a fit keeps its own copy."
            )

    def constrain(self, x: ArrayLike) -> Any:
        """The user's pytree from (..., dimension), in NumPy. Its leaves may be views of `x`."""
        if self.joint.recorded is not None:
            return self.named(map_points(self.natural, np.asarray(x)))
        with np.errstate(all="ignore"):
            return self.layout.constrain(self.layout.split(np.asarray(x)))

    def named(self, tree: Any) -> dict[str, Any]:
        """The leaves of a pytree like the user's, by display name, in the order written."""
        if self.joint.recorded is None:
            return self.layout.named(tree)
        return {name: tree[name] for name in self.joint.recorded if name in tree}

    def coordinate_name(self, coordinate: int) -> str:
        """What messages call an unconstrained coordinate."""
        return self.layout.coordinate_name(coordinate)

    def explain_bad_start(self, x: ArrayLike) -> str:
        """Why the density or its gradient is not finite at `x`. This may compile."""
        return explanations.explain_bad_start(self, np.array(x, self.dtype))

    def precision_problems(
        self, x: ArrayLike, scale: ArrayLike, log_density: float = 0.0
    ) -> list[str]:
        """Where float32 rounding is comparable to the posterior.

        `x` is a typical unconstrained point, `scale` the standard deviation of each coordinate,
        and `log_density` a typical value of the density.
        """
        x, scale = np.asarray(x, np.float64), np.asarray(scale, np.float64)
        return explanations.precision_problems(self, x, scale, log_density)

    def _trace(self, method: Callable, function: Callable, example: Any) -> Trace:
        width, concrete = self.trace.width, self.trace.concrete
        with precision.computing_in(self.dtype):
            return trace_with_data(
                method, function, self.numbers, example, width, concrete=concrete
            )

    def part(self, name: str) -> Any:
        """The function behind one entry of `Joint.parts`, or None. It needs no new trace."""
        whole = self.trace.whole
        _, positions = jax.tree.unflatten(whole.outputs, range(whole.outputs.num_leaves))
        if name not in positions:
            return None
        part = select_outputs(whole, positions[name], self.trace.rules or ())
        part = replace(part, width=self.trace.width)
        return self._lifted(part, constants_for(part, self.numbers), (self.points[0],))

    def _lifted(self, trace: Trace, constants: list[Any], examples: tuple) -> Lifted:
        # The first use may come inside the caller's own trace, whose tracers must not be kept.
        with precision.computing_in(self.dtype), jax.ensure_compile_time_eval():
            leaves = tuple(jax.device_put(constants))
        inputs = jax.tree.structure(examples)
        return Lifted(leaves, trace.program, self.dtype, trace.width, inputs, trace.outputs)


def _summarise(trace: Trace) -> tuple:
    pairs = zip(trace.whole.labels, trace.whole.constants, strict=True)
    closed_over = [describe_array(constant) for label, constant in pairs if label is None]
    return trace.whole.program.digest, closed_over


def _drop_masked(terms: jax.Array, observed: np.ndarray) -> jax.Array:
    if not np.ma.is_masked(observed):
        return terms
    masked = np.ma.getmaskarray(observed).reshape(terms.size, -1).any(axis=1)
    return terms.ravel()[np.flatnonzero(~masked)]


def build_target(
    source: Any,
    init: Any = None,
    *,
    starts: Any = None,
    data: Any = None,
    constraints: Any = None,
    dtype: DTypeLike = np.float64,
    gradient: bool = True,
) -> Target:
    """Check and trace a log density, a `Model`, or anything else with a `to_target` method.

    `init` is one point on the natural scale, and `starts` one for each chain along a leading
    axis. `constraints` mirrors their structure, and may leave out any part of it. Without
    `gradient`, only the value is traced.
    """
    width = precision.float_width(dtype)
    if hasattr(source, "to_target"):
        return source.to_target(
            init, starts=starts, data=data, constraints=constraints, dtype=width, gradient=gradient
        )
    layout, points = lay_out(init, starts, constraints)
    joint = FunctionJoint(source, layout, data is not None)
    target = assemble_target(joint, points, Data(data), width, gradient, source=source, data=data)
    return _warning_of_labels(target)


def _warning_of_labels(target: Any) -> Any:
    fault = target.stray_label if isinstance(target, Target) else None
    return replace(target, warnings=(*target.warnings, fault)) if fault else target


def assemble_target(
    joint: Joint,
    points: np.ndarray,
    numbers: Data,
    dtype: np.dtype,
    gradient: bool,
    *,
    source: Any,
    data: Any = None,
) -> Target:
    """The Target of any front end. `points` are unconstrained starts, (1 or chains, dimension)."""
    if np.abs(points).max() > np.finfo(dtype).max:
        raise ModelError(f"A starting value is too large for {dtype}. Rescale the parameter.")
    method = trace_value_and_grad if gradient else trace_value
    paths = [parameter.path for parameter in joint.layout.parameters]
    with precision.computing_in(dtype):
        trace = trace_once(
            joint.sketch,
            ("parts", gradient),
            numbers,
            lambda: trace_with_data(
                method, joint.parts, numbers, points[0], dtype, code=joint.code, parameters=paths
            ),
        )
        constants = tuple(jax.device_put(trace.constants))
    return Target(
        density=Density(constants, trace.program, dtype),
        joint=joint,
        points=points.astype(dtype),
        notes=() if trace.width == dtype else (precision.NARROWED_NOTE,),
        warnings=broadcast_warnings(trace.program),
        source=source,
        data=data,
        numbers=numbers,
        trace=trace,
    )


def build_targets(
    source: Any,
    init: Any = None,
    *,
    starts: Any = None,
    data: Any,
    constraints: Any = None,
    dtype: DTypeLike = np.float64,
    gradient: bool = True,
) -> list[Target | ModelError]:
    """A Target, or what is wrong with its data, for each entry of the leading axis of `data`.

    The model is traced once, or once for each value of data that it uses as a size. The
    densities hold NumPy views of the data; `stack_densities` joins them for `jax.vmap`.
    """
    width = precision.float_width(dtype)
    options = {"starts": starts, "data": data, "constraints": constraints, "dtype": width}
    if hasattr(source, "to_targets"):
        return source.to_targets(init, gradient=gradient, **options)
    if hasattr(source, "to_target"):
        raise ModelError("This model holds its own data, so it cannot take a batch of data sets.")
    layout, points = lay_out(init, starts, constraints)
    joint = FunctionJoint(source, layout, True)
    targets = build_in_groups(
        Data(data), lambda one: assemble_target(joint, points, one, width, gradient, source=source)
    )
    return list(map(_warning_of_labels, targets))
