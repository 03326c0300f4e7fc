"""What is done with a finished fit: its summary, and saving and loading it."""

import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import bayesjax as bj
from benchmarks.features.row import Row, seconds_later


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for goal, dimension in ((1, 5), (2, 500)):
            yield from _rows(dimension, Path(folder) / "fit.npz", goal)


def _rows(dimension: int, path: Path, goal: int) -> Iterator[Row]:
    fit = bj.sample(lambda p: -p["x"] @ p["x"] / 2, {"x": np.zeros(dimension)}, progress=False)
    size = f"4 x 1000 draws x {dimension}"

    def ours() -> np.ndarray:
        fit.save(path)
        return bj.load(path).draws["x"]

    def with_numpy() -> dict[str, np.ndarray]:
        np.savez(path, **fit.draws, **fit.stats)
        return dict(np.load(path))

    yield Row("Save and load", size, "NumPy", *map(seconds_later, (ours, with_numpy)), goal)
    if find_spec("arviz"):
        import arviz

        fit.save(path)
        tree = fit.to_arviz()
        # A fit keeps its summary, so each call starts from the file.
        jobs = lambda: bj.load(path).summary(), lambda: arviz.summary(tree)
        yield Row("Summary", size, "ArviZ", *map(seconds_later, jobs), goal)
