"""The metric that minimises the Fisher divergence (Seyboldt et al., arXiv:2603.18845).

With scatter `Cx` of positions and `Cg` of gradients, the inverse mass matrix `S` solves
`S Cg S = Cx`. That is exact for a Gaussian from little more than d points, stationary or not,
and indifferent to the scale of any coordinate. Arguments are rows, centred or differenced, with
shape (..., row, coordinate); leading axes are fitted apart.
"""

from typing import NamedTuple

from bayesjax.diagnostics.arrays import Array, namespace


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


def fit_scale(positions: Array, gradients: Array, spread: Array, reach: float, old: Array) -> Array:
    """The diagonal solution, at most `reach` times the `spread` of the positions.

    A gradient that does not vary, as on a flat or linear density, leaves only the spread to go
    by. A coordinate that did not move, or that overflowed, keeps its `old` scale.
    """
    xp = namespace(positions)
    response = sum_squares(gradients)
    fisher = xp.sqrt(xp.sqrt(sum_squares(positions)) / xp.sqrt(response))
    scale = xp.where(response > 0, xp.minimum(fisher, reach * spread), spread)
    return xp.where(xp.isfinite(scale) & (scale > 0), scale, old)


def fit_spectrum(positions: Array, gradients: Array, scale: Array, capacity: int) -> Spectrum:
    """The full solution, cut to its `capacity` strongest directions after dividing by `scale`.

    With few rows the work is done in their span, so that no d×d matrix is formed.
    """
    xp = namespace(positions)
    if capacity == 0:
        return Spectrum.diagonal(scale)
    rows = xp.concat([positions / scale[..., None, :], gradients * scale[..., None, :]], axis=-2)
    rows = xp.where(xp.isfinite(rows), rows, 0)
    rows = rows / (xp.max(xp.abs(rows), axis=(-2, -1), keepdims=True) + xp.finfo(rows.dtype).tiny)
    count, dimension = positions.shape[-2:]
    basis = None
    if 2 * count < dimension:
        basis, triangle = xp.linalg.qr(rows.mT)
        rows = triangle.mT
    eigenvalues, vectors = _solve(rows[..., :count, :], rows[..., count:, :])
    order = xp.argsort(-xp.abs(xp.log(eigenvalues)), axis=-1, stable=True)[..., :capacity]
    directions = xp.take_along_axis(vectors.mT, order[..., None], axis=-2)
    stretch = xp.sqrt(xp.take_along_axis(eigenvalues, order, axis=-1))
    return Spectrum(scale, directions if basis is None else directions @ basis.mT, stretch)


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
