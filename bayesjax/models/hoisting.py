"""Doing once, ahead of a sampler's loop, the work that depends on the data alone."""

from dataclasses import replace
from typing import Any, TypeVar

import jax

from bayesjax.models.compiled import compile_once
from bayesjax.models.lifted import Lifted
from bayesjax.models.program import split_stages, types_of

T = TypeVar("T")


def hoisted(tree: T) -> T:
    """`tree` with each `Lifted` replaced by an equal one whose constants hold such results."""
    leaves, structure = jax.tree.flatten(tree, is_leaf=lambda node: isinstance(node, Lifted))
    functions = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, Lifted)}
    early = {}
    for index, function in functions.items():
        before, after = split_stages(function.program, len(function.constants))
        leaves[index] = replace(function, program=after)
        early[index] = replace(
            function,
            program=before,
            inputs=jax.tree.structure(()),
            outputs=jax.tree.structure((0,) * len(before.jaxpr.outvars)),
        )
    for index, results in compile_once(_run_all, early)(early).items() if early else ():
        leaves[index] = replace(leaves[index], constants=results)
    return jax.tree.unflatten(structure, leaves)


def _run_all(functions: dict[int, Lifted]) -> dict[int, tuple[Any, ...]]:
    def run(function: Lifted) -> tuple[Any, ...]:
        types = types_of(function.program.jaxpr.outvars)
        return tuple(
            x if x.dtype == kind.dtype else x.astype(kind.dtype)
            for x, kind in zip(function(), types, strict=True)
        )

    return {index: run(function) for index, function in functions.items()}
