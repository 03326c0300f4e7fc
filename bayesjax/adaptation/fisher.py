"""The metric that minimises the Fisher divergence (Seyboldt et al., arXiv:2603.18845).

With scatter `Cx` of positions and `Cg` of gradients, the inverse mass matrix `S` solves
`S Cg S = Cx`. That is exact for a Gaussian from little more than d points, stationary or not,
and indifferent to the scale of any coordinate. Arguments are rows, centred or differenced, with
shape (..., row, coordinate); leading axes are fitted apart.
"""

from typing import NamedTuple

import numpy as np

from bayesjax.arrays import Array, namespace

_FLAT = 1e-8


class Spectrum(NamedTuple):
    """The factor `diag(scale) · (I + Σ (stretch[k] - 1) uₖ uₖᵀ)`, strongest direction first."""

    scale: Array
    directions: Array
    stretch: Array

    @classmethod
    def diagonal(cls, scale: Array) -> "Spectrum":
        none = scale[..., None, :][..., :0, :]
        return cls(scale, none, none[..., 0])

    def keeping(self, kept: Array) -> "Spectrum":
        """Drops the directions where `kept` is false, without changing shapes."""
        return self._replace(stretch=namespace(self.scale).where(kept, self.stretch, 1))

    def whiten(self, positions: Array, gradients: Array) -> tuple[Array, Array]:
        """Rows in the coordinates where this metric is the identity."""
        return (
            self._stretched(positions / self.scale, 1 / self.stretch),
            self._stretched(gradients * self.scale, self.stretch),
        )

    def _stretched(self, rows: Array, stretch: Array) -> Array:
        if not stretch.size:
            return rows
        return rows + (rows @ self.directions.mT * (stretch - 1)) @ self.directions


def sum_squares(rows: Array) -> Array:
    return namespace(rows).einsum("...ij,...ij->...j", rows, rows)


def fit_scale(positions: Array, gradients: Array, spread: Array, limit: Array, old: Array) -> Array:
    """The diagonal solution, up to `limit`.

    A gradient that does not vary, as on a flat or linear density, leaves only the `spread` of the
    positions to go by. A coordinate that did not move, or that overflowed, keeps its `old` scale.
    """
    xp = namespace(positions)
    response = sum_squares(gradients)
    fisher = xp.sqrt(xp.sqrt(sum_squares(positions)) / xp.sqrt(response))
    scale = xp.minimum(xp.where(response > 0, fisher, spread), limit)
    return xp.where(xp.isfinite(scale) & (scale > 0), scale, old)


def fit_spectrum(positions: Array, gradients: Array, scale: Array, capacity: int) -> Spectrum:
    """The full solution, cut to its `capacity` strongest directions after dividing by `scale`."""
    xp = namespace(positions)
    if capacity == 0:
        return Spectrum.diagonal(scale)
    rows = xp.stack([positions / scale[..., None, :], gradients * scale[..., None, :]])
    rows = xp.where(xp.isfinite(rows), rows, 0)
    largest = xp.max(xp.abs(rows), axis=(0, -2, -1), keepdims=True)
    positions, gradients = rows / (largest + xp.finfo(rows.dtype).tiny)
    # A coordinate with no gradient to speak of is taken to be as wide as `scale` says.
    is_flat = sum_squares(gradients) < _FLAT * sum_squares(positions)
    gradients = xp.where(is_flat[..., None, :], -positions, gradients)

    basis = _promising_subspace(positions, gradients, capacity + capacity // 2)
    if basis is not None:
        positions, gradients = positions @ basis, gradients @ basis
    eigenvalues, vectors = _solve(positions, gradients)
    order = xp.argsort(-xp.abs(xp.log(eigenvalues)), axis=-1, stable=True)[..., :capacity]
    directions = xp.take_along_axis(vectors.mT, order[..., None], axis=-2)
    stretch = xp.sqrt(xp.take_along_axis(eigenvalues, order, axis=-1))
    return Spectrum(scale, directions if basis is None else directions @ basis.mT, stretch)


def _promising_subspace(positions: Array, gradients: Array, size: int) -> Array | None:
    """Orthonormal columns to fit within, so that no large d×d matrix is formed. None means all."""
    xp = namespace(positions)
    count, dimension = positions.shape[-2:]
    if 2 * count < min(size, dimension):
        return xp.linalg.qr(xp.concat([positions, gradients], axis=-2).mT)[0]
    if dimension <= size:
        return None
    # The scatter of z + g along a direction is the Fisher divergence that fitting it can remove.
    residuals = positions + gradients
    some = np.linspace(0, count - 1, min(size, count)).astype(int)
    basis = xp.linalg.qr(residuals[..., some, :].mT)[0]
    return basis if count <= size else xp.linalg.qr(residuals.mT @ (residuals @ basis))[0]


def _solve(positions: Array, gradients: Array) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors of `S`, from square roots so as not to square the condition."""
    xp = namespace(positions)
    scatters = xp.stack([positions.mT @ positions, gradients.mT @ gradients])
    size, precision = scatters.shape[-1], xp.finfo(scatters.dtype).eps
    # An equal ridge on both sides gives an eigenvalue of 1 to directions that no row explored.
    trace = xp.sum(xp.linalg.trace(scatters), axis=0)[..., None, None]
    ridge = 10 * precision * (1 + trace) * xp.eye(size, dtype=scatters.dtype)
    of_positions, of_gradients = xp.linalg.cholesky(scatters + ridge)
    _, singular, right = xp.linalg.svd(of_gradients.mT @ of_positions)
    factor = of_positions @ right.mT / xp.sqrt(xp.maximum(singular, precision))[..., None, :]
    eigenvalues, vectors = xp.linalg.eigh(factor @ factor.mT)
    return xp.maximum(eigenvalues, precision * eigenvalues[..., -1:]), vectors
