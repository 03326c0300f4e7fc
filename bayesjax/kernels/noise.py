"""The randomness of one Hamiltonian transition."""

from typing import NamedTuple

from bayesjax.arrays import Array

NUM_UNIFORMS = 2


class Noise(NamedTuple):
    """A standard normal momentum, and two uniform numbers on [0, 1) for the stopping rule."""

    momentum: Array
    uniforms: Array
