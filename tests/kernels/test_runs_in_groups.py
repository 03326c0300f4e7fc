import jax
import numpy as np

import bayesjax as bj
from bayesjax.sampling import run


def test_groups_of_chains_change_no_draw(monkeypatch, x64):
    kernel = bj.kernels.elliptical_slice(lambda x: -((x - 1) ** 2).sum())
    starts = np.random.default_rng(0).normal(size=(130, 2))

    def draws():
        return jax.jit(lambda x: bj.run(kernel, jax.vmap(kernel.init)(x), 0, 3)[1].position)(starts)

    grouped = draws()
    monkeypatch.setattr(run, "_GROUP_SIZES", ())
    np.testing.assert_allclose(grouped, draws(), atol=1e-12)
