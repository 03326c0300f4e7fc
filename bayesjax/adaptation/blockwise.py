"""Tuning a Gibbs sweep: every block that has a kernel is tuned by that kernel's scheme."""

import dataclasses
from typing import Any, Self

from bayesjax.adaptation.scheme import Options, Tuning, tuning_for
from bayesjax.arrays import Array, PyTree
from bayesjax.kernels.base import pytree_dataclass, static
from bayesjax.kernels.blocks import KernelBlock
from bayesjax.kernels.sweep import Gibbs, SweepInfo


@pytree_dataclass
class SweepTuning(Tuning):
    parts: dict[int, Tuning]
    """By the block's place in the list."""
    names: tuple[str, ...] = static()

    def apply(self, kernel: Any) -> Gibbs:
        blocks = list(kernel.blocks)
        for index, part in self.parts.items():
            blocks[index] = dataclasses.replace(
                blocks[index], kernel=part.apply(blocks[index].kernel)
            )
        return kernel.replace(blocks=tuple(blocks))

    def update(self, info: SweepInfo, rate: Array) -> Self:
        return self._each(lambda index, part: part.update(info.blocks[self.names[index]], rate))

    def observe(self, legs: Any) -> dict[int, PyTree]:
        return {index: part.observe(legs[index]) for index, part in self.parts.items()}

    def refit(self, rows: dict[int, PyTree], is_settling: Array) -> Self:
        return self._each(lambda index, part: part.refit(rows[index], is_settling))

    def pooled(self) -> Self:
        return self._each(lambda _, part: part.pooled())

    def _each(self, change: Any) -> Self:
        return self.replace(parts={i: change(i, part) for i, part in self.parts.items()})


@tuning_for.register
def _for_sweep(kernel: Gibbs, position: PyTree, options: Options) -> Tuning:
    parts = {
        index: tuning_for(block.kernel, block.place.get(position), options)
        for index, block in enumerate(kernel.blocks)
        if isinstance(block, KernelBlock)
    }
    return SweepTuning(parts, tuple(block.name for block in kernel.blocks))
